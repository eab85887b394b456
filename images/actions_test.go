package images

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func storedActions(t *testing.T, s Store) Image {
	image := Image{Format: importedFormat, Name: Actions, Root: must.Get(s.add(must.Write(t, s.Dir+"/new", "actions")))}
	must.Do(t, s.setName(image))
	return image
}

func TestActionsImageIsNeverPulledEvictedOrReplaced(t *testing.T) {
	s, registry := withRegistry(t)
	built := storedActions(t, s)
	_, err := importBytes(t, s, save("one:1", saying("1")), Actions)
	must.Fail(t, err, "choose another name")
	_, err = importBytes(t, s, save(Actions, saying("1")), "")
	must.Fail(t, err, "--name")
	_, err = s.ImportReference(t.Context(), Actions, "other", io.Discard)
	must.Fail(t, err, "`firebreak image build` makes")

	s.Registries.Keep = 1
	age(s.Dir)
	ensure(t, s, registry.Push("app:a", saying("a")))
	for _, name := range []string{Actions, built.Root.Digest} {
		image := ensure(t, s, name)
		must.Equal(t, "root and kernel", [2]Blob{image.Root, image.Kernel}, [2]Blob{built.Root, ensure(t, s, Default).Kernel})
	}

	must.Do(t, os.Remove(s.Path(built.Root)))
	_, err = s.Ensure(t.Context(), Actions, io.Discard)
	must.Fail(t, err, "run `firebreak image build default:actions`")
	must.Do(t, s.Remove(Actions))
	must.Lack(t, names(s), Actions)
}

func TestActionsBuildNamesTheReleaseThatAMirrorLacks(t *testing.T) {
	must.BeRoot(t)
	s, _ := stored(t)
	s.Mirror = "http://127.0.0.1:1/debian"
	_, err := s.Ensure(t.Context(), Actions, io.Discard)
	must.Fail(t, err, "images.mirror, that it carries Debian 13 (trixie)")
	must.Equal(t, "names", names(s), Default)
}

func TestActionsBuildDoesNotStartWithoutRoom(t *testing.T) {
	s, _ := stored(t)
	var disk unix.Statfs_t
	must.Do(t, unix.Statfs(s.Dir, &disk))
	s.Mirror, s.KeepFree = "http://127.0.0.1:1/debian", int64(disk.Bavail)*disk.Bsize-int64(actionsRoom/2)
	var progress strings.Builder
	_, err := s.Ensure(t.Context(), Actions, &progress)
	must.Fail(t, err, "takes 3GiB")
	must.Fail(t, err, "limits.free_disk")
	must.Lack(t, progress.String(), "installing")
}

func TestActionsBuildHoldsUpNoOtherAndIsTidiedOnceKilled(t *testing.T) {
	s, _ := stored(t)
	workExists := func() bool {
		ensure(t, s, Default)
		_, err := os.Stat(s.actionsSite().work)
		return err == nil
	}
	must.Do(t, s.actionsSite().with(t.Context(), io.Discard, func(string) error {
		impatient, cancel := context.WithCancel(t.Context())
		cancel()
		must.Do(t, s.defaultSite().with(impatient, io.Discard, func(string) error { return nil }))
		must.Equal(t, "during a build", workExists(), true)
		return nil
	}))
	must.Write(t, s.actionsSite().work+"/left", "x")
	must.Equal(t, "after a kill", workExists(), false)
}
