package agent

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// mountProgram makes a writable view of the program's drive, if there is one. place puts that at guest.ProgramDir,
// and is for when the image has become the root, since only then do its links lead where they should.
func mountProgram(device string) (place func() error, err error) {
	if device == "" {
		return func() error { return nil }, nil
	}
	const lower, view = "/program-drive", "/program"
	if err := mountAll("/", []mount{{device, lower, "ext4", unix.MS_RDONLY, ""}}); err != nil {
		return nil, err
	}
	// The top of an overlay has the owner of its upper folder, and not of the drive.
	var top unix.Stat_t
	if err := errors.Join(unix.Stat(lower, &top), overlay("program", lower, nil)); err != nil {
		return nil, err
	}
	if err := os.Chown(view, int(top.Uid), int(top.Gid)); err != nil {
		return nil, err
	}
	_ = os.Remove(view + "/lost+found") // which the program could not read
	tree, err := unix.OpenTree(unix.AT_FDCWD, view, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("open_tree", err)
	}
	return func() error {
		defer unix.Close(tree)
		err := os.MkdirAll(guest.ProgramDir, 0o755)
		if err == nil {
			err = unix.MoveMount(tree, "", unix.AT_FDCWD, guest.ProgramDir, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
		}
		if err != nil {
			return blame(guest.BlameImage, "the image has no place for %s: %w; mend that path in it, or choose another", guest.ProgramDir, err)
		}
		return nil
	}, nil
}
