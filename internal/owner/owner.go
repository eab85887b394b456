// Package owner lets root use a state_dir that is another user's, as that user.
//
// Control runs without root and faces the internet. What root made in its folder it could not open,
// and a link that it put there would lead root anywhere. With its ids, neither can happen.
package owner

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/config"
)

// User is who a state_dir belongs to.
type User struct{ UID, GID int }

// String returns the user's name, or else the uid.
func (u User) String() string {
	if known, err := user.LookupId(strconv.Itoa(u.UID)); err == nil {
		return known.Username
	}
	return strconv.Itoa(u.UID)
}

// noGroup stands in for root's group, which the folder may have been left with.
const noGroup = 65534

// Of returns the user that this process has to act as. There is none unless it is root, and the state is another's.
func Of(c *config.Config) (User, bool) {
	var dir unix.Stat_t
	if os.Getuid() != 0 || unix.Stat(c.StateDir, &dir) != nil || dir.Uid == 0 {
		return User{}, false
	}
	// A daemon that does everything as root may have been given a folder in someone's home.
	if uid, found := daemonUser(c); found && uid == 0 && c.WorkerDir() == c.StateDir {
		return User{}, false
	}
	if dir.Gid == 0 {
		dir.Gid = noGroup
	}
	return User{int(dir.Uid), int(dir.Gid)}, true
}

// daemonUser tells by its files who the daemon has run as, if it has.
func daemonUser(c *config.Config) (uid uint32, found bool) {
	for _, name := range []string{"firebreak.db", "daemon.lock"} {
		if file := (unix.Stat_t{}); unix.Lstat(filepath.Join(c.StateDir, name), &file) == nil {
			return file.Uid, true
		}
	}
	return 0, false
}

// CheckControl refuses to let root be control where another user is.
func CheckControl(c *config.Config) error {
	u, other := Of(c)
	if _, used := daemonUser(c); !other || !used && c.WorkerDir() == c.StateDir {
		return nil
	}
	return fmt.Errorf("%s belongs to the user %s, who could not open what root wrote there; run `serve --role control` as that user, as firebreak-control.service does, or to go on as one process give that folder and all in it back to root", c.StateDir, u)
}

// acting is the process's state, since its ids are shared by all goroutines.
var acting struct {
	sync.Mutex
	depth  int
	gid    int
	groups []int
}

// Become gives the whole process the owner's effective ids, if there is one, until undo is called.
func Become(c *config.Config) (undo func() error, err error) {
	acting.Lock()
	defer acting.Unlock()
	if acting.depth == 0 {
		u, other := Of(c)
		if !other {
			return func() error { return nil }, nil
		}
		acting.gid = os.Getegid()
		if acting.groups, err = os.Getgroups(); err != nil {
			return nil, err
		}
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setegid(u.GID), syscall.Seteuid(u.UID)); err != nil {
			return nil, errors.Join(fmt.Errorf("act as the user %s, who owns %s: %w", u, c.StateDir, err), beRoot())
		}
	}
	acting.depth++
	return func() error {
		acting.Lock()
		defer acting.Unlock()
		if acting.depth--; acting.depth > 0 {
			return nil
		}
		return beRoot()
	}, nil
}

func beRoot() error {
	return errors.Join(syscall.Seteuid(0), syscall.Setegid(acting.gid), syscall.Setgroups(acting.groups))
}

// Do runs fn as the owner. It is for a command that otherwise needs root, at a moment when nothing else in it does.
func Do(c *config.Config, fn func() error) error {
	undo, err := Become(c)
	if err != nil {
		return err
	}
	err = fn()
	if undoErr := undo(); undoErr != nil {
		return errors.Join(err, undoErr)
	}
	return err // as it is, since autocert compares it
}

// AsCaller lets fn use the files that the command line names, with the rights of whoever typed it.
// Only fn's own goroutine has those, and it must open nothing in state_dir, nor call into this package.
func AsCaller(fn func() error) error {
	if os.Getuid() != 0 || os.Geteuid() == 0 {
		return fn()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// These two change one thread, and report no failure. After one, fn would only have fewer rights.
	_, _ = unix.Setfsuid(0), unix.Setfsgid(os.Getgid())
	defer func() { _, _ = unix.Setfsgid(os.Getegid()), unix.Setfsuid(os.Geteuid()) }()
	return fn()
}
