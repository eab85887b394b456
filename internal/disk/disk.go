// Package disk keeps what can be fetched or made again within a budget, and out of the way of jobs.
//
// Each store lists its own items and removes them under its own lock, so a
// command can collect while a daemon runs. This package only chooses.
package disk

import (
	"context"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// Kind names a store.
type Kind string

// Mirrors are control's, and the others a worker's.
const (
	Mirrors   Kind = "mirrors"
	Images    Kind = "images"
	Caches    Kind = "caches"
	Snapshots Kind = "snapshots"
)

// Kinds has them all.
var Kinds = []Kind{Mirrors, Images, Caches, Snapshots}

// grace covers the time between two steps of one use, such as from a fetch until its jobs are queued.
const grace = 10 * time.Minute

// Recent reports whether something that was last used then still counts as in use.
func Recent(used time.Time) bool { return time.Since(used).Abs() < grace }

// Item is one mirror, image, cache or snapshot.
type Item struct {
	Kind  Kind       `json:"kind"`
	Name  string     `json:"name"`
	Bytes units.Size `json:"bytes"`
	Used  time.Time  `json:"used_at,omitzero"`
	// Remove is nil for an item that must stay. It leaves alone one that has been used since it was listed.
	Remove func(context.Context) (removed bool, err error) `json:"-"`
}

// Need is what a queued or running job will ask of the stores.
type Need struct {
	Repository int64
	Job, Image string
}

// Shelf is one store.
type Shelf struct {
	Kind Kind
	Dir  string
	List func([]Need) ([]Item, error)
}

// Size returns what the files under a path take, which their holes do not. It follows no link.
func Size(path string) (sum units.Size) {
	_ = filepath.WalkDir(path, func(path string, _ fs.DirEntry, _ error) error {
		var s syscall.Stat_t
		if syscall.Lstat(path, &s) == nil {
			sum += units.Size(s.Blocks) * 512
		}
		return nil // files come and go meanwhile
	})
	return sum
}

// Space describes a file system.
type Space struct {
	Size, Free units.Size
	device     uint64
}

// SpaceOf measures the file system that has dir, or would have it.
func SpaceOf(dir string) (Space, error) {
	var stat unix.Stat_t
	var disk unix.Statfs_t
	err := unix.Stat(dir, &stat)
	if parent := filepath.Dir(dir); err == unix.ENOENT && parent != dir {
		return SpaceOf(parent)
	} else if err == nil {
		err = unix.Statfs(dir, &disk)
	}
	if err != nil {
		return Space{}, &fs.PathError{Op: "measure", Path: dir, Err: err}
	}
	return Space{units.Size(disk.Blocks) * units.Size(disk.Bsize), units.Size(disk.Bavail) * units.Size(disk.Bsize), stat.Dev}, nil
}
