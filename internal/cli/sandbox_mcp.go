package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/sandbox"
	"github.com/firebreak-ci/firebreak/internal/sandbox/tools"
)

func sandboxMCPCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "mcp [ID | flags]", Short: "Serve a sandbox's tools to a coding agent, over MCP on stdio",
		Long: `Serve a sandbox's tools to a coding agent, over MCP on stdio.

With an ID this uses that sandbox, needs no root, and leaves it running. Without
one it takes the flags of create, and makes a sandbox that ends when it does.`,
		Example: `  firebreak sandbox mcp $id
  sudo -n firebreak sandbox mcp -C . --job test`,
		Args: func(cmd *cobra.Command, args []string) (err error) {
			cmd.Flags().Visit(func(flag *pflag.Flag) {
				if len(args) > 0 && flag.Name != "config" {
					err = fmt.Errorf("--%s is for a new sandbox; leave out either that or the id", flag.Name)
				}
			})
			return errors.Join(err, cobra.MaximumNArgs(1)(cmd, args))
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			if len(args) == 0 {
				return serveNewSandbox(cmd.Context(), cmd.Flags())
			}
			if _, err := sandbox.Do(cmd.Context(), args[0], sandbox.Call{Status: true}, sandbox.Streams{}); err != nil {
				return err
			}
			return serveTools(cmd.Context(), func(context.Context) (string, error) { return args[0], nil })
		},
	}
	addSandboxFlags(cmd)
	return cmd
}

func serveTools(ctx context.Context, s tools.Sandbox) error {
	if err := tools.NewServer(releaseName(), s).Run(ctx, &mcp.StdioTransport{}); ctx.Err() == nil {
		return err
	}
	return nil
}

// serveNewSandbox answers the client while the VM starts, for which few clients would wait. If it fails to, every tool says why.
// The owner is a process of its own even here, since clients kill a server that takes long to end.
func serveNewSandbox(ctx context.Context, flags *pflag.FlagSet) error {
	if err := machine.CheckRoot(); err != nil {
		return err
	}
	theirs, tether, err := os.Pipe()
	if err != nil {
		return err
	}
	starting, giveUp := context.WithCancel(ctx)
	started := make(chan struct{})
	var id string
	var wait func() error
	var failed error
	go func() {
		defer close(started)
		defer theirs.Close()
		if id, wait, failed = startOwner(starting, flags, theirs); failed == nil {
			say("sandbox %s is ready", id)
		}
	}()
	err = serveTools(ctx, func(ctx context.Context) (string, error) {
		select {
		case <-started:
			return id, failed
		case <-ctx.Done():
			return "", ctx.Err()
		}
	})
	giveUp()
	_ = tether.Close()
	switch <-started; {
	case errors.As(failed, &notStarted{}):
		return exitStatus(exitFailure)
	case failed != nil:
		return failed
	}
	return errors.Join(err, wait())
}
