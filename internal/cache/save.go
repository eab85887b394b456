package cache

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/rootfs"
)

// ErrOvertaken reports that the stored cache is from a later job.
var ErrOvertaken = errors.New("the job of a newer commit has saved it since")

// Save makes a drive the cache of e's key, and evicts what no longer fits. The very file becomes
// the store's, so whoever else had it open must be dead. It returns e as it was stored.
func (s Store) Save(ctx context.Context, e Entry, drive Drive) (Entry, error) {
	var err error
	if e.Bytes, err = drive.seal(); err != nil {
		return e, err
	} else if e.Bytes > s.Limit {
		return e, fmt.Errorf("it takes %s, and all caches together may take %s (limits.all_caches)", e.Bytes, s.Limit)
	}
	e.Saved, e.drive = time.Now().UTC(), e.ID()+"."+strings.ToLower(rand.Text()[:10])+driveSuffix
	return e, s.change(ctx, func(entries []Entry) error {
		// A time in the future is from a clock that was wrong, and must not hold the cache back until then.
		if slices.ContainsFunc(entries, func(old Entry) bool {
			return old.Key == e.Key && old.Planned.After(e.Planned) && !old.Planned.After(time.Now())
		}) {
			return ErrOvertaken
		}
		if err := s.adopt(drive, e); err != nil {
			return err
		}
		rivals := slices.DeleteFunc(entries, func(old Entry) bool { return old.Key == e.Key || old.local() != e.local() })
		if err := errors.Join(s.forget(beyond(rivals, s.Limit-e.Bytes)), syncFolder(s.Dir), context.Cause(ctx)); err != nil {
			return err
		}
		return s.write(e)
	})
}

// adopt gives the drive a name in the store. Only from another file system is it copied.
func (s Store) adopt(drive Drive, e Entry) error {
	err := unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", drive.Fd()), unix.AT_FDCWD, s.path(e.drive), unix.AT_SYMLINK_FOLLOW)
	if err == nil {
		return drive.Sync() // the count of its links
	} else if !errors.Is(err, unix.EXDEV) {
		return fmt.Errorf("link the drive into %s: %w", s.Dir, err)
	}
	free, err := rootfs.Free(s.Dir)
	if err != nil {
		return err
	} else if units.Size(free)-e.Bytes < s.KeepFree {
		return fmt.Errorf("%w: it takes %s, %s is free, and %s must stay free", rootfs.ErrNoRoom, e.Bytes, units.Size(free), s.KeepFree)
	}
	return create(s.path(e.drive), func(f *os.File) error { return rootfs.Copy(f, drive.File) })
}

func (s Store) write(e Entry) error {
	next := s.path(e.drive + ".record")
	err := create(next, func(f *os.File) error { return json.NewEncoder(f).Encode(record{format, e.drive, e}) })
	if err == nil {
		err = os.Rename(next, s.path(e.ID()+recordSuffix))
	}
	s.Touch(e.Key) // by the same clock as a use, which is finer than the file system's own
	return err
}

func create(path string, fill func(*os.File) error) error {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fill(f), f.Sync(), f.Close())
}
