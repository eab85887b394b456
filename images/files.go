package images

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// A file with this prefix is locked by the process that needs it, and left over otherwise.
const busyPrefix = "busy-"

var errNoRoom = errors.New("the disk is too full for the image")

// locked runs fn under a lock on the folder. Whatever removes files holds it alone, and nothing holds it while it waits for a registry.
func (s Store) locked(how int, fn func() error) error {
	dir, err := os.Open(s.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(dir.Fd()), how)
	}
	if err != nil {
		return fmt.Errorf("lock %s: %w", s.Dir, err)
	}
	return fn()
}

// use loads a manifest for a VM, and marks its files so that they stay until the VM has opened them.
func (s Store) use(path string) (image Image, err error) {
	err = s.locked(unix.LOCK_SH, func() error {
		if image, err = s.load(path); err != nil {
			return err
		}
		for _, b := range image.blobs() {
			err = errors.Join(err, markUsed(s.Path(b)))
		}
		return err
	})
	return image, err
}

// markUsed keeps the time of a file's last use as its time of change. In a store that is read-only, nothing is removed either.
func markUsed(path string) error {
	if err := os.Chtimes(path, time.Time{}, time.Now()); errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// files lists one of the store's folders.
func (s Store) files(folder string) (paths []string, err error) {
	entries, err := os.ReadDir(filepath.Join(s.Dir, folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		paths = append(paths, filepath.Join(s.Dir, folder, e.Name()))
	}
	return paths, err
}

// withNewFile gives fn an empty file, which is removed unless fn publishes it.
func (s Store) withNewFile(fn func(*os.File) error) error {
	if err := os.MkdirAll(s.Dir, 0o755); err != nil {
		return err
	}
	for {
		f, err := filelock.Try(filepath.Join(s.Dir, busyPrefix+rand.Text()))
		if errors.Is(err, filelock.ErrHeld) { // tidy took it for a leftover, in the moment before it was locked
			continue
		} else if err != nil {
			return err
		}
		err = fn(f)
		_, _ = os.Remove(f.Name()), f.Close()
		return err
	}
}

func (s Store) writeFile(path string, content []byte) error {
	return s.withNewFile(func(f *os.File) error {
		if _, err := f.Write(content); err != nil {
			return err
		}
		return publish(f.Name(), path)
	})
}

// setName points the image's name at it.
func (s Store) setName(image Image) error {
	return s.locked(unix.LOCK_SH, func() error { return s.writeManifests(image) })
}

func (s Store) writeManifests(image Image) error {
	write := func(path string, image Image) error {
		manifest, err := json.MarshalIndent(image, "", "  ")
		if err != nil {
			return err
		}
		return s.writeFile(path, append(manifest, '\n'))
	}
	// An older Firebreak kept nothing under roots.
	if before, err := s.Get(image.Name); err == nil && before.Format == manifestFormat {
		if err := write(s.rootPath(before.Root.Digest), before); err != nil {
			return err
		}
	}
	if err := write(s.rootPath(image.Root.Digest), image); err != nil {
		return err
	}
	return write(s.manifestPath(image.Name), image)
}

// add moves a finished file into the store. It counts as just used, so it stays until a name is set.
func (s Store) add(path string) (Blob, error) {
	b, err := digestOf(path)
	if err == nil {
		err = errors.Join(syncPath(path), markUsed(path)) // before the lock, as it can take long
	}
	if err != nil {
		return Blob{}, err
	}
	return b, s.locked(unix.LOCK_SH, func() error {
		// VMs may be opening the file that is there. A damaged one is replaced.
		if stored, err := digestOf(s.Path(b)); err == nil && stored == b {
			return errors.Join(os.Remove(path), markUsed(s.Path(b)))
		}
		return publish(path, s.Path(b))
	})
}

// addAll adds each file, and notes its blob.
func (s Store) addAll(files map[string]*Blob) (err error) {
	for path, blob := range files {
		if *blob, err = s.add(path); err != nil {
			return err
		}
	}
	return nil
}

// publish gives a file its final name, durably, and only after its contents are.
// It is readable by all, since each VMM has a uid of its own.
func publish(from, to string) error {
	if err := errors.Join(os.Chmod(from, 0o444), syncPath(from), os.MkdirAll(filepath.Dir(to), 0o755)); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncPath(filepath.Dir(to))
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// newSpool returns a file with no name on the store's disk. It leaves no trace, even after a kill, and the store need not exist.
func (s Store) newSpool() (*sparing, error) {
	dir := s.Dir
	for _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir); _, err = os.Stat(dir) {
		dir = filepath.Dir(dir)
	}
	f, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if errors.Is(err, unix.EOPNOTSUPP) {
		if f, err = os.CreateTemp(dir, "spool-"); err == nil {
			_ = os.Remove(f.Name())
		}
	}
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; run this with sudo", err)
	}
	return &sparing{file: f, keepFree: s.KeepFree}, err
}

// sparing is a file that never takes the last of its disk's space. It does not embed
// its file, since io.Copy would then go round Write.
type sparing struct {
	file     *os.File
	keepFree int64
}

func (f *sparing) Read(p []byte) (int, error)             { return f.file.Read(p) }
func (f *sparing) ReadAt(p []byte, at int64) (int, error) { return f.file.ReadAt(p, at) }
func (f *sparing) Seek(to int64, from int) (int64, error) { return f.file.Seek(to, from) }
func (f *sparing) Close() error                           { return f.file.Close() }

func (f *sparing) Write(p []byte) (int, error) {
	if err := f.expect(int64(len(p))); err != nil {
		return 0, err
	}
	return f.file.Write(p)
}

// expect fails unless there is room for size more bytes.
func (f *sparing) expect(size int64) error {
	var disk unix.Statfs_t
	err := unix.Fstatfs(int(f.file.Fd()), &disk)
	if free := int64(disk.Bavail) * disk.Bsize; err == nil && free-size < f.keepFree {
		err = fmt.Errorf("%w: %s is free, and limits.free_disk keeps %s of that; free some, as `firebreak image prune` does",
			errNoRoom, units.Size(free), units.Size(f.keepFree))
	}
	if err != nil {
		return &fs.PathError{Op: "write to", Path: "image_dir", Err: err}
	}
	return nil
}

// expectRoom is expect for what other programs will write in a folder.
func (s Store) expectRoom(folder string, size units.Size) error {
	dir, err := os.Open(folder)
	if err != nil {
		return err
	}
	defer dir.Close()
	return (&sparing{dir, s.KeepFree}).expect(int64(size))
}
