package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

type account struct {
	syscall.Credential
	name, home string
}

// findAccount takes a name from the image's /etc/passwd, or any numeric id.
func findAccount(name string) (account, error) { return accountIn("/etc", name) }

// accountIn reads the files itself. Package os/user would ask the C library in a build with cgo.
func accountIn(etc, name string) (account, error) {
	root := account{name: "root", home: "/root"}
	if name == "" {
		return root, nil
	}
	var users []account
	for _, fields := range rows(etc+"/passwd", 6) {
		uid, isUID := parseID(fields[2])
		if gid, isGID := parseID(fields[3]); isUID && isGID {
			users = append(users, account{syscall.Credential{Uid: uid, Gid: gid}, fields[0], fields[5]})
		}
	}
	id, numeric := parseID(name)
	at := slices.IndexFunc(users, func(u account) bool { return u.name == name })
	if at < 0 && numeric {
		users = append(users, account{syscall.Credential{Uid: id, Gid: id}, name, "/tmp"})
		at = slices.IndexFunc(users, func(u account) bool { return u.Uid == id })
	}
	if at < 0 && name == root.name {
		return root, nil
	} else if at < 0 {
		return account{}, fmt.Errorf("the image has no user %q; create it in an earlier step, or give a numeric id", name)
	}
	who := users[at]
	who.Groups = []uint32{who.Gid}
	for _, fields := range rows(etc+"/group", 4) {
		if gid, ok := parseID(fields[2]); ok && gid != who.Gid && slices.Contains(strings.Split(fields[3], ","), who.name) {
			who.Groups = append(who.Groups, gid)
		}
	}
	return who, nil
}

// findGroup takes a name from the image's /etc/group.
func findGroup(name string) (gid uint32, found bool) {
	for _, fields := range rows("/etc/group", 4) {
		if fields[0] == name {
			return parseID(fields[2])
		}
	}
	return 0, false
}

// rows returns the entries of a file like /etc/passwd that have enough fields. Comments and NIS's markers are none.
func rows(path string, least int) (found [][]string) {
	content, _ := os.ReadFile(path)
	for line := range strings.Lines(string(content)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) >= least && fields[0] != "" && !strings.ContainsAny(fields[0][:1], "#+-") {
			found = append(found, fields)
		}
	}
	return found
}

func parseID(s string) (uint32, bool) {
	n, err := strconv.ParseUint(s, 10, 32)
	return uint32(n), err == nil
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
