package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// incoming has files until they are whole. It also tells the store from the empty folder that a lost mount leaves.
	incoming = ".incoming"
	// abandoned is the age at which a file in there is a dead process's.
	abandoned = 24 * time.Hour
)

// folder has a file for each object.
type folder struct {
	root string
	// begun says that incoming has been there.
	begun atomic.Bool
}

func (f *folder) String() string { return f.root }

func (f *folder) Close() {}

func (f *folder) path(key string) string { return filepath.Join(f.root, key) }

func (f *folder) gone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("the folder is missing, or not the one that was in use; make or mount it, or correct storage.dir")
	}
	return err
}

// present is asked before anything is said to be missing.
func (f *folder) present() error {
	_, err := os.Stat(f.path(incoming))
	if err == nil {
		f.begun.Store(true)
	}
	return f.gone(err)
}

func (f *folder) ready(context.Context) error { return f.begin() }

func (f *folder) begin() error {
	if f.begun.Load() {
		return nil
	}
	if err := os.Mkdir(f.path(incoming), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return f.gone(err)
	}
	f.begun.Store(true)
	left, err := os.ReadDir(f.path(incoming))
	for _, entry := range left {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandoned {
			_ = os.Remove(f.path(incoming + "/" + entry.Name()))
		}
	}
	return err
}

func (f *folder) Put(ctx context.Context, key string, content *io.SectionReader) error {
	if err := errors.Join(ctx.Err(), checkKey(key), f.begin()); err != nil {
		return err
	}
	file, err := os.CreateTemp(f.path(incoming), "")
	if err != nil {
		return f.gone(err)
	}
	defer os.Remove(file.Name())
	for left := content.Size(); left > 0 && err == nil; {
		var n int64
		n, err = io.CopyN(file, content, min(left, 4<<20))
		left, err = left-n, errors.Join(err, ctx.Err())
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("write %s: %w", key, err)
	}
	// A Delete can take the folder while it is empty.
	for range 16 {
		if err = os.MkdirAll(f.path(path.Dir(key)), 0o700); err == nil {
			err = os.Rename(file.Name(), f.path(key))
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	if err != nil {
		return err
	}
	return f.syncAbove(key)
}

func (f *folder) syncAbove(key string) error {
	for key != "." {
		key = path.Dir(key)
		dir, err := os.Open(f.path(key))
		if err == nil {
			err = errors.Join(dir.Sync(), dir.Close())
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (f *folder) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := errors.Join(ctx.Err(), checkKey(key)); err != nil {
		return nil, err
	}
	file, err := os.Open(f.path(key))
	if err == nil {
		return file, nil
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if err := f.present(); err != nil {
		return nil, err
	}
	return nil, ErrNoObject
}

func (f *folder) List(ctx context.Context, folder string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		err := errors.Join(checkKey(folder), f.present())
		if err == nil {
			err = fs.WalkDir(os.DirFS(f.root), folder, func(key string, entry fs.DirEntry, err error) error {
				switch {
				case errors.Is(err, fs.ErrNotExist):
				case err != nil:
					return err
				case !entry.IsDir() && !yield(key, nil):
					return fs.SkipAll
				}
				return ctx.Err()
			})
		}
		if err != nil {
			yield("", err)
		}
	}
}

func (f *folder) Delete(ctx context.Context, keys ...string) error {
	if err := f.present(); err != nil {
		return err
	}
	folders := map[string]string{}
	for _, key := range keys {
		if err := errors.Join(ctx.Err(), checkKey(key)); err != nil {
			return err
		}
		if err := os.Remove(f.path(key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		folders[path.Dir(key)] = key
	}
	for dir, key := range folders {
		for dir != "." && syscall.Rmdir(f.path(dir)) == nil {
			dir = path.Dir(dir)
		}
		if err := f.syncAbove(key); err != nil {
			return err
		}
	}
	return nil
}
