package cli

import (
	"fmt"
	"log/slog"
	"os"
	"os/signal"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/daemon"
	"github.com/firebreak-ci/firebreak/internal/logging"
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
		log := logging.New(c.Log, os.Stderr)
		slog.SetDefault(logging.Slog(log, slog.LevelInfo)) // for libraries that log on their own
		signals := make(chan os.Signal, 4)
		signal.Notify(signals, daemon.Signals...)
		ownSignals()
		err = daemon.Serve(cmd.Context(), daemon.Options{Signals: signals, Load: configFile.load, Config: c, Roles: roles, Release: releaseName(), Log: log})
		if err != nil && c.Log.Format == config.LogJSON {
			log.WithError(err).Error("the daemon has stopped")
			return exitStatus(exitFailure)
		}
		return err
	}
	return cmd
}
