package agent

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// As in a shell: the command could not be started, or was not found.
	exitCannotRun = 126
	exitNotFound  = 127
)

func (a *agent) run(run guest.Run, stdout, stderr io.Writer) (exitCode int, err error) {
	argv := run.Argv
	if len(argv) == 0 {
		if argv, err = a.shellCommand(run.Script); err != nil {
			return 0, err
		}
	}
	// From here on a failure is the job's: it names a user or a program that the image lacks.
	exitCode, err = a.execute(command{argv: argv, env: run.Env, user: run.User}, stdout, stderr)
	if err == nil {
		return exitCode, nil
	}
	_, _ = fmt.Fprintln(stderr, "firebreak:", err)
	if errors.Is(err, fs.ErrNotExist) {
		return exitNotFound, nil
	}
	return exitCannotRun, nil
}

func (a *agent) shellCommand(script string) ([]string, error) {
	a.steps++
	path := fmt.Sprintf("/run/step-%d.sh", a.steps)
	if err := os.WriteFile(path, []byte(script), 0o644); err != nil {
		return nil, err
	}
	if bash, err := lookPath("bash", defaultPath); err == nil {
		return []string{bash, "-eo", "pipefail", path}, nil
	}
	return []string{"/bin/sh", "-e", path}, nil
}

type command struct {
	argv  []string
	env   map[string]string
	user  string
	stdin *os.File // nil for none
}

// execute runs c in the workspace and waits for it, but not for what it leaves running.
func (a *agent) execute(c command, stdout, stderr io.Writer) (int, error) {
	who, err := findAccount(c.user)
	if err != nil {
		return 0, err
	}
	if err := a.handWorkspaceTo(who); err != nil {
		return 0, err
	}
	env := map[string]string{"PATH": defaultPath, "HOME": who.home, "USER": who.name, "LANG": "C.UTF-8"}
	maps.Copy(env, c.env)
	path, err := lookPath(c.argv[0], env["PATH"])
	if err != nil {
		return 0, err
	}
	if c.stdin == nil {
		if c.stdin, err = os.Open(os.DevNull); err != nil {
			return 0, err
		}
	}
	attr := &syscall.ProcAttr{
		Dir:   guest.Workspace,
		Files: []uintptr{c.stdin.Fd(), uintptr(a.output[0].writeFD), uintptr(a.output[1].writeFD)},
		Sys:   &syscall.SysProcAttr{Setsid: true, Credential: &who.Credential},
	}
	for name, value := range env {
		attr.Env = append(attr.Env, name+"="+value)
	}
	exited, err := a.children.start(path, c.argv, attr)
	_ = c.stdin.Close()
	if err != nil {
		return 0, fmt.Errorf("%s: %w", c.argv[0], err)
	}
	defer a.output[0].forward(stdout)()
	defer a.output[1].forward(stderr)()
	return <-exited, nil
}

func lookPath(name, path string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, dir := range filepath.SplitList(path) {
		file := filepath.Join(dir, name)
		if info, err := os.Stat(file); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
			return file, nil
		}
	}
	return "", fmt.Errorf("%s: command not found in the image: %w", name, fs.ErrNotExist)
}

type account struct {
	syscall.Credential
	name, home string
}

// findAccount takes a name from the image's /etc/passwd, or any numeric id.
func findAccount(name string) (account, error) {
	if name == "" {
		return account{name: "root", home: "/root"}, nil
	}
	u, err := user.Lookup(name)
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
