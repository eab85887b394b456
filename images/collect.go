package images

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Shelf lists the store's files for the firebreak command's disk budget. It offers only images
// that were pulled for a job: one that was built or imported cannot be had again, and replays need it.
func (s Store) Shelf() disk.Shelf { return disk.Shelf{Kind: disk.Images, Dir: s.Dir, List: s.list} }

func (s Store) list(needs []disk.Need) (items []disk.Item, err error) {
	if _, err := os.Stat(s.Dir); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	needed := map[string]bool{}
	for _, need := range needs {
		if name, err := shortest(need.Image); err == nil {
			needed[name] = true
		}
	}
	err = s.locked(unix.LOCK_SH, func() error {
		named, namesErr := s.named()
		blobs, blobsErr := s.byAge("blobs")
		initramfs, initramfsErr := s.byAge("initramfs")
		for _, f := range slices.Concat(blobs, initramfs) {
			item := disk.Item{Name: f.Name(), Bytes: units.Size(f.Size()), Used: f.ModTime()}
			if name, _, ok := s.dispensable(f, named, needed); ok {
				item.Name, item.Remove = name, func(context.Context) (bool, error) { return s.collect(f.path, needed) }
			}
			items = append(items, item)
		}
		return errors.Join(namesErr, blobsErr, initramfsErr)
	})
	return items, err
}

// dispensable reports whether a file may go, and which manifests then go with it.
func (s Store) dispensable(f storedFile, named map[string]Image, needed map[string]bool) (name string, manifests []string, ok bool) {
	root, err := readManifest(s.rootPath(f.Name()))
	if err != nil || !root.Pulled() || f.recent() || disk.Held(f.path, 0) {
		return "", nil, false
	}
	for path, image := range named {
		if !slices.ContainsFunc(image.kept(), func(b Blob) bool { return s.Path(b) == f.path }) {
			continue
		} else if !image.Pulled() || needed[image.Name] {
			return "", nil, false
		}
		manifests = append(manifests, path)
	}
	return root.Name, manifests, true
}

func (s Store) collect(path string, needed map[string]bool) (removed bool, err error) {
	err = s.locked(unix.LOCK_EX, func() error {
		named, namesErr := s.named()
		info, statErr := os.Lstat(path)
		if errors.Is(statErr, fs.ErrNotExist) {
			return nil
		} else if err := errors.Join(namesErr, statErr); err != nil {
			return err
		}
		f := storedFile{info, path}
		_, manifests, ok := s.dispensable(f, named, needed)
		if !ok {
			return nil
		}
		for _, manifest := range manifests {
			if err := os.Remove(manifest); err != nil {
				return err
			}
		}
		removed = true
		return s.removeFile(f)
	})
	return removed, err
}
