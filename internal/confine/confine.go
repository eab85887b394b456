// Package confine keeps a program to one folder, without root.
//
// The program has its caller's uid, so nothing but the kernel's Landlock stands between it and its caller's files.
// Go cannot run code between fork and exec. So the child is this same program, which restricts itself and then turns into the other.
package confine

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// childName is the child's argv[0]. What it may read follows, then "--" and the command.
const childName = "firebreak-confine"

// watch stays beside the program, to end the whole process group when the kernel says that the caller has died.
// The command is its arguments, never its text. A command in the background would lose its stdin.
const watch = `trap 'kill -KILL 0' TERM; exec 9<&0; "$@" <&9 9<&- & wait $!`

// It is here and not in main, so that every program that can call Run can be its child.
func init() {
	if dash := slices.Index(os.Args, "--"); dash > 0 && os.Args[0] == childName {
		fmt.Fprintln(os.Stderr, childName+":", become(os.Args[1:dash], os.Args[dash+1:]))
		os.Exit(126)
	}
}

// become returns only if it fails. It relies on init's running on one thread, since each restriction is the thread's own.
func become(readable, argv []string) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("give up new privileges: %w", err)
	}
	// A service may have been given the right to bind low ports.
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return fmt.Errorf("give up capabilities: %w", err)
	}
	if err := restrictFiles(".", readable); err != nil {
		return fmt.Errorf("restrict files with Landlock: %w", err)
	}
	if err := restrictCalls(); err != nil {
		return fmt.Errorf("restrict system calls with seccomp: %w", err)
	}
	return syscall.Exec("/bin/sh", slices.Concat([]string{"sh", "-c", watch, childName}, argv), os.Environ())
}

// Check says why this kernel cannot confine a program, or returns nil.
func Check() error {
	if _, err := landlockVersion(); err != nil {
		return fmt.Errorf("this kernel offers no Landlock (%w)", err)
	}
	return nil
}

// Run is cmd.Run for a program that may change only what is under cmd.Dir, and read only that and the readable paths.
// It and all that it starts are one process group, which ends with it, and with this process.
func Run(cmd *exec.Cmd, readable []string) error {
	if cmd.Err != nil {
		return cmd.Err
	}
	cmd.Args = slices.Concat([]string{childName}, readable, []string{"--", cmd.Path}, cmd.Args[1:])
	cmd.Path = "/proc/self/exe" // which stays this version during an upgrade
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pdeathsig = true, syscall.SIGTERM
	// The death signal follows the thread that forked.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}
	// Until the leader is reaped, the group's number cannot become another's.
	for errors.Is(unix.Waitid(unix.P_PID, cmd.Process.Pid, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL)
	return cmd.Wait()
}
