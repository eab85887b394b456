package agent

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// file reads or writes one, and follows no link out of the workspace.
func (a *agent) file(workspace string, f guest.File, content io.Reader, stdout io.Writer) error {
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	if f.Write {
		err = a.writeFile(root, f, content)
	} else {
		err = readFile(root, f, stdout)
	}
	if failed := new(fs.PathError); errors.As(err, &failed) {
		if !errors.As(err, new(syscall.Errno)) { // os.Root exports no error for this
			return fmt.Errorf("%s leads out of the workspace, or through an absolute link", f.Path)
		}
		return fmt.Errorf("%s: %w", f.Path, failed.Err)
	}
	return err
}

// openRegular does not wait for the other end of a pipe.
func openRegular(root *os.Root, name string, flags int) (*os.File, fs.FileInfo, error) {
	f, err := root.OpenFile(name, flags|syscall.O_NONBLOCK, 0o644)
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", name)
	}
	if err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	return f, info, nil
}

func readFile(root *os.Root, want guest.File, to io.Writer) error {
	f, info, err := openRegular(root, want.Path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	if info.Size() > want.Size {
		return fmt.Errorf("%s is over %s (sandbox.transfer)", want.Path, units.Size(want.Size))
	}
	_, err = io.Copy(to, io.LimitReader(f, want.Size+1))
	return err
}

// writeFile writes in place, and so keeps the file's mode and links. It first makes sure of the room, so that a full disk leaves the file as it was.
func (a *agent) writeFile(root *os.Root, want guest.File, content io.Reader) error {
	if err := a.makeFolders(root, filepath.Dir(want.Path)); err != nil {
		return err
	}
	f, _, err := openRegular(root, want.Path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, want.Size); errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("%s: %w", want.Path, err)
	}
	if _, err := io.CopyN(f, content, want.Size); err != nil {
		return err
	}
	if a.owner != 0 {
		_ = f.Chown(int(a.owner), -1)
	}
	return f.Truncate(want.Size)
}

// makeFolders gives new ones to the user whose the workspace is.
func (a *agent) makeFolders(root *os.Root, dir string) error {
	if _, err := root.Stat(dir); dir == "." || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := a.makeFolders(root, filepath.Dir(dir)); err != nil {
		return err
	}
	if err := root.Mkdir(dir, 0o755); err != nil || a.owner == 0 {
		return err
	}
	return root.Chown(dir, int(a.owner), -1)
}

// mountCopy unpacks a folder of the host's, and makes it read-only. That stops mistakes: root can undo it, and then changes only the copy.
func mountCopy(name string, archive io.Reader) error {
	dir := filepath.Join(guest.MountDir, name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unpack(dir, archive); err != nil {
		return err
	}
	return errors.Join(unix.Mount(dir, dir, "", unix.MS_BIND, ""), unix.Mount("", dir, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
}
