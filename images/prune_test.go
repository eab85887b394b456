package images

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// staticAgent writes the least that passes for a static program.
func staticAgent(t *testing.T, path, version string) Agent {
	header := make([]byte, 64)
	copy(header, "\x7fELF\x02\x01\x01")
	header[20] = 1
	return must.Get(ReadAgent(must.Write(t, path, string(header)+version)))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestPrune(t *testing.T) {
	s, base := stored(t)
	replaced := must.Get(importBytes(t, s, save("app:1", saying("replaced")), ""))
	starting := must.Get(importBytes(t, s, save("app:1", saying("starting")), ""))
	oldAgent := must.Get(s.Initramfs(base, staticAgent(t, t.TempDir()+"/agent", "1")))
	age(s.Dir)
	newAgent := must.Get(s.Initramfs(base, staticAgent(t, t.TempDir()+"/agent", "2")))
	age(s.Dir)
	ensure(t, s, "app:1")
	must.Get(importBytes(t, s, save("app:1", saying("current")), ""))
	killed := must.Write(t, s.Dir+"/"+busyPrefix+"killed", "x")

	must.Do(t, s.withNewFile(func(running *os.File) error {
		pruned := must.Get(s.Prune())
		must.Equal(t, "removed and spared", fmt.Sprint(pruned.Files, pruned.Recent, pruned.Bytes > replaced.Root.Size), "2 1 true")
		for path, want := range map[string]bool{
			s.Path(replaced.Root): false, s.rootPath(replaced.Root.Digest): false, oldAgent: false, killed: false,
			s.Path(starting.Root): true, newAgent: true, running.Name(): true,
		} {
			must.Equal(t, path, exists(path), want)
		}
		return nil
	}))
	expectUnusable(t, failure(t, s, replaced.Root.Digest), "no longer stored")

	age(s.Dir)
	must.Write(t, s.Dir+"/names/unreadable.json", "{")
	_, err := s.Prune()
	must.Fail(t, err, "unreadable.json is damaged")
	must.Do(t, os.Remove(s.Dir+"/names/unreadable.json"))
	must.Equal(t, "once the VM has had time to start", must.Get(s.Prune()).Files, 1)
	must.Equal(t, "the named image", note(t, s, must.Get(s.Get("app:1"))), "current")

	must.Do(t, s.Remove("library/app:1"))
	must.Fail(t, s.Remove("app:1"), "there is no image")
	must.Equal(t, "once its name is gone", must.Get(s.Prune()).Files, 1)
	must.Do(t, s.Verify(must.Get(s.Get(Default))))
}

func TestPullsPushOutTheLeastRecentlyUsed(t *testing.T) {
	s, registry := withRegistry(t)
	imported := must.Get(importBytes(t, s, save("imported", saying("0")), ""))
	s.Registries.Keep = 2 * imported.Root.Size
	use := func(tag string) { ensure(t, s, registry.Push("app:"+tag, saying(tag))) }
	left := func() string { return strings.ReplaceAll(names(s), registry.Host+"/app:", "") }
	for _, tag := range []string{"a", "b", "a", "c"} {
		age(s.Dir)
		use(tag)
	}
	must.Equal(t, "names", left(), "a c default imported")
	must.Equal(t, "blobs", len(must.Get(s.files("blobs"))), 6)
	use("d")
	use("e")
	must.Equal(t, "names, while VMs may be starting", left(), "c d e default imported")
}

func TestFormat1ManifestOpens(t *testing.T) {
	s, image := stored(t)
	blob := func(b Blob) string { return fmt.Sprintf(`{"digest": %q, "size": %d}`, b.Digest, b.Size) }
	must.Write(t, s.Dir+"/names/default.json", `{"format": 1, "name": "default", "built": "2026-01-02T03:04:05Z", "kernel_version": "6.1.0",
		"root": `+blob(image.Root)+`, "kernel": `+blob(image.Kernel)+`, "modules": `+blob(image.Modules)+`}`)
	got := must.Get(s.Ensure(t.Context(), Default, io.Discard))
	must.Equal(t, "image", fmt.Sprint(got.KernelVersion, got.blobs(), got.Pulled()), fmt.Sprint("6.1.0", image.blobs(), false))
}

func TestAgentIsReadOnlyToMakeAnInitramfs(t *testing.T) {
	s, base := stored(t)
	path := t.TempDir() + "/agent"
	first := staticAgent(t, path, "first")
	made := must.Get(s.Initramfs(base, first))
	must.Do(t, os.Remove(path))
	must.Equal(t, "without the program", must.Get(s.Initramfs(base, first)), made)

	must.Do(t, os.Remove(made))
	second := staticAgent(t, path, "second")
	must.Equal(t, "filed under what it holds", must.Get(s.Initramfs(base, first)), s.initramfsPath(base, second.blob))

	must.Equal(t, "the agent in the first", must.Get(first.DigestIn(made)), first.blob.Digest)
	must.Equal(t, "the agent that replaced it", must.Get(first.DigestIn(s.initramfsPath(base, second.blob))), second.blob.Digest)
	staticAgent(t, path, "third")
	_, err := first.DigestIn(s.initramfsPath(base, second.blob))
	must.Fail(t, err, "changed as a VM was starting")
}
