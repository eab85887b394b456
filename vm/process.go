package vm

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/osthread"
)

// A shell holds the VMM back until it has been moved into its cgroup, which on
// v1 cannot be done at birth. The command is its arguments, never its text.
//
// The kernel kills that shell when the owner dies, and with it, as PID 1, its
// whole namespace. The jailer would lose this on changing uid, so the shell
// stays as its parent. QEMU starts under its final uid, and takes the shell's place.
const (
	gateAndStay = `read -r go || exit; "$@" </dev/null; exit`
	gateAndExec = `read -r go || exit; exec "$@" </dev/null`
)

// launch is how to start a VMM.
type launch struct {
	gate  string
	argv  []string
	files []*os.File
	attr  syscall.SysProcAttr
	// mount, if set, prepares the VMM's private mount namespace.
	mount func() error
}

func (v *VM) launch(l launch) error {
	cmd := exec.Command("/bin/sh", append([]string{"-c", l.gate, "firebreak-" + v.spec.ID}, l.argv...)...) //nolint:noctx // Destroy ends it
	cmd.Env, cmd.Dir, cmd.ExtraFiles = []string{}, "/", l.files
	cmd.Stdout, cmd.Stderr = v.console, v.console
	cmd.SysProcAttr = &l.attr
	cmd.SysProcAttr.Setsid = true
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC
	gate, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	defer gate.Close()

	started := make(chan struct{})
	go func() {
		defer close(v.exited)
		// The death signal follows the thread that forked, so that thread also waits.
		v.status = osthread.InNew(osthread.Mount, func() error {
			if l.mount != nil {
				if err := l.mount(); err != nil {
					return err
				}
			}
			if err := cmd.Start(); err != nil {
				return err
			}
			close(started)
			return cmd.Wait()
		})
	}()
	select {
	case <-v.exited:
		return errors.Join(errors.New("it did not start"), v.status)
	case <-started:
	}
	v.process = cmd.Process
	if err := v.group.Add(cmd.Process.Pid); err != nil {
		return fmt.Errorf("move it into its cgroup: %w", err)
	}
	_, err = gate.Write([]byte("go\n"))
	return err
}

// fdPath names an open file. Such a name is short enough for a socket address, wherever the file is.
func fdPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }

// openSocket pins the socket at path. A jail belongs to its VMM, which could put
// a link there to point the host at another socket.
func openSocket(path string) (*os.File, error) {
	f, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || info.Mode().Type() != os.ModeSocket {
		return nil, errors.Join(fmt.Errorf("%s is not a socket", path), f.Close())
	}
	return f, nil
}

func dialSocket(path string) (net.Conn, error) {
	f, err := openSocket(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: fdPath(f)})
	if err != nil {
		return nil, err
	}
	return conn, nil
}
