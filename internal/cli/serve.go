package cli

import (
	"fmt"
	"os"
	"os/signal"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/daemon"
)

// serveCommand calls ownSignals once it listens for signals itself, as they mean other things to the daemon.
func serveCommand(ownSignals func()) *cobra.Command {
	cmd := &cobra.Command{Use: "serve", Short: "Take GitHub's webhooks and run pull requests", Args: cobra.NoArgs}
	configFile := addHostConfigFlag(cmd, configUsage)
	role := cmd.Flags().String("role", "", "run only this `ROLE`, control or worker (default both)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		roles, err := config.ParseRole(*role)
		if err != nil {
			return fmt.Errorf("--role: %w", err)
		}
		c, err := configFile.load()
		if err != nil {
			return err
		}
		logger := logrus.New()
		// Without colours every value is quoted, so a stranger's text cannot forge a line or reach the terminal.
		logger.SetFormatter(&logrus.TextFormatter{DisableColors: true, FullTimestamp: true})
		signals := make(chan os.Signal, 4)
		signal.Notify(signals, daemon.Signals...)
		ownSignals()
		return daemon.Serve(cmd.Context(), daemon.Options{Signals: signals, Load: configFile.load, Config: c, Roles: roles, Release: releaseName(), Log: logrus.NewEntry(logger)})
	}
	return cmd
}
