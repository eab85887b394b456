package images

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/filelock"
)

// grace is how long a file stays after Ensure has handed it out: well past the time that a VM has to boot.
// A VM that has opened its files keeps them, whatever becomes of their names.
const grace = 10 * time.Minute

// Pruned says what Prune did.
type Pruned struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// Recent counts the files that no name needs, but a VM that is starting may.
	Recent int `json:"recent"`
}

// Remove forgets a name. Its files stay until Prune.
func (s Store) Remove(name string) error {
	name, err := shortest(name)
	if err != nil {
		return err
	}
	if err = os.Remove(s.manifestPath(name)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no image %q; `firebreak image list` shows what is stored", name)
	}
	return err
}

// Prune removes the files that no name needs.
func (s Store) Prune() (pruned Pruned, err error) {
	if _, err := os.Stat(s.Dir); errors.Is(err, fs.ErrNotExist) {
		return pruned, nil
	}
	s.tidy()
	err = s.locked(unix.LOCK_EX, func() error {
		named, namesErr := s.named()
		blobs, blobsErr := s.byAge("blobs")
		initramfs, initramfsErr := s.byAge("initramfs")
		if err := errors.Join(namesErr, blobsErr, initramfsErr); err != nil {
			return err
		}
		needed := map[string]bool{}
		for _, image := range named {
			for _, b := range image.kept() {
				needed[s.Path(b)] = true
			}
			// The one that was used last is most likely the installed agent's.
			if i := slices.IndexFunc(initramfs, func(f storedFile) bool { return strings.HasPrefix(f.Name(), image.Modules.short()+"-") }); i >= 0 {
				needed[initramfs[i].path] = true
			}
		}
		for _, f := range slices.Concat(blobs, initramfs) {
			switch {
			case needed[f.path]:
			case f.recent():
				pruned.Recent++
			default:
				if err := s.removeFile(f); err != nil {
					return err
				}
				pruned.Files, pruned.Bytes = pruned.Files+1, pruned.Bytes+f.Size()
			}
		}
		return nil
	})
	return pruned, err
}

// evict removes the images that were used longest ago, until those that the operator did not ask for fit in their allowance.
func (s Store) evict(progress io.Writer) {
	err := s.locked(unix.LOCK_EX, func() error {
		named, namesErr := s.named()
		blobs, blobsErr := s.byAge("blobs")
		if err := errors.Join(namesErr, blobsErr); err != nil {
			return err
		}
		pinned, pulled := map[string]bool{}, map[string][]string{}
		for path, image := range named {
			for _, b := range image.kept() {
				if image.Pulled() {
					pulled[s.Path(b)] = append(pulled[s.Path(b)], path)
				} else {
					pinned[s.Path(b)] = true
				}
			}
		}
		left := cmp.Or(s.Registries.Keep, defaultKeep)
		for _, f := range blobs {
			if pinned[f.path] {
				continue
			}
			if left -= f.Size(); left >= 0 || f.recent() {
				continue
			}
			for _, manifest := range pulled[f.path] {
				if err := os.Remove(manifest); err != nil {
					return err
				}
			}
			if err := s.removeFile(f); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		_, _ = fmt.Fprintln(progress, "old images could not be removed:", err)
	}
}

// named returns the images by their manifests' paths. It fails on a manifest that it cannot read, since that one may need any file.
func (s Store) named() (map[string]Image, error) {
	paths, err := s.files("names")
	found := map[string]Image{}
	for _, path := range paths {
		image, readErr := readManifest(path)
		if readErr == nil {
			found[path] = image
		} else if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
	}
	return found, err
}

type storedFile struct {
	fs.FileInfo
	path string
}

func (f storedFile) recent() bool { return time.Since(f.ModTime()) < grace }

// byAge lists a folder, starting with the file that was used last.
func (s Store) byAge(folder string) (files []storedFile, err error) {
	paths, err := s.files(folder)
	for _, path := range paths {
		info, err := os.Lstat(path)
		if err != nil {
			return nil, err
		}
		files = append(files, storedFile{info, path})
	}
	slices.SortFunc(files, func(a, b storedFile) int { return b.ModTime().Compare(a.ModTime()) })
	return files, err
}

func (s Store) removeFile(f storedFile) error {
	for _, record := range []string{s.rootPath(f.Name()), s.addressesPath(f.Name())} {
		if err := os.Remove(record); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.Remove(f.path)
}

// tidy removes the remains of builds, imports and pulls that were killed.
func (s Store) tidy() {
	paths, _ := s.files(".")
	sites := []site{s.defaultSite(), s.actionsSite()}
	for _, path := range paths {
		lockPath := path
		if i := slices.IndexFunc(sites, func(at site) bool { return at.work == path }); i >= 0 {
			lockPath = sites[i].lock
		} else if !strings.HasPrefix(filepath.Base(path), busyPrefix) {
			continue
		}
		if lock, err := filelock.Try(lockPath); err == nil {
			_, _ = os.RemoveAll(path), lock.Close()
		}
	}
}
