package cli

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	// leaveKey is Ctrl-]. Ctrl-C goes to the guest, which need not ever let go.
	leaveKey = 0x1d
	// typedAhead is how many reads of the keyboard can wait for a guest, while leaveKey is still looked for.
	typedAhead = 256
)

// shell gives the person at stdin a shell in a failed job's VM.
func (s *runScreen) shell(ctx context.Context, m *machine.Machine, run guest.Run, outcome event.Outcome) {
	if s.stuck {
		return
	}
	s.hadShell = true
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	defer context.AfterFunc(ctx, m.Kill)()
	var err error
	if term.IsTerminal(int(os.Stdin.Fd())) {
		say("%s\nThis is a shell in the job's VM, where the job can see all that you type. Leave with exit, or Ctrl-].", outcome.Message)
		interruptible := func(w io.Writer) io.Writer { return screenStream{s, w} }
		err = onTerminal(ctx, leave, interruptible, func(window *guest.Window, inputs <-chan guest.Input, stdout, stderr io.Writer) error {
			// The terminal is whatever the filter lets through, not what it may be on the host.
			run.Window, run.Env["TERM"] = window, "xterm-256color"
			_, err := m.Steer(ctx, guest.Request{Run: &run}, inputs, stdout, stderr)
			return err
		})
	} else {
		say("%s\nA shell in the job's VM now reads commands from stdin.", outcome.Message)
		inputs := make(chan guest.Input)
		go readInput(ctx, func(input guest.Input) { pass(ctx, inputs, input) })
		_, err = m.Steer(ctx, guest.Request{Run: &run}, inputs, screenStream{s, s.stdout}, screenStream{s, s.stderr})
	}
	switch {
	case s.stuck:
	case err != nil && ctx.Err() == nil:
		say("the shell failed: %v", err)
	default:
		say("the shell has ended; you are back on the host")
	}
}

// onTerminal lends the terminal at stdin to a program in a VM, which can draw on it and do no more. wrap may come between that and the screen.
func onTerminal(
	ctx context.Context, leave func(), wrap func(io.Writer) io.Writer, run func(_ *guest.Window, _ <-chan guest.Input, stdout, stderr io.Writer) error,
) (err error) {
	keyboard := int(os.Stdin.Fd())
	before, err := term.MakeRaw(keyboard)
	if err != nil {
		return err
	}
	// What was typed while the job ran is not for the guest, and what was typed for the guest is not for the host's shell.
	discardTyped := func() { _ = unix.IoctlSetInt(keyboard, unix.TCFLSH, unix.TCIFLUSH) }
	discardTyped()
	display := io.Writer(os.Stdout)
	if !term.IsTerminal(int(os.Stdout.Fd())) && term.IsTerminal(int(os.Stderr.Fd())) {
		display = os.Stderr
	}
	display = wrap(display)
	screen := text.NewScreenWriter(display)
	defer func() {
		_ = screen.Close()
		_, _ = io.WriteString(display, "\r\n")
		discardTyped()
		err = errors.Join(err, term.Restore(keyboard, before))
	}()

	inputs := make(chan guest.Input, typedAhead)
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGWINCH, syscall.SIGQUIT) // the latter would end this process with the terminal still raw
	defer signal.Stop(signals)
	go func() {
		for {
			select {
			case received := <-signals:
				if received == syscall.SIGQUIT {
					leave()
				}
				pass(ctx, inputs, guest.Input{Window: windowOf(keyboard)})
			case <-ctx.Done():
				return
			}
		}
	}()
	go readInput(ctx, func(input guest.Input) {
		if input.End || bytes.IndexByte(input.Data, leaveKey) >= 0 {
			leave()
			return
		}
		select {
		case inputs <- input:
		default: // as on any terminal whose program has long stopped reading
		}
	})
	return run(windowOf(keyboard), inputs, screen, rawLines{screen})
}

func windowOf(terminal int) *guest.Window {
	columns, rows, err := term.GetSize(terminal)
	if err != nil || columns == 0 || rows == 0 {
		columns, rows = 80, 24
	}
	return &guest.Window{Rows: uint16(rows), Columns: uint16(columns)}
}

// readInput reads only what is there, so that no read outlives the shell and takes a line that is meant for the host.
func readInput(ctx context.Context, take func(guest.Input)) {
	const lookEvery = 50 // milliseconds
	for buf := make([]byte, 32<<10); ; {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(os.Stdin.Fd()), Events: unix.POLLIN}}, lookEvery)
		if ctx.Err() != nil {
			return
		} else if ready <= 0 {
			continue
		}
		n, err := os.Stdin.Read(buf)
		if take(guest.Input{Data: bytes.Clone(buf[:n]), End: err != nil}); err != nil {
			return
		}
	}
}

func pass(ctx context.Context, inputs chan<- guest.Input, input guest.Input) {
	select {
	case inputs <- input:
	case <-ctx.Done():
	}
}

// screenStream writes as a job's output is written, so that a signal ends a wait for the reader.
type screenStream struct {
	screen *runScreen
	w      io.Writer
}

func (s screenStream) Write(p []byte) (int, error) { return len(p), s.screen.write(s.w, p) }

// rawLines is for text that has not been through a terminal, on one that is raw.
type rawLines struct{ w io.Writer }

func (r rawLines) Write(p []byte) (int, error) {
	_, err := r.w.Write(bytes.ReplaceAll(p, []byte("\n"), []byte("\r\n")))
	return len(p), err
}
