// Package cache keeps the drives that carry files from one job to the next, and says who may read them.
//
// A cache is a record, ID.json, and the drive that it names. Drives never change once they are
// stored, and replacing the record is the one step that saves a cache, so readers take no lock and
// a crash leaves at worst a file that no record names. The host formats a drive when it is new.
// After a guest has had it, the host only copies its bytes.
package cache

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/rootonly"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	format       = 1
	recordSuffix = ".json"
	driveSuffix  = ".img"
	lockName     = "lock"
)

// ErrNone reports that no such cache is stored.
var ErrNone = errors.New("there is no such cache")

// Store is a folder of caches, which several processes may share.
type Store struct {
	Dir string
	// Limit bounds the daemon's caches together, and apart from those the local ones, which must not push them out.
	Limit units.Size
	// KeepFree is what a copy into the store must leave of the disk.
	KeepFree units.Size
}

// Entry describes a stored cache.
type Entry struct {
	Key
	Origin
	Layout
	Mark
	// Bytes is the room that it takes on the host.
	Bytes units.Size `json:"bytes"`
	Saved time.Time  `json:"saved_at"`
	// Used is when a job last started from it or saved it.
	Used time.Time `json:"used_at,omitzero"`

	drive string
}

// Generation names the stored drive. No other save has the same.
func (e Entry) Generation() string { return strings.TrimSuffix(e.drive, driveSuffix) }

// record is an Entry as it is stored. Its time of use is that of the file.
type record struct {
	Format int    `json:"format"`
	Drive  string `json:"drive"`
	Entry
}

func (s Store) path(name string) string { return filepath.Join(s.Dir, name) }

// check refuses, for root, a folder in which someone else could plant a cache or a link.
func (s Store) check() error {
	if err := rootonly.Check(s.Dir); os.Geteuid() == 0 && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// read takes a record that it cannot use for none, and the next change to the store removes that.
func (s Store) read(id string) (Entry, error) {
	path := s.path(id + recordSuffix)
	info, statErr := os.Stat(path)
	data, readErr := os.ReadFile(path)
	var r record
	switch err := cmp.Or(statErr, readErr); {
	case errors.Is(err, fs.ErrNotExist):
		return Entry{}, ErrNone
	case err != nil:
		return Entry{}, err
	case json.Unmarshal(data, &r) != nil || r.Format != format || r.ID() != id || !strings.HasPrefix(r.Drive, id) || filepath.Base(r.Drive) != r.Drive:
		return Entry{}, ErrNone
	}
	r.drive, r.Used = r.Drive, info.ModTime().UTC()
	return r.Entry, nil
}

// Open returns a cache with its drive, which stays as it is whatever becomes of the cache.
func (s Store) Open(key Key) (Entry, *os.File, error) {
	if err := s.check(); err != nil {
		return Entry{}, nil, err
	}
	for missing := ""; ; {
		e, err := s.read(key.ID())
		if err != nil {
			return Entry{}, nil, err
		} else if e.Key != key || e.drive == missing {
			return Entry{}, nil, ErrNone
		}
		drive, err := os.Open(s.path(e.drive))
		if !errors.Is(err, fs.ErrNotExist) {
			return e, drive, err
		}
		missing = e.drive // a save may have come between the two
	}
}

// Touch puts a cache last in line for eviction.
func (s Store) Touch(key Key) {
	now := time.Now()
	_ = os.Chtimes(s.path(key.ID()+recordSuffix), now, now) // it may have gone since
}

// List returns every cache, the most recently used first.
func (s Store) List() ([]Entry, error) {
	files, err := os.ReadDir(s.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var entries []Entry
	for _, f := range files {
		id, isRecord := strings.CutSuffix(f.Name(), recordSuffix)
		if !isRecord {
			continue
		}
		if e, err := s.read(id); err == nil {
			entries = append(entries, e)
		} else if !errors.Is(err, ErrNone) {
			return nil, err
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return b.Used.Compare(a.Used) })
	return entries, nil
}

// Remove removes the caches that match, and returns them. Jobs that have started from one are not disturbed.
func (s Store) Remove(ctx context.Context, match func(Entry) bool) (removed []Entry, err error) {
	err = s.change(ctx, func(entries []Entry) error {
		removed = slices.DeleteFunc(entries, func(e Entry) bool { return !match(e) })
		return s.forget(removed)
	})
	return removed, err
}

// Drop removes a cache that has proved to be of no use, unless another has taken its place.
func (s Store) Drop(ctx context.Context, e Entry) error {
	_, err := s.Remove(ctx, func(stored Entry) bool { return stored.drive == e.drive })
	return err
}

// Release evicts the least recently used caches until that has freed enough. If all of them would not do, it evicts none.
func (s Store) Release(ctx context.Context, enough units.Size) error {
	return s.change(ctx, func(entries []Entry) error {
		if total(entries) < enough {
			return nil
		}
		return s.forget(beyond(entries, total(entries)-enough))
	})
}

func total(entries []Entry) (sum units.Size) {
	for _, e := range entries {
		sum += e.Bytes
	}
	return sum
}

// beyond returns the entries from the first that does not fit in room.
func beyond(entries []Entry, room units.Size) []Entry {
	for i, e := range entries {
		if room -= e.Bytes; room < 0 {
			return entries[i:]
		}
	}
	return nil
}

// forget removes records. Their drives go in the sweep that follows.
func (s Store) forget(entries []Entry) (err error) {
	for _, e := range entries {
		err = errors.Join(err, os.Remove(s.path(e.ID()+recordSuffix)))
	}
	return err
}

// change runs do under the store's lock.
func (s Store) change(ctx context.Context, do func([]Entry) error) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	if err := s.check(); err != nil {
		return err
	}
	lock, err := filelock.Wait(ctx, s.path(lockName), func() {})
	if err != nil {
		return fmt.Errorf("lock the caches: %w", err)
	}
	defer lock.Close()
	entries, err := s.List()
	if err != nil {
		return err
	}
	return errors.Join(do(entries), s.sweep())
}

// sweep makes the records durable, and then removes every file of the store's that none of them needs.
func (s Store) sweep() error {
	entries, listErr := s.List()
	files, readErr := os.ReadDir(s.Dir)
	if err := errors.Join(listErr, readErr, syncFolder(s.Dir)); err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, e := range entries {
		needed[e.ID()+recordSuffix], needed[e.drive] = true, true
	}
	var err error
	for _, f := range files {
		if strings.Index(f.Name(), ".") == idLength && !needed[f.Name()] {
			err = errors.Join(err, os.Remove(s.path(f.Name())))
		}
	}
	return err
}

func syncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
