package agent

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// engineDirs are where, in /var/lib, container engines keep their layers. Those are overlays, which cannot be written on another.
var engineDirs = []string{"docker", "containerd"}

// mountEngineDirs puts them on the scratch disk directly, for a job that installs an engine too.
// What the image has in their place stays, and no link is followed.
func mountEngineDirs(root string) error {
	for _, dir := range []string{"/var", "/var/lib"} {
		if info, err := os.Lstat(root + dir); err != nil || !info.IsDir() {
			return nil //nolint:nilerr // such an image keeps no layers there
		}
	}
	for _, name := range engineDirs {
		m := mount{"/scratch/" + name, "var/lib/" + name, "", unix.MS_BIND, ""}
		if !vacant(root + "/" + m.target) {
			continue
		}
		if err := errors.Join(os.Mkdir(m.source, 0o711), mountAll(root, []mount{m})); err != nil {
			return err
		}
	}
	return nil
}

// vacant reports whether there is nothing at path, or an empty folder.
func vacant(path string) bool {
	info, err := os.Lstat(path)
	if err != nil || !info.IsDir() {
		return errors.Is(err, fs.ErrNotExist)
	}
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0
}
