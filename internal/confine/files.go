package confine

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rights are Landlock's, over files.
type rights uint64

const (
	readFile  rights = unix.LANDLOCK_ACCESS_FS_READ_FILE
	writeFile rights = unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
	execute   rights = unix.LANDLOCK_ACCESS_FS_EXECUTE
	list      rights = unix.LANDLOCK_ACCESS_FS_READ_DIR
	// arrange leaves out links, sockets and pipes, which could mislead or stall whoever reads the folder next.
	arrange rights = unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_REMOVE_DIR |
		unix.LANDLOCK_ACCESS_FS_REMOVE_FILE | unix.LANDLOCK_ACCESS_FS_REFER
)

func landlockVersion() (int, error) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0, errno
	}
	return int(version), nil
}

// knownTo returns the rights that a version of Landlock can withhold. Each of the first three added the next bit.
func knownTo(version int) rights {
	return unix.LANDLOCK_ACCESS_FS_REFER<<(min(version, 3)-1) - 1
}

// restrictFiles skips a readable path that cannot be opened, since the list is for all kinds of system.
func restrictFiles(writable string, readable []string) error {
	version, err := landlockVersion()
	if err != nil {
		return err
	}
	known := knownTo(version)
	attr := unix.LandlockRulesetAttr{Handled_access_fs: uint64(known)}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(ruleset))
	err = errors.Join(grant(ruleset, writable, known&(readFile|writeFile|list|arrange)), grant(ruleset, os.DevNull, known&(readFile|writeFile)))
	if err != nil {
		return err
	}
	for _, path := range readable {
		_ = grant(ruleset, path, readFile|execute|list)
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func grant(ruleset uintptr, path string, r rights) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		r &= readFile | writeFile | execute
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: uint64(r), Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return fmt.Errorf("%s: %w", path, errno)
	}
	return nil
}
