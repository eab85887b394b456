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

func TestBundleCountsAsMadeAnew(t *testing.T) {
	authority, _ := newCertificate()
	for name, c := range map[string]struct {
		command func(system)
		want    bool
	}{
		"untouched": {func(system) {}, false},
		"added to": {func(s system) {
			addTo(s, debianBundle, "mine\n")
			must.Do(t, os.Chtimes(s.root+debianBundle, time.Time{}, time.Now().Add(time.Hour)))
		}, false},
		"in another order": {func(s system) { must.Do(t, s.write(debianBundle, authority+"roots\n")) }, true},
		"the same, with links": {func(s system) {
			must.Do(t, os.Symlink("/usr/local/share/ca-certificates/firebreak-1.crt", s.root+"/etc/ssl/certs/firebreak-1.pem"))
		}, true},
	} {
		now := image(t, map[string]string{debianBundle: "roots\n"})
		must.Do(t, now.trust(authority, ""))
		traces := must.Get(findTraces(now, now))
		c.command(now)
		must.Equal(t, name, traces.rebundled(now), c.want)
	}
}

func TestCertificateAddedToABundleOutlastsItsRemaking(t *testing.T) {
	var root, authority, installed, appended string
	for _, certificate := range []*string{&root, &authority, &installed, &appended} {
		*certificate, _ = newCertificate()
	}
	now := image(t, map[string]string{debianBundle: root + authority})
	traces := must.Get(findTraces(now, now))
	must.Do(t, now.write(debianBundle, root+installed+authority+appended))
	must.Do(t, traces.keepingAdded(now, func() error { return now.write(debianBundle, root+installed) }))
	must.Equal(t, "the bundle", now.read(debianBundle), root+installed+appended)
}

func TestExportLeavesOutWhatDockerLeft(t *testing.T) {
	got := must.Get(exported(t, map[string]string{debianBundle: "roots\n"}, "", func(s system) {
		for _, run := range []string{"/run", "/var/run"} {
			for _, name := range []string{"/docker.pid", "/docker/netns/default", "/containerd/state", "/mine"} {
				addTo(s, run+name, "1\n")
			}
			must.Do(t, os.Symlink("elsewhere", s.root+run+"/docker.sock"))
		}
	}))
	must.Lack(t, fmt.Sprint(got), "docker", "containerd")
	must.Equal(t, "the command's own", got["/run/mine"]+got["/var/run/mine"], "1\n1\n")
}

func TestExportKeepsTheWholeSecondsOfATime(t *testing.T) {
	now := image(t, map[string]string{"/a.py": ""})
	must.Do(t, os.Chtimes(now.root, time.Time{}, time.Unix(1000, 9e8)))
	var archive bytes.Buffer
	must.Do(t, archiveRoot(&archive, now, now, nil))
	must.Equal(t, "seconds", must.Get(tar.NewReader(&archive).Next()).ModTime.Unix(), 1000)
}
