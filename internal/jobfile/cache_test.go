package jobfile

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func parseJob(keys string) *File {
	return must.Get(Parse(Name, []byte("jobs: {a: {"+keys+"}}"), Limits{Size: units.MiB, Jobs: 1}))
}

func TestCachedPathsHaveOneSpelling(t *testing.T) {
	for written, want := range map[string]string{
		"node_modules/": "[node_modules]",
		"[]":            "[]",
		"[~/.npm/, ./lib//a, /workspace/lib/a, /var/cache/./apt, lib/ab, /etc/ssl, /running]": "[/etc/ssl /running /var/cache/apt lib/a lib/ab ~/.npm]",
		"/workspace/~/a": "[/workspace/~/a]",
	} {
		must.Equal(t, written, fmt.Sprint(parseJob("steps: [{run: x}], cache: " + written).Jobs[0].Work.Cache), want)
	}
}

func TestACacheInRootsHomeIsPointedOutToOtherUsers(t *testing.T) {
	for keys, warnings := range map[string]int{
		"user: runner, cache: /root/go, steps: [{run: x}]":                       1,
		"user: runner, cache: /root/go, steps: [{run: x}, {run: y, user: root}]": 0,
		"user: runner, cache: ~/go, steps: [{run: x}]":                           0,
		"cache: /root/go, steps: [{run: x}]":                                     0,
	} {
		must.Equal(t, keys, len(parseJob(keys).Warnings), warnings)
	}
}

func FuzzCachePath(f *testing.F) {
	for _, seed := range []string{"a", "~/a/", "//proc", "/workspace/./.git", "./~/a", "~//", "/workspace/!a", "a/../.."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		folder, err := parseCachePath(s)
		if err != nil {
			return
		}
		again, err := parseCachePath(folder)
		must.Equal(t, "read again", fmt.Sprint(again, err), fmt.Sprint(folder, nil))
		if !path.IsAbs(folder) && !strings.HasPrefix(folder, "~/") {
			folder = path.Join(guest.Workspace, folder)
		}
		must.Equal(t, "why "+folder+" cannot be cached", guest.Uncacheable(folder), "")
	})
}
