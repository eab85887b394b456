package rootfs

import (
	"errors"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestScratchIsCleanReservedAndPrivate(t *testing.T) {
	must.BeRoot(t)
	s := Scratch{Path: t.TempDir() + "/scratch", Size: 64 << 20, Owner: 1_900_000_001}
	must.Do(t, s.Create(t.Context()))
	must.Contain(t, string(must.Get(exec.CommandContext(t.Context(), "e2fsck", "-fn", s.Path).Output())), ScratchLabel+": 11/")
	var file unix.Stat_t
	var fs unix.Statfs_t
	must.Do(t, errors.Join(unix.Stat(s.Path, &file), unix.Statfs(s.Path, &fs)))
	must.Equal(t, "owner", int(file.Uid), s.Owner)
	must.Equal(t, "mode", file.Mode&0o777, 0o600)
	must.Equal(t, "reserved", file.Blocks*512 >= s.Size, fs.Type != unix.TMPFS_MAGIC)
	must.Fail(t, s.Create(t.Context()), "exists")
}

func TestScratchLeavesTheFloorFree(t *testing.T) {
	dir := t.TempDir()
	err := Scratch{Path: dir + "/scratch", Size: 64 << 20, KeepFree: must.Get(Free(dir)) + 1<<40}.Create(t.Context())
	must.Equal(t, "ErrNoRoom", errors.Is(err, ErrNoRoom), true)
	must.Fail(t, err, "the job's disk takes 64MiB")
	must.Equal(t, "files left", len(must.Get(os.ReadDir(dir))), 0)
}
