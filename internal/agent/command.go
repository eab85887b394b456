package agent

import (
	"fmt"
	"io"
	"iter"
	"os"
	"syscall"
	"time"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// interrupt must not wait for the command that it is to stop.
func (a *agent) interrupt(number int) {
	a.interrupted.Store(int64(number))
	select {
	case a.interrupts <- struct{}{}:
	default:
	}
}

// command runs one of a sandbox's. What it leaves running goes on, and the output of that is dropped.
func (a *agent) command(c guest.Command, inputs iter.Seq[guest.Input], stdout, stderr io.Writer) (int, error) {
	if info, err := os.Stat(dirOf(c.Run)); err != nil || !info.IsDir() {
		return 0, fmt.Errorf("there is no folder %s", dirOf(c.Run))
	}
	if len(c.Argv) == 0 {
		shell, err := a.findShell()
		if err != nil {
			return exitNotFound, err
		}
		c.Argv = []string{shell, "-c", c.Script}
	}
	streams, err := connectStreams(c.Window, inputs, stdout, stderr)
	if err != nil {
		return 0, err
	}
	defer streams.end()
	sys, group := syscall.SysProcAttr{Setctty: c.Window != nil}, fmt.Sprint("/sys/fs/cgroup/command-", c.Number)
	defer syscall.Rmdir(group) //nolint:errcheck // it stays for as long as something runs in it
	defer startIn(group, &sys)()
	child, err := a.start(c.Run, streams.files, sys)
	if streams.started(); err != nil {
		_, _ = fmt.Fprintln(stderr, "firebreak:", err)
		return exitCodeOf(err), nil
	}
	for a.interrupted.Load() != int64(c.Number) {
		select {
		case <-child.exited:
			return child.code, nil
		case <-a.interrupts:
		}
	}
	child.terminate(group)
	return child.wait(), nil
}

// streams are a command's three. started closes the command's ends, and end passes on the last output.
type streams struct {
	files        []uintptr
	started, end func()
}

func connectStreams(terminal *guest.Window, inputs iter.Seq[guest.Input], stdout, stderr io.Writer) (streams, error) {
	if terminal != nil {
		return connectTerminal(*terminal, inputs, stdout)
	}
	stdin, err := inputPipe(inputs)
	if err != nil {
		return streams{}, err
	}
	s := streams{files: []uintptr{stdin.Fd()}}
	var stops []func()
	s.started = func() {
		_ = stdin.Close()
		for _, fd := range s.files[1:] {
			_ = syscall.Close(int(fd))
		}
	}
	s.end = func() {
		for _, stop := range stops {
			stop()
		}
	}
	for _, w := range []io.Writer{stdout, stderr} {
		pipe, err := newOutputPipe()
		if err != nil {
			s.started()
			s.end()
			return streams{}, err
		}
		stop := pipe.forward(w)
		s.files, stops = append(s.files, uintptr(pipe.writeFD)), append(stops, func() {
			stop()
			go pipe.discard()
		})
	}
	return s, nil
}

func connectTerminal(window guest.Window, inputs iter.Seq[guest.Input], stdout io.Writer) (streams, error) {
	master, slave, err := openTerminal()
	if err != nil {
		return streams{}, fmt.Errorf("open a terminal: %w", err)
	}
	resize(master, window)
	go typeInto(master, inputs)
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(stdout, master)
	}()
	return streams{files: []uintptr{slave.Fd(), slave.Fd(), slave.Fd()}, started: func() { _ = slave.Close() }, end: func() {
		_ = master.SetReadDeadline(time.Now().Add(lastWords))
		<-copied
		// The time may have gone on waiting for the host, and not for more output.
		_ = master.SetReadDeadline(time.Now().Add(lastWords / 10))
		rest, _ := io.ReadAll(io.LimitReader(master, 256<<10))
		_, _ = stdout.Write(rest)
		_ = master.Close()
	}}, nil
}
