package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/record"
)

const (
	// annotationsFile is found again from the log.
	annotationsFile = "annotations.json"
	// smallFile is the size up to which a file is read before its size is stated, as such a one may be being written anew.
	smallFile = 1 << 20
)

// list takes a folder that retention has just removed for an empty one.
func (m *moment) list(folder string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(filepath.Join(m.stateDir, folder))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	return entries, err
}

// writeRecords leaves out the attempts that began after the moment, whose numbers the restored host will use again.
func (m *moment) writeRecords(ctx context.Context, w *writer) error {
	jobs, err := m.list(recordsFolder)
	if err != nil {
		return err
	}
	for _, job := range jobs {
		had, known := m.jobs[job.Name()]
		attempts, err := m.list(path.Join(recordsFolder, job.Name()))
		if err != nil && known {
			return err
		}
		for _, folder := range attempts {
			number, err := strconv.Atoi(folder.Name())
			sealed := m.sealed[attempt{job.Name(), number}]
			if err != nil || !sealed && !had.has(number) {
				continue
			}
			if err := m.writeRecord(ctx, w, path.Join(recordsFolder, job.Name(), folder.Name()), sealed); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeRecord leaves out a seal that was made after the moment. The events go first: if they are whole, so is what is read after them.
func (m *moment) writeRecord(ctx context.Context, w *writer, folder string, sealed bool) error {
	if err := m.writeFile(ctx, w, path.Join(folder, string(record.EventsFile))); err != nil {
		return err
	}
	files, err := m.list(folder)
	if err != nil {
		return err
	}
	leftOut := []string{string(record.EventsFile), annotationsFile}
	if !sealed {
		leftOut = append(leftOut, string(record.SealFile))
	}
	for _, f := range files {
		if !slices.Contains(leftOut, f.Name()) && !strings.HasSuffix(f.Name(), ".partial") {
			if err := m.writeFile(ctx, w, path.Join(folder, f.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeFile writes as much as a file has when it is opened.
func (m *moment) writeFile(ctx context.Context, w *writer, name string) error {
	if err := context.Cause(ctx); err != nil || !recordFile().MatchString(name) {
		return err
	}
	f, err := os.OpenFile(filepath.Join(m.stateDir, name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, and so not of Firebreak's making; move it away", f.Name())
	}
	if info.Size() <= smallFile {
		data, err := io.ReadAll(io.LimitReader(f, info.Size()))
		if err != nil {
			return err
		}
		return w.addBytes(name, data)
	}
	return w.add(name, info.Size(), func(to io.Writer) error {
		_, err := io.CopyN(to, cancellable{ctx, f}, info.Size())
		return err
	})
}

type cancellable struct {
	ctx context.Context
	r   io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := context.Cause(c.ctx); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
