package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

type account struct {
	syscall.Credential
	name, home string
}

// findAccount takes a name from the image's /etc/passwd, or any numeric id.
func findAccount(name string) (account, error) {
	root := account{name: "root", home: "/root"}
	if name == "" {
		return root, nil
	}
	u, err := user.Lookup(name)
	if err != nil && name == root.name {
		return root, nil
	}
	if _, notNumeric := strconv.ParseUint(name, 10, 32); err != nil && notNumeric == nil {
		if u, err = user.LookupId(name); err != nil {
			u, err = &user.User{Uid: name, Gid: name, Username: name, HomeDir: "/tmp"}, nil
		}
	}
	if err != nil {
		return account{}, fmt.Errorf("the image has no user %q; create it in an earlier step, or give a numeric id", name)
	}
	id := func(s string) uint32 { n, _ := strconv.ParseUint(s, 10, 32); return uint32(n) }
	who := account{syscall.Credential{Uid: id(u.Uid), Gid: id(u.Gid)}, u.Username, u.HomeDir}
	groups, _ := u.GroupIds()
	for _, g := range groups {
		who.Groups = append(who.Groups, id(g))
	}
	return who, nil
}

// handWorkspaceTo lets a step's user write the checkout, and what earlier steps added to it.
func (a *agent) handWorkspaceTo(who account) error {
	previous := a.owner
	if a.owner = who.Uid; who.Uid == 0 || who.Uid == previous {
		return nil
	}
	return filepath.WalkDir(guest.Workspace, func(path string, _ fs.DirEntry, err error) error {
		if err = errors.Join(err, os.Lchown(path, int(who.Uid), int(who.Gid))); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}
