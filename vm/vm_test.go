package vm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/cgroup"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/netns"
)

// These tests are about VMMs that misbehave. internal/e2e boots real ones.

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "late-vmm" {
		lateVMM(os.Args[2:])
	}
	os.Exit(m.Run())
}

// lateVMM plays a jailer whose Firecracker takes longer than the SDK's own patience to open its socket.
func lateVMM(args []string) {
	flag := func(name string) string { return args[slices.Index(args, name)+1] }
	_ = os.Chdir(filepath.Join(flag("--chroot-base-dir"), "firecracker", flag("--id"), "root"))
	time.Sleep(3200 * time.Millisecond)
	server := http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); r.Method == http.MethodGet {
			_, _ = w.Write([]byte("{}"))
			return
		}
		fmt.Println(r.URL.Path)
		w.WriteHeader(http.StatusNoContent)
	})}
	_ = server.Serve(must.Get(net.ListenUnix("unix", &net.UnixAddr{Name: "." + apiSocket})))
}

func stubsOnPath(t *testing.T, versions map[string]string) {
	dir := t.TempDir()
	for name, version := range versions {
		must.Write(t, filepath.Join(dir, name), "#!/bin/sh\necho "+name+" "+version+"\n")
	}
	t.Setenv("PATH", dir)
}

func TestA29VersionsWithPublishedFaultsAreRefused(t *testing.T) {
	for _, c := range []struct{ firecracker, jailer, err, warning string }{
		{"v1.14.0", "v1.14.0", "published security faults", ""},
		{"v1.15.0", "v1.15.0", "published security faults", ""},
		{"v1.9.9", "v1.9.9", "published security faults", ""},
		{"v1.17.0", "v1.14.0", "the jailer is v1.14.0", ""},
		{"unknown", "v1.17.0", "printed no version", ""},
		{"v1.16.1", "v1.16.1", "", "no longer gets security fixes"},
		{"v1.17.0", "v1.17.0", "", ""},
	} {
		stubsOnPath(t, map[string]string{"firecracker": c.firecracker, "jailer": c.jailer, "qemu-system-x86_64": "7.2.0"})
		b, err := find(t.Context(), Options{}, nil)
		if c.err != "" {
			must.Fail(t, err, c.err)
			must.Fail(t, err, "firebreak setup")
			continue
		}
		must.Do(t, err)
		must.Equal(t, "back end", b.Name, Firecracker)
		must.Equal(t, "warns", len(b.Warnings) > 0, c.warning != "")
		must.Contain(t, fmt.Sprint(b.Warnings), c.warning)
	}
}

func TestFallbackSaysWhy(t *testing.T) {
	stubsOnPath(t, map[string]string{"qemu-system-x86_64": "7.2.0"})
	noKVM := errors.New("no KVM here")
	b := must.Get(find(t.Context(), Options{}, noKVM))
	must.Equal(t, "emulated QEMU", b.Name == QEMU && b.Emulated, true)
	must.Contain(t, fmt.Sprint(b.Warnings), "no KVM here", "no security boundary")
	_, err := find(t.Context(), Options{Name: Firecracker}, noKVM)
	must.Fail(t, err, "no KVM here")
	_, err = find(t.Context(), Options{Name: Firecracker}, nil)
	must.Fail(t, err, "firebreak setup")
}

func stubSpec(t *testing.T, jailer string) (*Backend, Spec) {
	must.BeRoot(t)
	file := must.Write(t, t.TempDir()+"/file", "x")
	network := must.Get(netns.New(1_900_000_001))
	t.Cleanup(func() { _ = network.Close() })
	spec := Spec{
		ID: "test-" + rand.Text()[:8], Dir: t.TempDir() + "/vm", UID: 1_900_000_001, Network: network,
		Kernel: file, Initramfs: file, Image: file, Scratch: file, CPUs: 1, Memory: 256 << 20, Console: 4096,
	}
	must.Do(t, os.Mkdir(spec.Dir, 0o700))
	return &Backend{Name: Firecracker, program: "firecracker", jailer: must.Write(t, t.TempDir()+"/jailer", "#!/bin/sh\n"+jailer)}, spec
}

