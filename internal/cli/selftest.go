package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/selftest"
)

func selftestCommand() *cobra.Command {
	var backend string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "selftest",
		Short: "Have a root job try each way out of its VM on this host, and say which guards held",
		Long: `Have a root job try each way out of its VM on this host, and say which guards held.

It aims only at servers and files that this command makes, and is safe beside a running daemon.
The exit status is 1 if a guard failed, or if an attempt could not be shown to have been made.`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&backend, "backend", "", "the `VMM`: auto, firecracker or qemu")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	configFile := addHostConfigFlag(cmd, configUsage)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := configFile.loadOrDefault()
		if err != nil {
			return err
		}
		if err := chooseBackend(c, backend); err != nil {
			return err
		}
		// A reader that goes away must not kill this process before it has cleaned up.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		report, err := selftest.Run(cmd.Context(), c, func(message string) { say("%s", message) })
		if s := (signalled{}); err != nil && errors.As(context.Cause(cmd.Context()), &s) {
			say("the test was stopped: %v", err)
			return exitStatus(128 + int(s.Signal))
		} else if err != nil {
			return err
		}
		if asJSON {
			err = writeJSON(os.Stdout, report)
		} else {
			err = report.WriteTable(os.Stdout)
		}
		if err == nil && !report.Passed {
			return exitStatus(exitFailure)
		}
		return err
	}
	return cmd
}
