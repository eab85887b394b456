// Package rootfs makes the disks of one job.
//
// A job's root is the shared image, attached read-only, under an overlay whose
// writes go to an empty scratch disk. Nothing is copied, so the time taken does
// not depend on the image. The host formats the scratch disk and never reads or
// mounts it afterwards; deleting the file destroys it.
package rootfs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// ScratchLabel is the file-system label by which a guest finds its scratch disk.
const ScratchLabel = "fb-scratch"

// ErrNoRoom reports that the host's file system cannot hold a disk.
var ErrNoRoom = errors.New("not enough room on the host's disk")

// Scratch describes a scratch disk. Sizes are in bytes.
type Scratch struct {
	Path string
	Size int64
	// KeepFree is what must be left of the host's file system once the disk is full.
	KeepFree int64
	// Owner is the uid and gid of the VMM, which alone may open the disk.
	Owner int
}

// Create makes the disk and takes all its space from the host at once, so that
// a job that fills it harms no other. On an error it leaves no file.
func (s Scratch) Create(ctx context.Context) error {
	return s.make(func(f *os.File) error {
		if err := s.checkRoom(s.Size); err != nil {
			return err
		}
		if err := s.format(ctx); err != nil {
			return err
		}
		return s.reserve(f)
	})
}

// CreateFrom makes the disk as a copy of the one at path, and takes only the space that this needs.
// Reserve must follow before a guest has the disk. On an error it leaves no file.
func (s Scratch) CreateFrom(path string) error {
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	return s.make(func(f *os.File) error { return Copy(f, from) })
}

// Reserve takes the rest of the disk's space from the host.
func (s Scratch) Reserve() error {
	if err := s.checkRoom(s.Size); err != nil {
		return err
	}
	f, err := os.OpenFile(s.Path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(s.reserve(f), f.Close())
}

func (s Scratch) make(fill func(*os.File) error) (err error) {
	f, err := os.OpenFile(s.Path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, f.Close()); err != nil {
			_ = os.Remove(s.Path)
		}
	}()
	if err := f.Truncate(s.Size); err != nil {
		return err
	}
	if err := fill(f); err != nil {
		return err
	}
	return f.Chown(s.Owner, s.Owner)
}

func (s Scratch) format(ctx context.Context) error {
	// No journal and no zeroed tables: the disk never outlives a crash, and the file reads as zeros.
	mkfs := exec.CommandContext(ctx, "mkfs.ext4", "-q", "-F", "-m0", "-b4096", "-i8192", "-L", ScratchLabel,
		"-O", "^has_journal,^resize_inode,sparse_super2", "-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0", s.Path)
	mkfs.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if out, err := mkfs.CombinedOutput(); errors.Is(err, exec.ErrNotFound) {
		return errors.New("mkfs.ext4 is not on PATH; install e2fsprogs")
	} else if err != nil {
		return fmt.Errorf("format the scratch disk: %w: %s", err, strings.TrimSpace(string(out)))
	}
	return nil
}

// reserve comes after formatting, which may punch holes.
func (s Scratch) reserve(f *os.File) error {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &fs); err != nil || fs.Type == unix.TMPFS_MAGIC {
		return err // on tmpfs, reserving would fill that much memory
	}
	switch err := unix.Fallocate(int(f.Fd()), 0, 0, s.Size); {
	case errors.Is(err, unix.EOPNOTSUPP):
		return nil
	case errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("%w for a disk of %s", ErrNoRoom, units.Size(s.Size))
	case err != nil:
		return fmt.Errorf("reserve the scratch disk: %w", err)
	}
	return s.checkRoom(0) // another process may have been reserving too
}

func (s Scratch) checkRoom(unreserved int64) error {
	free, err := Free(filepath.Dir(s.Path))
	if err == nil && free-unreserved < s.KeepFree {
		return fmt.Errorf("%w: %s is free, the job's disk takes %s, and %s must stay free",
			ErrNoRoom, units.Size(free+s.Size-unreserved), units.Size(s.Size), units.Size(s.KeepFree))
	}
	return err
}

// Free returns the bytes available on the file system that holds dir.
func Free(dir string) (int64, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return 0, fmt.Errorf("measure the free space in %s: %w", dir, err)
	}
	return int64(fs.Bavail) * fs.Bsize, nil
}
