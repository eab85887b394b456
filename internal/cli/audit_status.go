package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/retention"
	"github.com/firebreak-ci/firebreak/internal/siem"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// keepingStatus is what `audit status --json` prints.
type keepingStatus struct {
	Entries   int64            `json:"entries"`
	Retention retention.Status `json:"retention"`
	SIEM      []siem.Status    `json:"siem"`
}

func readKeepingStatus(ctx context.Context, c *config.Config, db *store.Store, l *ledger.Ledger) (s keepingStatus, err error) {
	var sizeErr, retentionErr error
	s.Entries, sizeErr = l.Size(ctx)
	s.Retention, retentionErr = retention.New(c, db, l).Status(ctx)
	s.SIEM, err = siem.Statuses(ctx, c, db, l)
	return s, errors.Join(sizeErr, retentionErr, err)
}

// troubles has all that needs an operator.
func (s keepingStatus) troubles() []string {
	all := append([]string{}, s.Retention.Warnings...)
	for _, d := range s.SIEM {
		if trouble := d.Trouble(); trouble != "" {
			all = append(all, "SIEM "+d.Name+": "+trouble)
		}
	}
	return all
}

func (v *auditView) statusCommand() *cobra.Command {
	return v.keepingCommand("status", "Show what is kept and held, and how far each SIEM has got", cobra.NoArgs, func(ctx context.Context, db *store.Store, _ []string) error {
		s, err := readKeepingStatus(ctx, v.config, db, v.ledger)
		if err == nil && v.asJSON {
			err = writeJSON(os.Stdout, s)
		} else if err == nil {
			err = s.print()
		}
		troubles := s.troubles()
		for _, trouble := range troubles {
			say("%s", trouble)
		}
		if err == nil && len(troubles) > 0 {
			return exitStatus(exitFailure)
		}
		return err
	})
}

func (s keepingStatus) print() error {
	when := func(t time.Time) string {
		if t.IsZero() {
			return "-"
		}
		return localTime(t)
	}
	r, table := s.Retention, newTable()
	space := fmt.Sprintf("The disk has %s free, counting what VMs and caches would give back, and retention aims for %s.", units.Size(r.Free), units.Size(r.KeepFree))
	if r.KeepFree == 0 {
		space = "The records are in the fleet's storage, where retention goes by age and budget alone."
	}
	fmt.Printf("The ledger has %d entries. %s\nAs of its last pass, which the daemon makes each minute, it keeps:\n\n", s.Entries, space)
	fmt.Fprintln(table, "PART\tSTAYS\tRECORDS\tHELD\tSIZE\tOLDEST")
	for _, p := range r.Parts {
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%s\t%s\n", p.Part, p.Stays, p.Records, p.Held, units.Size(p.Bytes), when(p.Oldest))
	}
	if len(s.SIEM) > 0 {
		fmt.Fprintln(table, "\nSIEM\tADDRESS\tBEHIND\tWAITING SINCE\tLAST DELIVERY\tSTATE")
	}
	for _, d := range s.SIEM {
		state := ""
		if d.Error != "" {
			state = "failing"
		} else if d.Gaps > 0 {
			state = "has gaps"
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\t%s\n", d.Name, text.Line(d.Address), d.Behind, when(d.Waiting), when(d.Delivered), cmp.Or(state, "ok"))
	}
	if err := table.Flush(); err != nil || len(r.Holds) == 0 {
		return err
	}
	fmt.Println()
	return printHolds(r.Holds)
}

func (v *auditView) resendCommand() *cobra.Command {
	var from int64
	var forget bool
	var cmd *cobra.Command
	cmd = v.keepingCommand("resend SIEM", "Send lines again, from the first that a SIEM lacks", cobra.ExactArgs(1), func(ctx context.Context, db *store.Store, args []string) error {
		control := siem.Control{Config: v.config, DB: db, Ledger: v.ledger, Name: args[0], Actor: ledger.LocalActor()}
		if forget {
			gaps, err := control.Forget(ctx)
			return v.tell(err, "forgotten", gaps, "Forgot the gaps in %d entries.\n")
		}
		var entry *int64
		if cmd.Flags().Changed("from") {
			entry = &from
		}
		first, err := control.Resend(ctx, entry)
		return v.tell(err, "from", first, "The daemon will send everything from entry %d again.\n")
	})
	cmd.Flags().Int64Var(&from, "from", 0, "begin at this `ENTRY` of the ledger")
	cmd.Flags().BoolVar(&forget, "forget", false, "send nothing, and accept that it lacks those lines")
	cmd.MarkFlagsMutuallyExclusive("from", "forget")
	return cmd
}

// tell prints a command's one number, unless it has failed.
func (v *auditView) tell(err error, key string, n int64, format string) error {
	if err != nil {
		return err
	} else if v.asJSON {
		return writeJSON(os.Stdout, map[string]int64{key: n})
	}
	fmt.Printf(format, n)
	return nil
}
