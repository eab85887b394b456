package images

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
)

// saying is an image whose /note has this text.
func saying(note string, env ...string) v1.Image {
	return ocitest.Image(env, ocitest.Gzip(ocitest.File("note", note)))
}

func save(name string, image v1.Image) []byte {
	return ocitest.DockerSave(map[string]v1.Image{name: image})
}

func importPath(t *testing.T, s Store, path, name string) (Image, error) {
	f := must.Get(os.Open(path))
	defer f.Close()
	return s.ImportArchive(t.Context(), f, name, io.Discard)
}

func importBytes(t *testing.T, s Store, archive []byte, name string) (Image, error) {
	return importPath(t, s, must.Write(t, t.TempDir()+"/image.tar", string(archive)), name)
}

// withRegistry returns a store that has a default image and trusts a new registry.
func withRegistry(t *testing.T) (Store, *ocitest.Registry) {
	s, _ := stored(t)
	registry := ocitest.NewRegistry(t)
	s.Registries.Trusted = Patterns{registry.Host + "/*"}
	return s, registry
}

func ensure(t *testing.T, s Store, name string) Image {
	t.Helper()
	image, err := s.Ensure(t.Context(), name, io.Discard)
	must.Do(t, err)
	return image
}

func e2fs(t *testing.T, program string, args ...string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		path = "/sbin/" + program
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", program, err, out, &stderr)
	}
	return string(out)
}

func debugfs(t *testing.T, s Store, image Image, request string) string {
	t.Helper()
	return e2fs(t, "debugfs", "-R", request, s.Path(image.Root))
}

func note(t *testing.T, s Store, image Image) string { return debugfs(t, s, image, "cat /note") }

func expectUnusable(t *testing.T, err error, text string) {
	t.Helper()
	must.Fail(t, err, text)
	must.Equal(t, fmt.Sprintf("%q is ErrUnusable", err), errors.Is(err, ErrUnusable), true)
}

func expectTransient(t *testing.T, err error, text string) {
	t.Helper()
	must.Fail(t, err, text)
	must.Equal(t, fmt.Sprintf("%q is ErrUnusable", err), errors.Is(err, ErrUnusable), false)
}

// snapshot lists all under dir, with times of change, so that even a file that came and went shows.
func snapshot(dir string) string {
	var b strings.Builder
	must.Get(0, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			fmt.Fprintln(&b, path, info.Mode(), info.Size(), info.ModTime().UnixNano())
		}
		return err
	}))
	return b.String()
}

// age makes everything under dir look an hour older.
func age(dir string) {
	must.Get(0, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		return os.Chtimes(path, time.Time{}, info.ModTime().Add(-time.Hour))
	}))
}

func names(s Store) string {
	var all []string
	for _, image := range must.Get(s.List()) {
		all = append(all, image.Name)
	}
	return strings.Join(all, " ")
}
