// Package images builds, imports and stores kernels and base images.
//
// Files are stored under their SHA-256 digest, read-only, and appear only when
// they are whole. A small manifest gives a set of them a name:
//
//	blobs/sha256-<hex>
//	names/<name>.json
//	roots/sha256-<hex>.json, by which an image is found once its name has moved on
//	addresses/sha256-<hex>.json, the registries that its clients use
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
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

// Default names the image that Build makes.
const Default = "default"

// Actions names the built-in image that has sudo, Node and Docker.
const Actions = "default:actions"

// BuiltIn reports whether Firebreak builds the image of this name itself. Such a name has no other spelling.
func BuiltIn(name string) bool { return name == Default || name == Actions }

// A manifest of importedFormat has no kernel.
const (
	manifestFormat = 1
	importedFormat = 2
)

var plainName = lazy.MustCompile(`^[a-z0-9][a-z0-9._-]{0,127}$`)

// Blob is a stored file.
type Blob struct {
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
}

// Image is a root file system with the kernel that boots it.
// Only the default image has a kernel of its own. Ensure lends it to the others.
type Image struct {
	Format        int       `json:"format"`
	Name          string    `json:"name"`
	Built         time.Time `json:"built"`
	KernelVersion string    `json:"kernel_version,omitempty"`
	Root          Blob      `json:"root"`
	Kernel        Blob      `json:"kernel,omitzero"`
	// Modules is a cpio archive of the modules that the agent needs to reach its devices.
	Modules Blob `json:"modules,omitzero"`
	// KernelRecipe is set if the kernel is the tuned one.
	KernelRecipe Recipe `json:"kernel_recipe,omitzero"`
	// SpareKernel is the default image's kernel of the other kind, if it has both. See WithKernel.
	SpareKernel StoredKernel `json:"spare_kernel,omitzero"`
	// Env is the image's own environment, as NAME=value.
	Env    []string `json:"env,omitempty"`
	Origin Origin   `json:"origin,omitzero"`
}

// Origin says where an image came from. A built-in image has none.
type Origin struct {
	// Source is a registry's reference, or the file name of an archive or a recipe.
	Source string `json:"source"`
	// Digest is what the registry knows the image by.
	Digest string `json:"digest,omitempty"`
	// Config is the digest of the image's configuration, which Docker calls its ID.
	Config string `json:"config"`
	// Recipe is the digest of the recipe that made the image, if one did. Base and BaseRoot are the name and the root that it started from.
	Recipe   string `json:"recipe,omitempty"`
	Base     string `json:"base,omitempty"`
	BaseRoot string `json:"base_root,omitempty"`
	// Checked is when the registry was last asked for the name. An image that the operator imported has none, and stays as it is.
	Checked time.Time `json:"checked,omitzero"`
}

// Pulled reports whether the image is stored only because a job named it.
func (i Image) Pulled() bool { return !i.Origin.Checked.IsZero() }

// Store is a folder of images. Several processes may share it.
type Store struct {
	Dir string
	// Mirror is the Debian mirror to build from. If empty, mmdebstrap chooses.
	Mirror     string
	Registries Registries
	// Uplink is how builds and pulls leave the host.
	Uplink uplink.Route
	// MaxSize is the most that an image may unpack to, if it is set. KeepFree is what an import leaves free on the disk.
	MaxSize, KeepFree int64
}

// Path returns where a blob is.
func (s Store) Path(b Blob) string {
	return filepath.Join(s.Dir, "blobs", strings.Replace(b.Digest, ":", "-", 1))
}

// key turns the shortest spelling of a name into a file's name.
func key(name string) string {
	if plainName().MatchString(name) {
		return name
	}
	return fmt.Sprintf("_%x", sha256.Sum256([]byte(name)))
}

func (s Store) manifestPath(name string) string {
	return filepath.Join(s.Dir, "names", key(name)+".json")
}

func (s Store) rootPath(digest string) string {
	return filepath.Join(s.Dir, "roots", strings.Replace(digest, ":", "-", 1)+".json")
}

// shortest gives the one spelling under which a name is stored.
func shortest(name string) (string, error) {
	if BuiltIn(name) {
		return name, nil
	}
	r, err := parseName(name)
	return r.String(), err
}

// Get returns the named image as it is stored. The error is fs.ErrNotExist if it is not.
// It checks sizes, which takes constant time; Verify checks contents.
func (s Store) Get(name string) (Image, error) {
	name, err := shortest(name)
	if err != nil {
		return Image{}, err
	}
	return s.load(s.manifestPath(name))
}

func (s Store) load(path string) (Image, error) {
	image, err := readManifest(path)
	if err != nil {
		return Image{}, err
	}
	for _, b := range image.blobs() {
		if info, err := os.Stat(s.Path(b)); err != nil || !digestPattern().MatchString(b.Digest) || info.Size() != b.Size {
			return image, damaged(image.Name, s.Path(b)+" is missing or has the wrong size")
		}
	}
	return image, nil
}

func readManifest(path string) (image Image, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Image{}, err
	}
	if err := json.Unmarshal(data, &image); err != nil {
		return Image{}, fmt.Errorf("%s is damaged (%w); delete it, and build or import the image again", path, err)
	}
	if image.Format > importedFormat {
		return Image{}, fmt.Errorf("image %q was stored by a newer Firebreak; upgrade this one", image.Name)
	}
	return image, nil
}

// Verify reads every file of an image and compares it with its digest.
func (s Store) Verify(image Image) error { return s.verify(image.Name, image.blobs()...) }

func (s Store) verify(name string, blobs ...Blob) error {
	for _, b := range blobs {
		if got, err := digestOf(s.Path(b)); err != nil {
			return err
		} else if got != b {
			return damaged(name, s.Path(b)+" does not match its digest")
		}
	}
	return nil
}

// List returns every image, by name.
func (s Store) List() ([]Image, error) {
	paths, err := s.files("names")
	if err != nil {
		return nil, err
	}
	list := []Image{}
	for _, path := range paths {
		image, err := s.load(path)
		if errors.Is(err, fs.ErrNotExist) { // removed just now
			continue
		} else if err != nil {
			return nil, err
		}
		list = append(list, image)
	}
	slices.SortFunc(list, func(a, b Image) int { return strings.Compare(a.Name, b.Name) })
	return list, nil
}

func (i Image) blobs() []Blob {
	if i.Kernel.Digest == "" && i.Name != Default {
		return []Blob{i.Root}
	}
	return []Blob{i.Root, i.Kernel, i.Modules}
}

func damaged(name, how string) error {
	fix := "run `firebreak image build`"
	if name == Actions {
		fix = "run `firebreak image build " + Actions + "`"
	} else if name != Default {
		fix = "import it again, or run `firebreak image remove " + name + "`"
	}
	return fmt.Errorf("image %q is damaged (%s); %s", name, how, fix)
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
