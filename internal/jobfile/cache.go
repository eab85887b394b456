package jobfile

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/cache"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

const maxCachePaths = 32

// CacheTerms is what the host gives a job for its cached paths. No job file sets any of it.
type CacheTerms struct {
	// Size is that of the drive. Without one the paths are ordinary folders.
	Size units.Size `json:"size"`
	// Saves says that the job is a push of the default branch's tip, which it was when the job was planned.
	Saves bool `json:"saves,omitempty"`
	// Scope is chosen as the job starts. Without one the drive starts empty and is thrown away, and Unscoped says why.
	Scope    *cache.Scope `json:"-"`
	Unscoped string       `json:"-"`
}

// readCache returns the paths in one spelling and order, so that only a real change starts the cache afresh.
func readCache(v yamlfile.Value) (paths []string) {
	if v.IsMap() {
		v.Fail("this is a list of folders, as in [~/.cache/pip, node_modules]; the host chooses the key")
		return nil
	}
	items := v.List()
	if len(items) > maxCachePaths {
		items[maxCachePaths].Fail(fmt.Sprintf("a job may cache %d folders; name one that holds several", maxCachePaths))
		return nil
	}
	for _, item := range items {
		folder, ok := yamlfile.Parse(item, parseCachePath)
		if !ok || slices.Contains(paths, folder) {
			continue
		}
		if i := slices.IndexFunc(paths, func(other string) bool { return guest.Within(folder, other) || guest.Within(other, folder) }); i >= 0 {
			item.Fail(fmt.Sprintf("one of %q and %q is inside the other; keep only the outer one", paths[i], folder))
		}
		paths = append(paths, folder)
	}
	slices.Sort(paths)
	return paths
}

func parseCachePath(s string) (string, error) {
	switch err := checkPath(s); {
	case err != nil:
		return "", err
	case strings.ContainsAny(s, "*?") || strings.HasPrefix(s, "!"):
		return "", fmt.Errorf("%q is a pattern, and a cache holds whole folders; name each of them", s)
	case strings.Contains(s, "$"):
		return "", fmt.Errorf("variables are not replaced in %q; write the path out, with ~/ for the home folder", s)
	case slices.Contains(strings.Split(s, "/"), ".."):
		return "", fmt.Errorf("%q has .. in it; write the path from /, from ~/ or from the workspace", s)
	}
	folder := path.Clean(s)
	if strings.HasPrefix(s, "~") {
		if !strings.HasPrefix(s, "~/") || folder == "~" {
			return "", fmt.Errorf("%q must be a folder in the home of the job's user, such as ~/.cache; write any other path from /", s)
		}
		return folder, nil
	}
	if !path.IsAbs(folder) {
		folder = path.Join(guest.Workspace, folder)
	}
	if why := guest.Uncacheable(folder); why != "" {
		return "", fmt.Errorf("%q cannot be cached, since %s; name the folder that a tool keeps its downloads in", s, why)
	}
	if rest, ok := strings.CutPrefix(folder, guest.Workspace+"/"); ok && !strings.ContainsAny(rest[:1], "~! ") {
		return rest, nil
	}
	return folder, nil
}

// warnOfCache points out a folder that none of the job's steps can enter.
func (p *parser) warnOfCache(at yamlfile.Value, w Work) {
	asRoot := slices.ContainsFunc(w.Steps, func(s Step) bool { user := cmp.Or(s.User, w.User, "root"); return user == "root" || user == "0" })
	if !asRoot && slices.ContainsFunc(w.Cache, func(folder string) bool { return guest.Within(folder, "/root") }) {
		p.warn(at, "this job caches a folder in /root, and none of its steps runs as root; start the path with ~/ for the home of the job's user")
	}
}
