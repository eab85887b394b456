package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/firebreak-ci/firebreak/internal/filelock"
)

// site is where one built-in image is made. Each has its own, so that neither waits for the other.
type site struct{ lock, work string }

func (s Store) defaultSite() site {
	return site{filepath.Join(s.Dir, "lock"), filepath.Join(s.Dir, "work")}
}

func (s Store) actionsSite() site {
	return site{filepath.Join(s.Dir, "lock-actions"), filepath.Join(s.Dir, "work-actions")}
}

// with runs fn with the site's lock and an empty folder, clearing what a crash left there.
func (at site) with(ctx context.Context, progress io.Writer, fn func(work string) error) error {
	dir := filepath.Dir(at.work)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock, err := filelock.Wait(ctx, at.lock, func() {
		_, _ = fmt.Fprintln(progress, "waiting for another process to finish with", dir)
	})
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := errors.Join(os.RemoveAll(at.work), os.Mkdir(at.work, 0o700)); err != nil {
		return err
	}
	return errors.Join(fn(at.work), os.RemoveAll(at.work))
}
