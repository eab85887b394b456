package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

func (v *auditView) checkpointCommand() *cobra.Command {
	return v.command("checkpoint", "Print the ledger's signed size and root", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		checkpoint, err := v.ledger.Checkpoint(ctx)
		if err == nil {
			_, err = fmt.Print(checkpoint)
		}
		return err
	})
}
