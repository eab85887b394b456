package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// auditView is what the audit commands share. They read the daemon's state folder, and work while it is down.
type auditView struct {
	configFile *configFlag
	asJSON     bool

	// These are set while a command runs.
	config *config.Config
	ledger *ledger.Ledger
}

func auditCommand() *cobra.Command {
	cmd := group("audit", "Export, verify and search the records of jobs")
	v := &auditView{configFile: addConfigFlag(cmd, configUsage)}
	cmd.PersistentFlags().BoolVar(&v.asJSON, "json", false, "print JSON")
	cmd.AddCommand(v.searchCommand(), v.exposureCommand(), v.findingsCommand(), v.reindexCommand())
	cmd.AddCommand(v.exportCommand(), v.verifyCommand(), v.keyCommand(), v.logCommand(), v.checkpointCommand(), v.checkCommand(), v.verifyLogCommand())
	cmd.AddCommand(v.statusCommand(), v.resendCommand(), v.holdCommand(), v.releaseCommand(), v.pruneCommand())
	return cmd
}

// command returns a subcommand that runs with the configuration loaded and the ledger open.
func (v *auditView) command(use, short string, args cobra.PositionalArgs, run func(ctx context.Context, args []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) (err error) {
		if v.config, err = v.configFile.loadOrDefault(); err != nil {
			return err
		}
		// A mistaken --config must not make a ledger, and a key that signs nothing.
		if !ledger.Exists(v.config) {
			db, err := store.Open(cmd.Context(), v.config.Place())
			if err != nil {
				return err
			}
			_ = db.Close()
		}
		if v.ledger, err = ledger.Open(cmd.Context(), v.config); err != nil {
			return err
		}
		defer v.ledger.Close()
		return run(cmd.Context(), args)
	}}
}
