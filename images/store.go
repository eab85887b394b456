// Package images builds and stores kernels and base images.
//
// Files are stored under their SHA-256 digest, read-only, and appear only when
// they are whole. A small manifest gives a set of them a name:
//
//	blobs/sha256-<hex>
//	names/<name>.json
package images

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// Default names the image that Build makes.
const Default = "default"

const manifestFormat = 1

var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)

// Blob is a stored file.
type Blob struct {
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
}

// Image is a root file system with the kernel that boots it.
type Image struct {
	Format        int       `json:"format"`
	Name          string    `json:"name"`
	Built         time.Time `json:"built"`
	KernelVersion string    `json:"kernel_version"`
	Root          Blob      `json:"root"`
	Kernel        Blob      `json:"kernel"`
	// Modules is a cpio archive of the modules that the agent needs to reach its devices.
	Modules Blob `json:"modules"`
	// Env is the image's own environment, as NAME=value.
	Env []string `json:"env,omitempty"`
}

// Store is a folder of images. Several processes may share it.
type Store struct {
	Dir string
	// Mirror is the Debian mirror to build from. If empty, mmdebstrap chooses.
	Mirror string
}

// Path returns where a blob is.
func (s Store) Path(b Blob) string {
	return filepath.Join(s.Dir, "blobs", strings.Replace(b.Digest, ":", "-", 1))
}

func (s Store) manifestPath(name string) string { return filepath.Join(s.Dir, "names", name+".json") }

// Get returns the named image. The error is fs.ErrNotExist if it was never built.
// It checks sizes, which takes constant time; Verify checks contents.
func (s Store) Get(name string) (Image, error) {
	if !namePattern.MatchString(name) {
		return Image{}, fmt.Errorf("%q is not an image's name", name)
	}
	data, err := os.ReadFile(s.manifestPath(name))
	if err != nil {
		return Image{}, err
	}
	var image Image
	if err := json.Unmarshal(data, &image); err != nil {
		return Image{}, damaged(name, err.Error())
	}
	if image.Format > manifestFormat {
		return Image{}, fmt.Errorf("image %q was stored by a newer Firebreak; upgrade this one", name)
	}
	for _, b := range image.blobs() {
		if info, err := os.Stat(s.Path(b)); err != nil || !digestPattern.MatchString(b.Digest) || info.Size() != b.Size {
			return Image{}, damaged(name, s.Path(b)+" is missing or has the wrong size")
		}
	}
	return image, nil
}

// Verify reads every file of an image and compares it with its digest.
func (s Store) Verify(image Image) error {
	for _, b := range image.blobs() {
		if got, err := digestOf(s.Path(b)); err != nil {
			return err
		} else if got != b {
			return damaged(image.Name, s.Path(b)+" does not match its digest")
		}
	}
	return nil
}

// List returns every image, by name.
func (s Store) List() ([]Image, error) {
	entries, err := os.ReadDir(filepath.Join(s.Dir, "names"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	list := []Image{}
	for _, e := range entries {
		image, err := s.Get(strings.TrimSuffix(e.Name(), ".json"))
		if err != nil {
			return nil, err
		}
		list = append(list, image)
	}
	return list, nil
}

func (i Image) blobs() []Blob { return []Blob{i.Root, i.Kernel, i.Modules} }

func damaged(name, how string) error {
	return fmt.Errorf("image %q is damaged (%s); run `firebreak image build`", name, how)
}

func digestOf(path string) (Blob, error) {
	f, err := os.Open(path)
	if err != nil {
		return Blob{}, err
	}
	defer f.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, f)
	return Blob{"sha256:" + hex.EncodeToString(hash.Sum(nil)), size}, err
}

// add moves a finished file into the store.
func (s Store) add(path string) (Blob, error) {
	b, err := digestOf(path)
	if err != nil {
		return Blob{}, err
	}
	return b, publish(path, s.Path(b))
}

// publish gives a file its final name, durably, and only after its contents are.
// It is readable by all, since each VMM has a uid of its own.
func publish(from, to string) error {
	if err := errors.Join(os.Chmod(from, 0o444), syncPath(from), os.MkdirAll(filepath.Dir(to), 0o755)); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncPath(filepath.Dir(to))
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
