// Package filelock takes locks that the kernel releases when their owner dies.
package filelock

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ErrHeld reports that another owner has the lock.
var ErrHeld = errors.New("locked by another process")

// Try locks the file at path, creating it if need be. Closing the file unlocks it.
// The owner may remove the file, as long as it does so before closing it.
func Try(path string) (*os.File, error) {
	for {
		f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
		if err != nil {
			return nil, err
		}
		if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
			_ = f.Close()
			if errors.Is(err, unix.EWOULDBLOCK) {
				return nil, ErrHeld
			}
			return nil, err
		}
		// The last owner may have removed the file between our opening and locking it.
		locked, err := f.Stat()
		if named, nameErr := os.Stat(path); err == nil && nameErr == nil && os.SameFile(locked, named) {
			return f, nil
		}
		if err := errors.Join(err, f.Close()); err != nil {
			return nil, err
		}
	}
}

// Wait is Try until it succeeds or ctx ends. It calls waiting once if it has to wait.
func Wait(ctx context.Context, path string, waiting func()) (*os.File, error) {
	for first := true; ; first = false {
		f, err := Try(path)
		if !errors.Is(err, ErrHeld) {
			return f, err
		}
		if first {
			waiting()
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
		}
	}
}