func expectNothingLeft(t *testing.T, spec Spec) {
	t.Helper()
	for _, dir := range must.Get(cgroup.Locate(spec.ID)) {
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%s is left", dir)
		}
	}
	must.Equal(t, "files left", len(must.Get(os.ReadDir(spec.Dir))), 0)
}

func TestA29JailFolderMustBeRootsAlone(t *testing.T) {
	for name, spoil := range map[string]func(dir string) error{
		"a link":            func(dir string) error { return errors.Join(os.Rename(dir, dir+"2"), os.Symlink(dir+"2", dir)) },
		"writable":          func(dir string) error { return os.Chmod(dir, 0o777) },
		"another's":         func(dir string) error { return os.Chown(dir, 1000, 1000) },
		"in a shared place": func(dir string) error { return os.Chmod(filepath.Dir(dir), 0o775) },
	} {
		t.Run(name, func(t *testing.T) {
			b, spec := stubSpec(t, "exit 1")
			must.Do(t, spoil(spec.Dir))
			_, err := b.Start(t.Context(), spec)
			must.Fail(t, err, "only root can write")
		})
	}
}

func TestA29LinkInAJailIsNotFollowed(t *testing.T) {
	dir := t.TempDir()
	socket := must.Get(listenIn(dir + "/other"))
	defer socket.Close()
	must.Do(t, os.Symlink(dir+"/other/"+linkSocket, dir+"/planted"))
	_, err := dialSocket(dir + "/planted")
	must.Fail(t, err, "is not a socket")
	must.Do(t, must.Get(dialSocket(dir+"/other/"+linkSocket)).Close())
}

func TestB13VMMThatExitsEarly(t *testing.T) {
	b, spec := stubSpec(t, "printf 'Error: missing CPU feature\\033[2J\\n' >&2; exit 3")
	_, err := b.Start(t.Context(), spec)
	must.Fail(t, err, "exit status 3")
	must.Fail(t, err, `missing CPU feature\x1b[2J`)
	expectNothingLeft(t, spec)
}

func TestB13VMMThatNeverOpensItsSocket(t *testing.T) {
	b, spec := stubSpec(t, "trap '' TERM; /bin/sleep 600 & /bin/sleep 600")
	ctx, cancel := context.WithTimeoutCause(t.Context(), 300*time.Millisecond, errors.New("no boot in time"))
	defer cancel()
	_, err := b.Start(ctx, spec)
	must.Fail(t, err, "wait for its API: no boot in time")
	expectNothingLeft(t, spec)
}

func TestB13VMMThatOpensItsSocketLate(t *testing.T) {
	b, spec := stubSpec(t, `echo "$@"; exec `+must.Get(os.Executable())+` late-vmm "$@"`)
	v, err := b.Start(t.Context(), spec)
	must.Do(t, err)
	must.Do(t, v.Destroy())
	console, _ := v.Console()
	must.Contain(t, string(console), "--uid 1900000001 --gid 1900000001", "/drives/scratch", "/actions")
	must.Lack(t, string(console), "seccomp", "--enable-pci", "--daemonize", "/balloon", "/mmds")
	expectNothingLeft(t, spec)
}

func TestA30ConsoleIsBoundedAndKeepsItsEnd(t *testing.T) {
	c := &console{limit: 1024}
	_, _ = c.Write([]byte("first\n"))
	for range 1000 {
		_, _ = c.Write([]byte(strings.Repeat("x", 999) + "\n"))
	}
	_, _ = c.Write([]byte("Kernel panic - not syncing: sysrq\r\nlast"))
	output, cut := c.contents()
	must.Equal(t, "cut and small", cut && len(output) < 1100 && len(c.head)+len(c.tail) < 3*tailSize, true)
	must.Contain(t, string(output), "first", "left out", "last")
	must.Equal(t, "panic", c.panicLine(), "sysrq")
}
