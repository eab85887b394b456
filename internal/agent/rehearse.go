package agent

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// rehearse does what the start of a job does, and undoes it. It runs only programs of the default
// image: the host may be about to take a snapshot, which must be of a guest that has run nothing of a stranger's.
func (a *agent) rehearse(o guest.Objects, pack io.Reader) error {
	a.prepareWatch()
	err := a.checkOut(o, pack)
	if err == nil && a.disks.tools == "" {
		_, err = a.step(guest.Request{Run: &guest.Run{Script: "echo rehearsal"}}, nil, io.Discard, io.Discard)
	} else {
		a.readShell()
	}
	a.steps = 0
	for _, folder := range []string{guest.Workspace, scriptDir} {
		entries, readErr := os.ReadDir(folder)
		err = errors.Join(err, readErr)
		for _, entry := range entries {
			err = errors.Join(err, os.RemoveAll(filepath.Join(folder, entry.Name())))
		}
	}
	runtime.GC() // so that a job's start reuses these pages, and needs no collection
	return err
}

// readShell brings another image's shell into memory, with the libraries that shells have, and does not run it.
func (a *agent) readShell() {
	shell, err := a.findShell()
	if err != nil {
		return
	}
	var job system
	libraries := job.find([]string{"/lib", "/lib64", "/lib/*-linux-gnu"}, "libc.so.*", "libtinfo.so.?")
	for _, path := range append(libraries, shell, loaderOf(shell), "/etc/ld.so.cache") {
		job.read(path)
	}
}
