package archive

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// sizeOf returns -1 for what is missing, or no regular file.
func sizeOf(path string) (int64, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return -1, nil
	} else if err != nil {
		return -1, err
	}
	return info.Size(), nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func readAt(path string, offset, size int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, size)
	_, err = f.ReadAt(data, offset)
	return data, err
}

func measure(ctx context.Context, dir joblog.Dir, name record.Name) (record.File, error) {
	f, err := os.Open(dir.Path(name))
	if err != nil {
		return record.File{}, err
	}
	defer f.Close()
	defer context.AfterFunc(ctx, func() { _ = f.Close() })()
	return record.Measure(name, f)
}

// place gives a file its name once write has returned nil.
func place(path string, write func(io.Writer) error) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".partial-")
	if err != nil {
		return err
	}
	if err = errors.Join(write(f), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

func placeBytes(path string, data []byte) error {
	return place(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// placeChecked keeps what r has only if it is that file.
func placeChecked(dir joblog.Dir, want record.File, r io.Reader) error {
	return place(dir.Path(want.Name), func(w io.Writer) error {
		got, err := record.Measure(want.Name, io.TeeReader(io.LimitReader(r, want.Size+1), w))
		if err == nil && got != want {
			return mismatch(want.Name)
		}
		return err
	})
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
