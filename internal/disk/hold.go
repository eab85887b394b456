package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// Hold marks a file or a folder as in use, until release is called or the process dies. n tells apart several things under one path.
//
// It is a read lock on one byte. That needs no room on the disk and no right to write, and never waits.
// Where the path is gone or has no locks, there is no mark, and only the grace protects it.
func Hold(path string, n int64) (release func()) {
	f, err := os.Open(path)
	if err != nil {
		return func() {}
	}
	_ = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: n, Len: 1})
	return func() { _ = f.Close() }
}

// Held reports whether any process has such a mark.
func Held(path string, n int64) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: n, Len: 1}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}
