package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Shelf offers the snapshots that no VM has. No job needs one: without it, it boots.
func (s Store) Shelf() disk.Shelf { return disk.Shelf{Kind: disk.Snapshots, Dir: s.Dir, List: s.list} }

func (s Store) list([]disk.Need) (items []disk.Item, err error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !info.IsDir() {
			continue
		}
		files := s.files(Key(entry.Name()))
		item := disk.Item{Name: entry.Name(), Bytes: units.Size(files.room()), Used: info.ModTime()}
		if files.idle() {
			item.Remove = func(context.Context) (bool, error) {
				if !files.idle() {
					return false, nil
				}
				_ = os.Remove(files.manifest()) // first, so that half of it is never found
				return true, os.RemoveAll(string(files))
			}
		}
		items = append(items, item)
	}
	return items, err
}

func (f Files) idle() bool {
	info, err := os.Lstat(string(f))
	return err == nil && !disk.Recent(info.ModTime()) && !disk.Held(string(f), 0)
}
