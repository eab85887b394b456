package agent

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// lastWords is how long a terminal is still read after its shell has gone, if something else keeps it open.
const lastWords = 500 * time.Millisecond

// shell runs a shell for a person, on a terminal or on a pipe.
func (a *agent) shell(run guest.Run, inputs iter.Seq[guest.Input], stdout, stderr io.Writer) (int, error) {
	shell, err := a.findShell()
	if err != nil {
		return 0, err
	}
	run.Argv = []string{shell}
	// The step may have failed for want of just these.
	if info, err := os.Stat(dirOf(run)); err != nil || !info.IsDir() {
		run.Dir = ""
	}
	if _, err := findAccount(run.User); err != nil {
		run.User = ""
	}
	if run.Window != nil {
		return a.shellOnTerminal(run, inputs, stdout, stderr)
	}
	stdin, err := inputPipe(inputs)
	if err != nil {
		return 0, err
	}
	child, err := a.start(run, a.withOutput(stdin), syscall.SysProcAttr{})
	if _ = stdin.Close(); err != nil {
		return 0, err
	}
	defer a.forwardOutput(stdout, stderr)()
	return child.wait(), nil
}

// inputPipe returns a pipe that has the Data of inputs. Any user may reopen it.
func inputPipe(inputs iter.Seq[guest.Input]) (*os.File, error) {
	stdin, feed, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	go func() {
		defer feed.Close()
		for input := range inputs {
			if _, _ = feed.Write(input.Data); input.End {
				_ = feed.Close()
			}
		}
	}()
	return stdin, stdin.Chmod(0o666)
}

// shellOnTerminal sends the terminal's output on stdout, and that of what the steps left running on stderr.
func (a *agent) shellOnTerminal(run guest.Run, inputs iter.Seq[guest.Input], stdout, stderr io.Writer) (int, error) {
	streams, err := connectTerminal(*run.Window, inputs, stdout)
	if err != nil {
		return 0, err
	}
	defer streams.end()
	child, err := a.start(run, streams.files, syscall.SysProcAttr{Setctty: true})
	if streams.started(); err != nil {
		return 0, err
	}
	defer a.forwardOutput(stderr, stderr)()
	return child.wait(), nil
}

func typeInto(master *os.File, inputs iter.Seq[guest.Input]) {
	for input := range inputs {
		if _, _ = master.Write(input.Data); input.Window != nil {
			resize(master, *input.Window)
		}
	}
}

func openTerminal() (master, slave *os.File, err error) {
	fd, err := unix.Open("/dev/pts/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	master = os.NewFile(uintptr(fd), "terminal")
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err == nil {
		slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		return nil, nil, errors.Join(err, master.Close())
	}
	return master, slave, nil
}

func resize(master *os.File, w guest.Window) {
	if conn, err := master.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: w.Rows, Col: w.Columns})
		})
	}
}
