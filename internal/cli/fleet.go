package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/move"
	"github.com/firebreak-ci/firebreak/internal/owner"
)

func fleetCommand() *cobra.Command { return group("fleet", "Begin a fleet", moveCommand()) }

func moveCommand() *cobra.Command {
	var from string
	cmd := &cobra.Command{Use: "move --from OLD_CONFIG", Short: "Move a stopped single host's state into an empty fleet", Args: cobra.NoArgs}
	configFile := addHostConfigFlag(cmd, "the fleet's configuration `FILE` (default "+config.DefaultPath+")")
	cmd.Flags().StringVar(&from, "from", "", "the single host's configuration `FILE`")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return needFlag(cmd, "from", "--from OLD_CONFIG") }
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		o := move.Options{Actor: ledger.LocalActor(), Say: say}
		if o.From, err = config.Load(from); err != nil {
			return err
		}
		if o.To, err = configFile.load(); err != nil {
			return err
		}
		return owner.Do(o.From, func() error {
			moved, err := move.Run(cmd.Context(), o)
			if errors.Is(err, ledger.ErrMoved) {
				say("%v", err)
				return nil
			} else if err != nil {
				return err
			}
			say("moved %d rows, %d records and the ledger, and read them back; control nodes can start", moved.Rows, moved.Records)
			if moved.Damaged > 0 {
				say("warning: %d of the records were damaged before the move, as `firebreak audit check` will say", moved.Damaged)
			}
			say("%s is kept, and still has the signing key; delete it once the fleet has a backup", o.From.StateDir)
			return nil
		})
	}
	return cmd
}
