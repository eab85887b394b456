package images

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestTunedConfigKeepsMitigationsAndNeedsNoModules(t *testing.T) {
	options := parseKconfig(tunedConfig)
	for name := range strings.FieldsSeq(`CPU_MITIGATIONS PAGE_TABLE_ISOLATION RETPOLINE RETHUNK CPU_UNRET_ENTRY CPU_IBPB_ENTRY CPU_IBRS_ENTRY CPU_SRSO
		VMGENID VIRTIO_MMIO VIRTIO_BLK VIRTIO_NET VIRTIO_CONSOLE VIRTIO_VSOCKETS OVERLAY_FS`) {
		must.Equal(t, name, options["CONFIG_"+name], "y")
	}
	must.Lack(t, tunedConfig, "=m\n", "mitigations=", "CONFIG_CMDLINE")
	// A line that is misspelt or repeated would escape the check after Kconfig.
	settings := 0
	for line := range strings.Lines(tunedConfig) {
		if line != "\n" && !strings.HasPrefix(line, "# ") {
			settings++
		}
	}
	must.Equal(t, "options", len(options), settings)
}

func TestOptionsThatKconfigDropsAreNamed(t *testing.T) {
	asked := parseKconfig("# Why\nCONFIG_ON=y\nCONFIG_OFF=n\nCONFIG_TEXT=\"a=b\"\n")
	const rest = "CONFIG_TEXT=\"a=b\"\nCONFIG_OTHER=y\n"
	must.Do(t, asked.check(parseKconfig("CONFIG_ON=y\n"+rest)))
	must.Do(t, asked.check(parseKconfig("CONFIG_ON=y\n# CONFIG_OFF is not set\nCONFIG_MITIGATION_NEW=y\n"+rest)))
	for got, lost := range map[string]string{
		rest:                              "CONFIG_ON=y",
		"# CONFIG_ON is not set\n" + rest: "CONFIG_ON=y",
		"CONFIG_ON=m\nCONFIG_OFF=y\n":     `CONFIG_OFF=n, CONFIG_ON=y, CONFIG_TEXT="a=b"`,
		"CONFIG_ON=y\n# CONFIG_MITIGATION_NEW is not set\n" + rest: "CONFIG_MITIGATION_NEW=y",
	} {
		must.Fail(t, asked.check(parseKconfig(got)), "drops "+lost+";")
	}
}

func TestKconfigReadsWhatKconfigWrites(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		want := rapid.MapOf(rapid.StringMatching(`CONFIG_[A-Z0-9_]+`), rapid.StringMatching(`[ynm]|[0-9]+|"[ -~]*"`)).Draw(r, "options")
		text := "#\n# A heading = not an option\n"
		for name, value := range want {
			if value == "n" {
				text += "# " + name + " is not set\n"
			} else {
				text += name + "=" + value + "\n"
			}
		}
		if got := parseKconfig(text); fmt.Sprint(got) != fmt.Sprint(want) {
			r.Fatalf("got %v", got)
		}
	})
}

