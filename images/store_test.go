package images

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// stored puts an image of three small files into a new store.
func stored(t *testing.T) (Store, Image) {
	// With this mirror, a name that is missing by mistake is not looked for outside.
	s := Store{Dir: t.TempDir(), Registries: Registries{Mirror: "http://127.0.0.1:1"}}
	add := func(content string) Blob { return must.Get(s.add(must.Write(t, s.Dir+"/new", content))) }
	image := Image{Format: manifestFormat, Name: Default, Root: add("root"), Kernel: add("kernel"), Modules: add("modules")}
	must.Write(t, s.manifestPath(Default), string(must.Get(json.Marshal(image))))
	return s, image
}

func TestDamageIsNoticed(t *testing.T) {
	s, image := stored(t)
	must.Equal(t, "digest", image.Root.Digest, "sha256:4813494d137e1631bba301d5acab6e7bb7aa74ce1185d456565ef51d737677b2")
	must.Equal(t, "image", must.Get(s.Ensure(t.Context(), Default, io.Discard)).Root, image.Root)
	must.Do(t, s.Verify(image))

	must.Do(t, os.Chmod(s.Path(image.Root), 0o600))
	must.Write(t, s.Path(image.Root), "r00t")
	must.Fail(t, s.Verify(image), "does not match its digest")
	must.Write(t, s.Path(image.Root), "cut")
	_, err := s.Get(Default)
	must.Fail(t, err, "run `firebreak image build`")

	must.Write(t, s.manifestPath(Default), `{"format": 99}`)
	_, err = s.Get(Default)
	must.Fail(t, err, "newer Firebreak")
	_, err = s.Get("../names/default")
	must.Fail(t, err, "not an image's name")
}

func TestFailedBuildPublishesNothing(t *testing.T) {
	must.BeRoot(t)
	s := Store{Dir: t.TempDir(), Mirror: "http://127.0.0.1:1/debian"}
	must.Write(t, s.Dir+"/work/root/left-by-a-crash", "x")
	_, err := s.Ensure(t.Context(), Default, io.Discard)
	must.Fail(t, err, "mmdebstrap")
	_, err = s.Get(Default)
	must.Equal(t, "still missing", errors.Is(err, fs.ErrNotExist), true)
	must.Equal(t, "entries beside the lock", len(must.Get(os.ReadDir(s.Dir))), 1)
}

func TestBuildsTakeTurns(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	must.Do(t, s.defaultSite().with(t.Context(), io.Discard, func(string) error {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		must.Fail(t, s.defaultSite().with(ctx, io.Discard, func(string) error { return nil }), "canceled")
		return nil
	}))
}

func TestKilledRebuildIsTidiedAndARunningOneIsNot(t *testing.T) {
	s, _ := stored(t)
	workExists := func() bool {
		must.Get(s.Ensure(t.Context(), Default, io.Discard))
		_, err := os.Stat(s.defaultSite().work)
		return err == nil
	}
	must.Do(t, s.defaultSite().with(t.Context(), io.Discard, func(string) error {
		must.Equal(t, "during a build", workExists(), true)
		return nil
	}))
	must.Write(t, s.defaultSite().work+"/left", "x")
	must.Equal(t, "after a kill", workExists(), false)
}

func TestAgentMustBeStatic(t *testing.T) {
	s, image := stored(t)
	_, err := s.Initramfs(image, must.Get(ReadAgent("/bin/sh")))
	must.Fail(t, err, "CGO_ENABLED=0")
}

func TestCutKernelIsRefused(t *testing.T) {
	header := make([]byte, 0x300)
	_, err := unpackBzImage(header)
	must.Fail(t, err, "not a bzImage")
	copy(header[0x202:], "HdrS")
	header[0x24d] = 2
	_, err = unpackBzImage(header)
	must.Fail(t, err, "cut short")
}
