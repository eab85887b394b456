package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/sandbox"
	"github.com/firebreak-ci/firebreak/internal/text"
)

func sandboxCommand() (cmd, exec *cobra.Command) {
	exec = sandboxExecCommand()
	cmd = group("sandbox", "Keep a VM for a coding agent's commands and files",
		sandboxCreateCommand(), exec, sandboxListCommand(), sandboxMCPCommand(), sandboxOwnCommand(), &cobra.Command{
			Use: "read ID PATH", Short: "Print a file of a sandbox's workspace", Args: cobra.ExactArgs(2),
			RunE: func(cmd *cobra.Command, args []string) error {
				return printCall(cmd.Context(), args[0], sandbox.Call{Read: &sandbox.File{Path: args[1]}})
			},
		}, &cobra.Command{
			Use: "write ID PATH", Short: "Write stdin to a file of a sandbox's workspace", Args: cobra.ExactArgs(2),
			RunE: func(cmd *cobra.Command, args []string) error {
				_, err := sandbox.Do(cmd.Context(), args[0], sandbox.Call{Write: &sandbox.File{Path: args[1]}}, sandbox.Streams{Input: os.Stdin, Waiting: sayWaiting})
				return err
			},
		}, &cobra.Command{
			Use: "diff ID", Short: "Print a sandbox's changes as a patch for git apply", Args: cobra.ExactArgs(1),
			Example: "  firebreak sandbox diff $id | git apply",
			RunE: func(cmd *cobra.Command, args []string) error {
				return printCall(cmd.Context(), args[0], sandbox.Call{Diff: true})
			},
		}, &cobra.Command{
			Use: "destroy ID...", Short: "Destroy a sandbox with all its changes, and seal its record", Args: cobra.MinimumNArgs(1),
			RunE: func(cmd *cobra.Command, ids []string) (failed error) {
				for _, id := range ids {
					failed = errors.Join(failed, destroySandbox(cmd.Context(), id))
				}
				return failed
			},
		})
	// Only a new sandbox takes a configuration. The others accept the flag, so that a script can pass it to all.
	cmd.PersistentFlags().String("config", "", "for create and mcp: "+configUsage)
	return cmd, exec
}

func sayWaiting() {
	say("waiting for the sandbox to finish another call; it does one at a time, so one cannot be piped into another")
}

func printCall(ctx context.Context, id string, call sandbox.Call) error {
	stdout := inertIfTerminal(os.Stdout)
	defer flushPlain(stdout)
	_, err := sandbox.Do(ctx, id, call, sandbox.Streams{Stdout: stdout, Waiting: sayWaiting})
	return err
}

func flushPlain(streams ...io.Writer) {
	for _, w := range streams {
		if plain, ok := w.(*text.PlainWriter); ok {
			_ = plain.Close()
		}
	}
}

func destroySandbox(ctx context.Context, id string) error {
	result, err := sandbox.Do(ctx, id, sandbox.Call{Destroy: true}, sandbox.Streams{})
	if (errors.Is(err, sandbox.ErrDead) || errors.Is(err, sandbox.ErrNone)) && os.Geteuid() == 0 {
		_, left := machine.Sweep()
		if swept, unsealed := sweepSandboxes(ctx); slices.Contains(swept, id) {
			return left
		} else if unsealed != nil {
			return unsealed
		}
	}
	if err == nil {
		say("destroyed sandbox %s; its record has the seal %s", id, result.Seal)
	}
	return err
}

func sweepSandboxes(ctx context.Context) ([]string, error) {
	swept, err := sandbox.Sweep(ctx)
	for _, id := range swept {
		say("sandbox %s had lost its process, and its record is now sealed as incomplete", id)
	}
	return swept, err
}

func sandboxListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{Use: "list", Short: "List the sandboxes that you may use", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		all, err := sandbox.List(cmd.Context())
		if err != nil {
			return err
		} else if asJSON {
			return writeJSON(os.Stdout, all)
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "ID\tSTATE\tIMAGE\tENDS IN\tFOLDER")
		for _, s := range all {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", s.ID, s.State, text.Line(s.Image), max(time.Until(s.Expires), 0).Round(time.Second), text.Line(s.Directory))
		}
		return table.Flush()
	}}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
