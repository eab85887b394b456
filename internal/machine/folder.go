package machine

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// newFolder returns an id that idPattern matches, and the folder that goes with it. It makes nothing.
func (h *Host) newFolder() (id, dir string) {
	id = strings.ToLower(rand.Text()[:16])
	return id, filepath.Join(h.vmsDir(), id)
}

// TempDir makes a folder that is recorded as a VM's is, so that a sweep removes it if this process dies first.
func (h *Host) TempDir() (dir string, remove func() error, err error) {
	id, dir := h.newFolder()
	in, err := claimIntent(h.Config.VM.FirstUID, id, dir)
	if err != nil {
		return "", nil, err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", nil, errors.Join(err, in.release())
	}
	return dir, in.release, nil
}

// ScratchPath returns where the disk of a running VM is.
func (h *Host) ScratchPath(id string) string { return filepath.Join(h.vmsDir(), id, "scratch") }
