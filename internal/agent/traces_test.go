package agent

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const testMirror = "https://mirror.example.test/os"

// exported sets an image up as for a build, lets commands change it, and returns the archive's entries.
func exported(t *testing.T, files map[string]string, authority string, commands func(system)) (map[string]string, error) {
	base, now := image(t, files), image(t, files)
	must.Do(t, now.trust(authority, ""))
	must.Do(t, now.configureClients([]string{"npm"}, map[string][]string{"apt": {testMirror}, "npm": {testMirror}, "pip": {testMirror}, "cargo": {testMirror}}))
	must.Do(t, errors.Join(writeNames(now.root+"/", guest.Prepare{}), os.RemoveAll(now.root+"/run")))
	// As an upper folder, the whole image has also the files that the agent left alone.
	traces := must.Get(findTraces(now, base))
	commands(now)
	asInBase, err := traces.undo(now, base, []string{testMirror})
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	must.Do(t, archiveRoot(&archive, now, base, asInBase))
	entries := map[string]string{}
	for r := tar.NewReader(&archive); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return entries, nil
		}
		must.Do(t, err)
		entries[strings.TrimPrefix(h.Name, ".")] = h.Linkname + string(must.Get(io.ReadAll(r)))
	}
}

func addTo(s system, path, line string) {
	must.Get(0, s.write(path, s.read(path)+line))
}

func TestExportHasNoTraceOfTheBuild(t *testing.T) {
	authority, _ := newCertificate()
	files := map[string]string{
		debianBundle: "roots\n", "/etc/resolv.conf": "->../run/resolver", "/root/.npmrc": "color=false",
		"/etc/apt/sources.list": "# first\ndeb http://own.example.test/os stable main\n# last\n", "/var/lib/apt/lists/index": "x",
	}
	want := map[string]string{
		"": "", "/etc": "", "/etc/apt": "", "/etc/ssl": "", "/etc/ssl/certs": "", "/root": "", "/var": "", "/var/lib": "", "/var/lib/apt": "", "/var/lib/apt/lists": "",
		debianBundle: "roots\n", "/etc/resolv.conf": "../run/resolver", "/root/.npmrc": "color=false", "/etc/apt/sources.list": files["/etc/apt/sources.list"],
	}
	must.Equal(t, "untouched", fmt.Sprint(must.Get(exported(t, files, authority, func(system) {}))), fmt.Sprint(want))

	got := must.Get(exported(t, files, authority, func(s system) {
		for _, path := range []string{debianBundle, "/etc/apt/sources.list", "/root/.npmrc", "/etc/pip.conf", "/etc/resolv.conf", "/.cargo/mine"} {
			addTo(s, path, "mine\n")
		}
	}))
	maps.Copy(want, map[string]string{
		debianBundle: "roots\nmine\n", "/etc/apt/sources.list": files["/etc/apt/sources.list"] + "mine\n", "/root/.npmrc": "color=false\nmine\n",
		"/etc/pip.conf": "mine\n", "/.cargo": "", "/.cargo/mine": "mine\n",
	})
	must.Equal(t, "added to", fmt.Sprint(got), fmt.Sprint(want))

	_, err := exported(t, files, authority, func(s system) {
		must.Do(t, s.edit([]string{"/etc/apt/sources.list"}, func(c string) string { return strings.Replace(c, " main", " main contrib", 1) }))
	})
	must.Fail(t, err, "a command rewrote /etc/apt/sources.list")
}

func TestExportTakesOurAuthoritiesOutOfJava(t *testing.T) {
	authority, ours := newCertificate()
	_, theirs := newCertificate()
	own := keyStore{}.withEntry("debian:theirs.pem", theirs)
	got := must.Get(exported(t, map[string]string{debianBundle: "roots\n"}, authority, func(s system) {
		addTo(s, "/opt/jdk/cacerts", string(keyStore{}.with([][]byte{ours}).withEntry("debian:theirs.pem", theirs).withEntry("debian:firebreak-1.pem", ours).encode()))
	}))
	must.Equal(t, "cacerts", got["/opt/jdk/cacerts"], string(own.encode()))
	for size := range len(own.entries) {
		cut := string(keyStore{1, own.entries[:size+1]}.encode())
		must.Equal(t, "a store that is cut short", withoutOurAuthorities(cut), cut)
	}
}

func TestBundleThatIsMadeAnewIsNoticedThoughItIsTheSame(t *testing.T) {
	now := image(t, map[string]string{debianBundle: "roots\n"})
	traces := must.Get(findTraces(now, now))
	must.Equal(t, "before", traces.rebundled(now), false)
	must.Do(t, os.Chtimes(now.root+debianBundle, time.Time{}, time.Now().Add(time.Second)))
	must.Equal(t, "after", traces.rebundled(now), true)
}
