package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/ledger"
)

func (v *auditView) keyCommand() *cobra.Command {
	var all, lost bool
	cmd := v.command("key", "Print the public key that verifies records", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		return v.printKeys(ctx, all)
	})
	cmd.Flags().BoolVar(&all, "all", false, "print the retired keys too, the newest first")
	rotate := v.command("rotate", "Replace the signing key, and print the new public key", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		made, err := v.ledger.Rotate(ctx, ledger.LocalActor(), lost)
		if err != nil {
			return err
		}
		say("key %s signs from now on; give it to whoever verifies, as it vouches for earlier records too", made.ID())
		return v.printKeys(ctx, false)
	})
	rotate.Flags().BoolVar(&lost, "lost", false, "go on although the old private key is gone, and log that")
	cmd.AddCommand(rotate)
	return cmd
}

func (v *auditView) printKeys(ctx context.Context, all bool) error {
	keys, err := v.ledger.PublicKeys(ctx)
	switch {
	case err != nil:
		return err
	case v.asJSON && all:
		return writeJSON(os.Stdout, keys)
	case v.asJSON:
		return writeJSON(os.Stdout, keys[0])
	case !all:
		_, err = fmt.Print(keys[0].PEM)
		return err
	}
	for _, k := range keys {
		until := "now"
		if !k.Retired.IsZero() {
			until = k.Retired.Format(time.RFC3339)
		}
		if _, err := fmt.Printf("# %s, from %s until %s\n%s", k.ID, k.Created.Format(time.RFC3339), until, k.PEM); err != nil {
			return err
		}
	}
	return nil
}
