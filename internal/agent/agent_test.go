package agent

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestCollect(t *testing.T) {
	root := t.TempDir()
	for _, name := range []string{"a.xml", "out/b.xml", "out/tmp/c", "out/\xff[1]", ".git/config", "out/.git"} {
		must.Write(t, root+"/"+name, "x")
	}
	must.Do(t, syscall.Mkfifo(root+"/out/pipe", 0o600))
	for link, target := range map[string]string{"out/link": "../a.xml", "out/dangling": "none", "out/loop": "..", "bin": "out/tmp"} {
		must.Do(t, os.Symlink(target, root+"/"+link))
	}
	for patterns, want := range map[string]string{
		"*.xml":               "a.xml []",
		"**/*.xml a.xml":      "a.xml out/b.xml []",
		"./out/ !out/tmp":     "out/b.xml out/link out/\xff[1] []",
		"!**/*.xml o*/{tmp,}": "out/tmp/c []",
		"{a.xml,out/tmp/c}":   "a.xml out/tmp/c []",
		"bin none bin/*":      "bin/c [1]",
		". !out":              "a.xml []",
		".git ../* out/pipe":  "[0 1 2]",
	} {
		var blob bytes.Buffer
		result := collect(root, strings.Fields(patterns), nil, &blob)
		var got []string
		for r := tar.NewReader(&blob); len(got) < result.Files; {
			got = append(got, must.Get(r.Next()).Name)
			must.Equal(t, "content", string(must.Get(io.ReadAll(r))), "x")
		}
		must.Equal(t, patterns, strings.Join(append(got, fmt.Sprint(result.Unmatched)+result.Error), " "), want)
	}
}

const origin = "https://git.example.test:8443/acme/app.git"

func TestB20SubmoduleAddresses(t *testing.T) {
	for address, want := range map[string]string{
		"../lib.git":                           "https://git.example.test:8443/acme/lib.git",
		"../../other/lib":                      "https://git.example.test:8443/other/lib",
		"./inner":                              origin + "/inner",
		"git@example.test:acme/lib.git":        "https://example.test/acme/lib.git",
		"example.test:/acme/lib.git":           "https://example.test/acme/lib.git",
		"ssh://git@example.test:2222/acme/lib": "https://example.test/acme/lib",
		"git://example.test/lib":               "https://example.test/lib",
		"http://me:token@example.test:81/lib":  "http://example.test:81/lib",
		"":                                     "",
		"/etc":                                 "",
		"file:///etc":                          "",
		"ext::sh -c id":                        "",
		"--upload-pack=id":                     "",
		"https://example.test/a\nb":            "",
	} {
		got, err := resolveURL(origin, address)
		must.Equal(t, address, fmt.Sprint(got, err == nil), fmt.Sprint(want, want != ""))
	}
}

func FuzzSubmoduleAddress(f *testing.F) {
	f.Add("git@example.test:a/b")
	f.Add("../../../../x\n")
	f.Fuzz(func(t *testing.T, address string) {
		got, err := resolveURL(origin, address)
		if err != nil {
			return
		}
		if u, err := url.Parse(got); err != nil || !strings.HasPrefix(u.Scheme, "http") || u.User != nil {
			t.Fatalf("%q gave %q (%v)", address, got, err)
		}
	})
}

func TestWhyAProgramDidNotStart(t *testing.T) {
	dir := t.TempDir()
	must.Write(t, dir+"/saved-on-windows", "#!/bin/sh\r\ntrue\r\n")
	must.Fail(t, whyNotStarted("./saved-on-windows", dir, syscall.ENOENT), `needs the loader "/bin/sh\r"`)
	must.Fail(t, whyNotStarted("./absent", dir, syscall.ENOENT), "no such file")
	must.Fail(t, whyNotStarted("/bin/sh", dir, syscall.ENOEXEC), "is not a program for linux/")
}
