package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/rootonly"
)

// maxIdle is how long a snapshot that nothing restores is kept. Those of an older image, agent or kernel leave in this way.
const maxIdle = 14 * 24 * time.Hour

// Store is a folder of snapshots. Several processes may share it.
type Store struct {
	Dir string
	// Limit is the room that all may take together. The newest is kept even if it alone takes more.
	Limit int64
}

func (s Store) files(key Key) Files { return Files(filepath.Join(s.Dir, string(key))) }

// Find returns the snapshot for a key. The error is fs.ErrNotExist if there is none, and otherwise says why it cannot be used.
func (s Store) Find(key Key) (Snapshot, error) {
	found, err := read(s.files(key))
	if err != nil {
		return Snapshot{}, err
	}
	// Whoever can write a snapshot chooses the kernel of every job.
	if err := rootonly.Check(s.Dir, string(found.Files)); err != nil {
		return Snapshot{}, err
	}
	return found, found.Check()
}

// Draft is a snapshot that is being made. A store has one at a time.
type Draft struct {
	Files
	store Store
	lock  *os.File
}

// Begin waits for any other draft to end, and returns one whose files are empty. Close must follow.
func (s Store) Begin(ctx context.Context) (_ *Draft, err error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	if err := rootonly.Check(s.Dir); err != nil {
		return nil, err
	}
	d := &Draft{Files: s.files("draft"), store: s}
	if d.lock, err = filelock.Wait(ctx, filepath.Join(s.Dir, "lock"), func() {}); err != nil {
		return nil, err
	}
	err = errors.Join(os.RemoveAll(string(d.Files)), os.Mkdir(string(d.Files), 0o700))
	for _, path := range d.all() {
		err = errors.Join(err, os.WriteFile(path, nil, 0o600))
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Close removes a draft that was not published.
func (d *Draft) Close() error { return errors.Join(os.RemoveAll(string(d.Files)), d.lock.Close()) }

// Publish stores the draft in place of whatever had the key, and evicts others to make room. Nothing may have its files open for writing.
func (d *Draft) Publish(key Key) (err error) {
	var seals [3]seal
	for i, path := range d.all() {
		if seals[i], err = sealFile(path); err != nil {
			return err
		}
	}
	manifest, err := json.Marshal(seals)
	if err != nil {
		return err
	}
	// The manifest needs no flush: one that a crash has torn does not parse.
	target := string(d.store.files(key))
	if err := errors.Join(os.WriteFile(d.manifest(), manifest, 0o400), os.RemoveAll(target)); err != nil {
		return err
	}
	if err := os.Rename(string(d.Files), target); err != nil {
		return err
	}
	return d.store.evict(key)
}

// sealFile takes a file back from the VMM that wrote it. Every VMM can then read it, but only as a mount in its jail.
func sealFile(path string) (s seal, err error) {
	f, err := os.Open(path)
	if err != nil {
		return s, err
	}
	if err := errors.Join(f.Chown(os.Getuid(), os.Getgid()), f.Chmod(0o444), f.Sync(), f.Close()); err != nil {
		return s, err
	}
	if s.Sum, err = sumOf(path); err == nil {
		s.stamp, err = stampOf(path)
	}
	return s, err
}

// evict removes what was discarded, and the snapshots that were used longest ago.
func (s Store) evict(newest Key) error {
	entries, err := os.ReadDir(s.Dir)
	var others []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.IsDir() && Key(info.Name()) != newest {
			others = append(others, info)
		}
	}
	slices.SortFunc(others, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	left := s.Limit - s.files(newest).room()
	for _, info := range others {
		files := s.files(Key(info.Name()))
		if _, unusable := s.Find(Key(info.Name())); unusable == nil && time.Since(info.ModTime()) < maxIdle {
			if left -= files.room(); left >= 0 {
				continue
			}
		}
		err = errors.Join(err, os.RemoveAll(string(files)))
	}
	return err
}

// room returns what the files take on the disk, which their holes do not.
func (f Files) room() (bytes int64) {
	for _, path := range f.all() {
		var s syscall.Stat_t
		if syscall.Lstat(path, &s) == nil {
			bytes += s.Blocks * 512
		}
	}
	return bytes
}
