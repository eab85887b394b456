package agent

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// outputPipe carries stdout or stderr for the whole job. A server that one step
// leaves running can thus go on writing, and shows under the step that is current.
type outputPipe struct {
	read    *os.File
	readFD  int
	writeFD int
}

func newOutputPipe() (*outputPipe, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	// Any user may reopen the pipe, as "echo >/dev/stderr" does.
	err := errors.Join(unix.SetNonblock(fds[0], true), unix.Fchmod(fds[1], 0o666))
	return &outputPipe{os.NewFile(uintptr(fds[0]), "output"), fds[0], fds[1]}, err
}

// forward copies to w until stop is called, which also passes on what has been written by then.
func (p *outputPipe) forward(w io.Writer) (stop func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		buf := make([]byte, 64<<10)
		for {
			n, err := p.read.Read(buf)
			if err != nil {
				return
			}
			_, _ = w.Write(buf[:n]) // with the host gone, the job must still not block
		}
	}()
	return func() {
		_ = p.read.SetReadDeadline(time.Now())
		<-done
		_ = p.read.SetReadDeadline(time.Time{})
		if left, err := unix.IoctlGetInt(p.readFD, unix.TIOCINQ); err == nil {
			_, _ = io.CopyN(w, p.read, int64(left))
		}
	}
}

// discard reads until the last writer has gone, so that none blocks or gets SIGPIPE.
func (p *outputPipe) discard() {
	_, _ = io.Copy(io.Discard, p.read)
	_ = p.read.Close()
}