// smallSource packs a source tree as Debian does. Its Kconfig forgets CONFIG_UNKNOWN, and its kernel is a program with notes on who built it.
func smallSource(t *testing.T) (dir string) {
	must.BeRoot(t)
	tree, dir := t.TempDir(), t.TempDir()
	must.Write(t, tree+"/linux-source-0/Makefile", `
allnoconfig:
	grep -v UNKNOWN $(KCONFIG_ALLCONFIG) >.config
	echo '# CONFIG_MITIGATION_NEW is not set' >>.config
olddefconfig:
vmlinux:
	! grep BROKEN .config
	cp /bin/true vmlinux
	mkdir -p include/config
	echo $$(id -u) $$(id -G) $$(nice) $$(grep -c : /proc/net/dev) $(KBUILD_BUILD_HOST) $(KCFLAGS) >include/config/kernel.release
	$(if $(shell grep LINK .config),ln -sf /etc/passwd include/config/kernel.release)
`)
	must.Write(t, tree+"/deb/DEBIAN/control", "Package: linux-source-0\nVersion: 0\nArchitecture: all\n")
	pack := exec.CommandContext(t.Context(), "sh", "-ec", `mkdir -p deb/usr/src; tar -cJf deb/usr/src/linux-source-0.tar.xz linux-source-0
		chmod -R 755 deb; dpkg-deb -Znone --build deb "$0"; chmod 644 "$0"`, dir+"/source.deb")
	pack.Dir = tree
	if out, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func TestCompilerIsUnprivilegedAndItsResultIsChecked(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	t.Setenv("KCFLAGS", "-from-the-host")
	k, err := s.compile(t.Context(), smallSource(t), "CONFIG_A=y\n", io.Discard)
	must.Do(t, err)
	// A new namespace has loopback, and whatever tunnels the host's kernel gives every one.
	links := must.Get(exec.CommandContext(t.Context(), "unshare", "--net", "grep", "-c", ":", "/proc/net/dev").Output())
	must.Equal(t, "uid, groups, niceness, links and host", k.Version, fmt.Sprintf("1899999999 1899999999 10 %s firebreak", bytes.TrimSpace(links)))
	must.Do(t, s.verify(Default, k.Kernel, k.Modules))
	must.Contain(t, string(must.Get(os.ReadFile(s.Path(k.Kernel)))), "\x7fELF")

	for config, want := range map[string]string{
		"CONFIG_A=y\nCONFIG_UNKNOWN=y\n": "drops CONFIG_UNKNOWN=y;",
		"CONFIG_BROKEN=y\n":              "compile the tuned kernel: exit status 2:\n",
		"CONFIG_LINK=y\n":                "path escapes",
	} {
		_, err := s.compile(t.Context(), smallSource(t), config, io.Discard)
		must.Fail(t, err, want)
	}
}

func TestTunedBuildSaysAtOnceWhatItLacks(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the tuned kernel is for x86-64")
	}
	s, image := stored(t)
	s.Mirror, s.KeepFree = "http://127.0.0.1:1/debian", 1<<60
	tools := t.TempDir()
	t.Setenv("PATH", tools)
	provide := func(programs ...string) {
		for _, program := range programs {
			must.Do(t, os.Symlink("/bin/true", filepath.Join(tools, program)))
		}
	}
	expect := func(want string) {
		t.Helper()
		for _, ifMissing := range []bool{false, true} {
			_, err := s.BuildWith(t.Context(), BuildOptions{Kernel: TunedKernel, IfMissing: ifMissing}, io.Discard)
			must.Fail(t, err, want)
		}
	}
	provide("bc", "dpkg-deb", "make", "objcopy", "xz")
	expect("`apt-get install bison flex gcc libc6-dev libelf-dev`")
	provide("bison", "flex", "gcc")
	expect("takes 2GiB: write to image_dir: the disk is too full")
	_, err := s.BuildWith(t.Context(), BuildOptions{Kernel: "fast"}, io.Discard)
	must.Fail(t, err, "choose cloud or tuned")
	must.Equal(t, "the kernel afterwards", must.Get(s.Get(Default)).Kernel, image.Kernel)
}

// storedTuned is stored, with a tuned kernel in use.
func storedTuned(t *testing.T) (s Store, cloud, tuned Image) {
	s, cloud = stored(t)
	add := func(content string) Blob { return must.Get(s.add(must.Write(t, s.Dir+"/new", content))) }
	tuned = cloud.switchedTo(StoredKernel{"1-firebreak", Recipe{"1-1", tunedDigest()}, add("tuned"), add("none")})
	must.Do(t, s.setName(tuned))
	return s, cloud, tuned
}

// mirrorWith leaves on PATH only an mmdebstrap that offers a version of the source, and fails to install anything.
func mirrorWith(t *testing.T, version string) {
	must.BeRoot(t)
	tools := t.TempDir()
	script := "#!/bin/sh\n[ \"$FIREBREAK_KERNEL\" ] && printf " + version + ` >"$FIREBREAK_KERNEL/version"`
	must.Do(t, os.WriteFile(tools+"/mmdebstrap", []byte(script), 0o700))
	t.Setenv("PATH", tools)
}

