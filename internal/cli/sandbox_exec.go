package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/sandbox"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

type execFlags struct {
	dir, timeout string
	terminal     bool
}

func sandboxExecCommand() *cobra.Command {
	var f execFlags
	cmd := &cobra.Command{
		Use: "exec [flags] ID -- COMMAND...", Short: "Run a command in a sandbox",
		Long: `Run a command in a sandbox, with this one's stdin, stdout and stderr.

The exit status is the command's own, 124 after a time-out, 125 if Firebreak
failed, or 126 if the rules in sandbox.commands did not let it run.`,
		Example: `  firebreak sandbox exec $id -- make test
  firebreak sandbox exec $id -- sh -c 'grep -r TODO . | head'
  firebreak sandbox exec -t $id -- bash`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 || cmd.ArgsLenAtDash() != 1 {
				return errors.New("give the sandbox's id, then --, then the command")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd.Context(), args[0], args[1:]) },
	}
	cmd.Flags().BoolVarP(&f.terminal, "tty", "t", false, "give the command a terminal; Ctrl-] leaves it")
	cmd.Flags().StringVar(&f.dir, "dir", "", "run it in the VM's folder `DIR`, and not in /workspace")
	cmd.Flags().StringVar(&f.timeout, "timeout", "", "stop it after `D`, if that is less than the sandbox's own limit")
	return cmd
}

func (f execFlags) run(ctx context.Context, id string, argv []string) (err error) {
	e := sandbox.Exec{Argv: argv, Dir: f.dir}
	if f.timeout != "" {
		if e.Timeout, err = units.ParseDuration(f.timeout); err != nil {
			return fmt.Errorf("--timeout: %w", err)
		}
	}
	if f.terminal && !term.IsTerminal(int(os.Stdin.Fd())) {
		return errors.New("--tty: stdin is not a terminal; leave the flag out")
	}
	result, err := f.call(ctx, id, e)
	if result.Question != "" {
		if e.Answer, err = askUser(ctx, argv, result.Question); err != nil {
			sayError(err)
			return exitStatus(sandbox.ExitRefused)
		}
		result, err = f.call(ctx, id, e)
	}
	if result.Note != "" {
		say("%s", result.Note)
	}
	switch s := (signalled{}); {
	case errors.As(context.Cause(ctx), &s):
		return exitStatus(128 + int(s.Signal))
	case result.Refused:
		sayError(err)
		return exitStatus(sandbox.ExitRefused)
	case err != nil:
		return err
	case result.TimedOut:
		return exitStatus(report.ExitTimeout)
	case result.ExitCode != 0:
		return exitStatus(result.ExitCode)
	}
	return nil
}

func (f execFlags) call(ctx context.Context, id string, e sandbox.Exec) (result sandbox.Result, err error) {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	if f.terminal {
		err = onTerminal(ctx, leave, func(w io.Writer) io.Writer { return w }, func(window *guest.Window, inputs <-chan guest.Input, stdout, stderr io.Writer) (err error) {
			e.Terminal = window
			result, err = sandbox.Do(ctx, id, sandbox.Call{Exec: &e}, sandbox.Streams{Inputs: inputs, Stdout: stdout, Stderr: stderr, Waiting: func() {
				fmt.Fprintln(stderr, "firebreak: waiting for the sandbox to finish another call")
			}})
			return err
		})
		if errors.Is(err, context.Canceled) {
			err = errors.New("you left the terminal, which stopped the command")
		}
		return result, err
	}
	inputs := make(chan guest.Input)
	stdout, stderr := inertIfTerminal(os.Stdout), inertIfTerminal(os.Stderr)
	defer flushPlain(stdout, stderr)
	return sandbox.Do(ctx, id, sandbox.Call{Exec: &e}, sandbox.Streams{Inputs: inputs, Stdout: stdout, Stderr: stderr, Waiting: sayWaiting, Started: func() {
		go readInput(ctx, func(input guest.Input) { pass(ctx, inputs, input) })
	}})
}

// askUser asks on the terminal itself, since stdin is the command's.
func askUser(ctx context.Context, argv []string, why string) (sandbox.Answer, error) {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return "", fmt.Errorf("the command has not run: %s, and there is no terminal on which to ask (sandbox.commands)", why)
	}
	defer terminal.Close()
	defer context.AfterFunc(ctx, func() { _ = terminal.Close() })()
	fmt.Fprintf(terminal, "firebreak: %s\nYou are asked because %s. Run it? [y/N] ", text.Line(fmt.Sprintf("%q", argv)), text.Line(why))
	line, _ := bufio.NewReader(terminal).ReadString('\n')
	if word := strings.ToLower(strings.TrimSpace(line)); word == "y" || word == "yes" {
		return sandbox.Approved, nil
	}
	return sandbox.Declined, nil
}
