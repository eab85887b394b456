// Package smalldisk gives a test a real file system that it can fill.
package smalldisk

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const variable = "FIREBREAK_TEST_DISK"

// Mount runs the test again in a mount namespace of its own, and there returns the root of the file system.
// In the first process it returns "" once the second has ended, and the test must then return.
func Mount(t *testing.T, size units.Size) string {
	must.BeRoot(t)
	if dir := os.Getenv(variable); dir != "" {
		must.Do(t, unix.Mount("", dir, "tmpfs", 0, fmt.Sprintf("size=%d,mode=755", size)))
		return dir
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), variable+"="+t.TempDir()), &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	output, err := cmd.CombinedOutput()
	if t.Logf("%s", output); err != nil {
		t.Error(err)
	}
	return ""
}

// Fill grows the file at path until its file system has this much free. With 0 that is to the last byte.
func Fill(t *testing.T, path string, leave units.Size) {
	t.Helper()
	f := must.Get(os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer f.Close()
	for block := make([]byte, 4096); ; {
		var disk unix.Statfs_t
		if must.Do(t, unix.Statfs(path, &disk)); leave > 0 && units.Size(disk.Bavail)*units.Size(disk.Bsize) <= leave {
			return
		}
		if _, err := f.Write(block); errors.Is(err, unix.ENOSPC) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
	}
}