func TestChoiceOfKernelIsKeptAndOnlyAChangeCompiles(t *testing.T) {
	s, cloud, tuned := storedTuned(t)
	mirrorWith(t, "1-1")
	choose := func(kind Kernel) (Image, error) {
		return s.BuildWith(t.Context(), BuildOptions{Kernel: kind, IfMissing: true}, io.Discard)
	}
	var progress strings.Builder
	_, err := s.Build(t.Context(), &progress)
	must.Fail(t, err, "mmdebstrap")
	must.Contain(t, progress.String(), "[1/5]") // the tuned kernel's stage is among them

	for _, step := range []struct {
		kind Kernel
		want Image
	}{{"", tuned}, {CloudKernel, cloud}, {"", cloud}, {TunedKernel, tuned}, {CloudKernel, cloud}} {
		must.Get(choose(step.kind))
		got := must.Get(s.Get(Default))
		must.Equal(t, "kernel", got.storedKernel(), step.want.storedKernel())
		must.Equal(t, "root", got.Root, cloud.Root)
	}

	// There is no compiler on PATH, so a build that wants to compile says so.
	const compiles = "the tuned kernel "
	mirrorWith(t, "1-2")
	_, err = choose(TunedKernel)
	must.Fail(t, err, compiles)

	mirrorWith(t, "1-1")
	older := must.Get(s.Get(Default))
	older.SpareKernel.Recipe.Config = "sha256:other"
	_, reusable := s.reusableKernel(older)
	must.Equal(t, "reusable with another configuration", reusable, false)

	must.Do(t, os.Chmod(s.Path(tuned.Kernel), 0o600))
	must.Write(t, s.Path(tuned.Kernel), "tun3d")
	_, err = choose(TunedKernel)
	must.Fail(t, err, compiles)
}

func TestBothKernelsAreKeptAndTheChosenOneIsLent(t *testing.T) {
	s, cloud, tuned := storedTuned(t)
	_, has := cloud.WithKernel(TunedKernel)
	must.Equal(t, "an image that never had the tuned kernel has it", has, false)
	other, has := must.Get(s.Get(Default)).WithKernel(CloudKernel)
	must.Equal(t, "Debian's kernel is there too", has && other.Kernel == cloud.Kernel && other.Modules == cloud.Modules, true)

	must.Do(t, s.setName(Image{Format: importedFormat, Name: "tools", Root: must.Get(s.add(must.Write(t, s.Dir+"/new", "tools")))}))
	must.Equal(t, "lent kernel", must.Get(s.Ensure(t.Context(), "tools", nil)).storedKernel(), tuned.storedKernel())

	must.Get(s.add(must.Write(t, s.Dir+"/new", "unnamed")))
	for _, path := range must.Get(s.files("blobs")) {
		must.Do(t, os.Chtimes(path, time.Time{}, time.Now().Add(-2*grace)))
	}
	s.Registries.Keep = 1
	s.evict(t.Output())
	must.Equal(t, "pruned after eviction", must.Get(s.Prune()), Pruned{})
	must.Equal(t, "files", len(must.Get(s.files("blobs"))), 6)
	must.Do(t, s.Verify(other))

	// An older Firebreak prunes the spare kernel, which no VM needs.
	must.Do(t, os.Remove(s.Path(cloud.Kernel)))
	must.Do(t, s.Verify(must.Get(s.Get(Default))))
	_, err := s.BuildWith(t.Context(), BuildOptions{Kernel: CloudKernel, IfMissing: true}, io.Discard)
	must.Fail(t, err, "without --if-missing")
}

func TestManifestFromBeforeTheChoiceOfKernels(t *testing.T) {
	s, image := stored(t)
	must.Write(t, s.manifestPath(Default), fmt.Sprintf(`{"format": 1, "name": "default", "built": "2026-01-01T00:00:00Z", "kernel_version": "6.1.0-1-cloud-amd64",
		"root": {"digest": %q, "size": 4}, "kernel": {"digest": %q, "size": 6}, "modules": {"digest": %q, "size": 7}}`,
		image.Root.Digest, image.Kernel.Digest, image.Modules.Digest))
	got := must.Get(s.BuildWith(t.Context(), BuildOptions{Kernel: CloudKernel, IfMissing: true}, io.Discard))
	must.Equal(t, "kind", got.KernelKind(), CloudKernel)
	must.Do(t, s.Verify(got))
}
