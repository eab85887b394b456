package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/retention"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// keepingCommand is command for those that need the tables of retention and SIEM delivery too.
func (v *auditView) keepingCommand(use, short string, args cobra.PositionalArgs, run func(context.Context, *store.Store, []string) error) *cobra.Command {
	return v.command(use, short, args, func(ctx context.Context, args []string) error {
		db, err := store.Open(ctx, v.config.Place())
		if err != nil {
			return err
		}
		defer db.Close()
		if err := db.CheckKeeping(ctx); err != nil {
			return err
		}
		return run(ctx, db, args)
	})
}

func (v *auditView) holdCommand() *cobra.Command {
	var all, list bool
	var repository, reason string
	oneTarget := func(cmd *cobra.Command, args []string) error {
		targets := len(args)
		for _, given := range []bool{all, list, cmd.Flags().Changed("repository")} {
			if given {
				targets++
			}
		}
		switch {
		case targets != 1:
			return errors.New("give one of a job, --repository, --all and --list")
		case list == (reason != ""):
			return errors.New("a hold needs a --reason, and --list takes none")
		}
		return nil
	}
	cmd := v.keepingCommand("hold [JOB]", "Keep a job's records, a repository's or all from retention", oneTarget, func(ctx context.Context, db *store.Store, args []string) error {
		h := store.RecordHold{Scope: store.HoldRepository, Target: repository, Reason: reason, Actor: ledger.LocalActor()}
		switch {
		case list:
			return v.listHolds(ctx, db)
		case all:
			h.Scope = store.HoldAll
		case len(args) > 0:
			h.Scope, h.Target = store.HoldJob, args[0]
		}
		h, err := retention.New(v.config, db, v.ledger).Hold(ctx, h)
		if err != nil {
			return err
		} else if err := sayWhatIsGone(ctx, db, h); err != nil {
			return err
		} else if v.asJSON {
			return writeJSON(os.Stdout, h)
		}
		fmt.Printf("Hold %d keeps %s until `firebreak audit release %[1]d`.\n", h.ID, text.Line(retention.Covers(h)))
		return nil
	})
	cmd.Flags().StringVar(&repository, "repository", "", "hold every record of `OWNER/NAME`, those to come too")
	cmd.Flags().BoolVar(&all, "all", false, "hold every record, those to come too")
	cmd.Flags().StringVar(&reason, "reason", "", "the `TEXT` that says why, which the ledger keeps for ever")
	cmd.Flags().BoolVar(&list, "list", false, "list the holds that are in force")
	return cmd
}

// sayWhatIsGone tells whoever holds a job of what they are too late for.
func sayWhatIsGone(ctx context.Context, db *store.Store, h store.RecordHold) error {
	if h.Scope != store.HoldJob {
		return nil
	}
	attempts, err := db.Attempts(ctx, h.Target)
	for _, a := range attempts {
		gone, err := retention.Gone(ctx, db, a.Job, a.Number)
		if err != nil {
			return err
		}
		for _, removed := range gone {
			say("attempt %d is no longer whole: %s", a.Number, removed)
		}
	}
	return err
}

func (v *auditView) listHolds(ctx context.Context, db *store.Store) error {
	holds, err := db.RecordHolds(ctx)
	if err != nil {
		return err
	} else if v.asJSON {
		return writeJSON(os.Stdout, append([]store.RecordHold{}, holds...))
	}
	return printHolds(holds)
}

func printHolds(holds []store.RecordHold) error {
	table := newTable()
	fmt.Fprintln(table, "HOLD\tON\tSINCE\tBY\tREASON")
	for _, h := range holds {
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\n", h.ID, text.Line(retention.Covers(h)), localTime(h.Placed), text.Line(h.Actor), text.Line(h.Reason))
	}
	return table.Flush()
}

func (v *auditView) releaseCommand() *cobra.Command {
	var reason string
	cmd := v.keepingCommand("release HOLD", "End a hold, by its number", cobra.ExactArgs(1), func(ctx context.Context, db *store.Store, args []string) error {
		id, err := strconv.ParseInt(args[0], 10, 64)
		if err != nil {
			return fmt.Errorf("%q is not a hold's number; `firebreak audit hold --list` shows them", args[0])
		}
		h, err := retention.New(v.config, db, v.ledger).Release(ctx, id, ledger.LocalActor(), reason)
		if err != nil {
			return err
		} else if v.asJSON {
			return writeJSON(os.Stdout, h)
		}
		fmt.Printf("Released hold %d on %s. What is due, and under no other hold, goes with the next pass.\n", h.ID, text.Line(retention.Covers(h)))
		return nil
	})
	cmd.Flags().StringVar(&reason, "reason", "", "the `TEXT` that says why, which the ledger keeps for ever")
	return cmd
}

func (v *auditView) pruneCommand() *cobra.Command {
	var o retention.Options
	cmd := v.keepingCommand("prune", "Remove what is too old, or what there is no room for, as the daemon does each minute", cobra.NoArgs,
		func(ctx context.Context, db *store.Store, _ []string) error { return v.prune(ctx, db, o) })
	cmd.PreRun = func(*cobra.Command, []string) {
		if c, err := v.configFile.loadOrDefault(); err == nil { // the command itself reports the error
			retention.SpendReserve(c.StateDir)
		}
	}
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "list what would go, and remove nothing")
	cmd.Flags().BoolVar(&o.TrustClock, "trust-clock", false, "believe the system's time, however far it has leapt ahead")
	return cmd
}

func (v *auditView) prune(ctx context.Context, db *store.Store, o retention.Options) error {
	taken := []retention.Taken{}
	o.Each = func(t retention.Taken) {
		if v.asJSON {
			taken = append(taken, t)
		} else {
			fmt.Printf("%s attempt %d: %s, %s (%s)\n", t.Job, t.Attempt, t.PartNames(), units.Size(t.Bytes), t.Reason)
		}
	}
	result, err := retention.New(v.config, db, v.ledger).Pass(ctx, o)
	if v.asJSON {
		return errors.Join(err, writeJSON(os.Stdout, struct {
			retention.Result
			DryRun bool              `json:"dry_run"`
			Taken  []retention.Taken `json:"taken"`
		}{result, o.DryRun, taken}))
	}
	for _, warning := range result.Warnings {
		say("%s", warning)
	}
	switch {
	case result.Removals == 0 && err == nil:
		fmt.Println("There is nothing to remove.")
	case result.Removals > 0 && o.DryRun:
		fmt.Printf("This would free %s.\n", units.Size(result.Bytes))
	case result.Removals > 0:
		fmt.Printf("Removed %s.\n", units.Size(result.Bytes))
	}
	return err
}
