// Package ocitest makes container images for tests, and serves them from a registry on loopback.
// Manifests and archives are written by go-containerregistry, so they owe nothing to the code that reads them.
package ocitest

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"os"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// Entry is a member of a tar archive.
type Entry struct {
	tar.Header
	Content string
}

// File is a plain file that all may read and run.
func File(path, content string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: path, Mode: 0o755, Size: int64(len(content))}, content}
}

// Dir is a folder.
func Dir(path string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: path + "/", Mode: 0o755}}
}

// Symlink is a symbolic link.
func Symlink(path, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: path, Linkname: target, Mode: 0o777}}
}

// Link is a hard link.
func Link(path, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: path, Linkname: target}}
}

// Device is a device or a FIFO.
func Device(path string, kind byte, major, minor int64) Entry {
	return Entry{Header: tar.Header{Typeflag: kind, Name: path, Mode: 0o666, Devmajor: major, Devminor: minor}}
}

// Owned sets the owner and the mode.
func (e Entry) Owned(uid, gid int, mode int64) Entry {
	e.Uid, e.Gid, e.Mode = uid, gid, mode
	return e
}

// Xattr adds an extended attribute.
func (e Entry) Xattr(name, value string) Entry {
	if e.PAXRecords == nil {
		e.PAXRecords = map[string]string{}
	}
	e.PAXRecords["SCHILY.xattr."+name] = value
	return e
}

// Tar returns a tar archive.
func Tar(entries ...Entry) []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, e := range entries {
		check(w.WriteHeader(&e.Header))
		must.Get(io.WriteString(w, e.Content))
	}
	check(w.Close())
	return b.Bytes()
}

func check(err error) { must.Get(0, err) }

// Gzip returns a layer that is stored with gzip.
func Gzip(entries ...Entry) v1.Layer { return layer(Tar(entries...)) }

// Zstd returns a layer that is stored with zstd.
func Zstd(entries ...Entry) v1.Layer {
	return layer(Tar(entries...), tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd))
}

// Raw returns a layer of any bytes, stored with gzip.
func Raw(archive []byte) v1.Layer { return layer(archive) }

func layer(archive []byte, options ...tarball.LayerOption) v1.Layer {
	return must.Get(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }, options...))
}

// Image returns an image for this host.
func Image(env []string, layers ...v1.Layer) v1.Image {
	return ImageFor(runtime.GOARCH, env, layers...)
}

// ImageFor returns a Linux image for an architecture.
func ImageFor(architecture string, env []string, layers ...v1.Layer) v1.Image {
	config := &v1.ConfigFile{OS: "linux", Architecture: architecture, Config: v1.Config{Env: env}, RootFS: v1.RootFS{Type: "layers"}}
	return must.Get(mutate.AppendLayers(must.Get(mutate.ConfigFile(empty.Image, config)), layers...))
}

// Index returns an index of images, each under its own platform.
func Index(images ...v1.Image) v1.ImageIndex {
	var index v1.ImageIndex = empty.Index
	for _, image := range images {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: must.Get(image.ConfigFile()).Platform()}})
	}
	return index
}

// DockerSave returns an archive in Docker's own format, of images by their names.
func DockerSave(images map[string]v1.Image) []byte {
	tagged := map[name.Reference]v1.Image{}
	for tag, image := range images {
		tagged[must.Get(name.NewTag(tag))] = image
	}
	var b bytes.Buffer
	check(tarball.MultiRefWrite(tagged, &b))
	return b.Bytes()
}

// Layout writes an OCI layout that holds one index, and returns its folder.
func Layout(t testing.TB, name string, index v1.ImageIndex) string {
	dir := t.TempDir()
	must.Do(t, must.Get(layout.Write(dir, empty.Index)).AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": name})))
	return dir
}

// Folder lists the files in a folder, named as `tar -C dir .` names them.
func Folder(dir string) (entries []Entry) {
	check(fs.WalkDir(os.DirFS(dir), ".", func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			entries = append(entries, File("./"+path, string(must.Get(os.ReadFile(dir+"/"+path)))))
		}
		return err
	}))
	return entries
}
