package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/text"
)

func (v *auditView) logCommand() *cobra.Command {
	var output, job string
	var actions bool
	var limit uint
	cmd := v.command("log", "List the ledger: seals, removals and what operators have done", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		if output != "" {
			return writeOut(output, func(w io.Writer) error { return v.ledger.ExportLog(ctx, w) })
		}
		entries, err := v.newestEntries(ctx, int(limit), func(e ledger.Entry) bool {
			about := e.Seal != nil && e.Seal.Job == job || e.Removal != nil && e.Removal.Job == job || e.Action != nil && e.Action.Target == job
			return (job == "" || about) && (!actions || e.Action != nil)
		})
		if err != nil {
			return err
		}
		return v.printEntries(entries)
	})
	cmd.Flags().UintVar(&limit, "limit", 0, "list only the newest `N` entries")
	cmd.Flags().BoolVar(&actions, "actions", false, "list only what people have done")
	cmd.Flags().StringVar(&job, "job", "", "list only the entries about `JOB`")
	cmd.Flags().StringVarP(&output, "output", "o", "", "export the whole ledger to `FILE` (- for stdout), for \"firebreak audit verify-log\"")
	for _, filter := range []string{"limit", "actions", "job"} {
		cmd.MarkFlagsMutuallyExclusive("output", filter)
	}
	return cmd
}

// newestEntries returns the last entries that are wanted, in order. A limit of 0 returns all.
func (v *auditView) newestEntries(ctx context.Context, limit int, wanted func(ledger.Entry) bool) ([]ledger.Entry, error) {
	const page = 1000
	end, err := v.ledger.Size(ctx)
	if err != nil {
		return nil, err
	}
	found := []ledger.Entry{}
	for ; end > 0 && (limit == 0 || len(found) < limit); end -= page {
		entries, err := v.ledger.Entries(ctx, max(end-page, 0), int(min(end, page)))
		if err != nil {
			return nil, err
		}
		for _, e := range slices.Backward(entries) {
			if wanted(e) && (limit == 0 || len(found) < limit) {
				found = append(found, e)
			}
		}
	}
	slices.Reverse(found)
	return found, nil
}

func (v *auditView) printEntries(entries []ledger.Entry) error {
	if v.asJSON {
		return writeJSON(os.Stdout, entries)
	}
	table := newTable()
	fmt.Fprintln(table, "ENTRY\tTIME\tWHO\tWHAT\tOF\tDETAIL")
	for _, e := range entries {
		var cells []string
		switch {
		case e.Seal != nil:
			cells = []string{"daemon", "seal", fmt.Sprintf("%s/%d", e.Seal.Job, e.Seal.Attempt), string(e.Seal.Digest)}
		case e.Removal != nil:
			cells = []string{"retention", "removal", fmt.Sprintf("%s/%d", e.Removal.Job, e.Removal.Attempt), fmt.Sprintf("%s %s", e.Removal.Parts, e.Removal.Reason)}
		case e.Action != nil:
			cells = []string{e.Action.Actor, string(e.Action.Verb), e.Action.Target, e.Action.Detail}
		}
		for i, cell := range cells {
			cells[i] = strings.ReplaceAll(text.Line(cell), "\t", " ")
		}
		fmt.Fprintf(table, "%d\t%s\t%s\n", e.Index, localTime(e.Time), strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func (v *auditView) checkpointCommand() *cobra.Command {
	return v.command("checkpoint", "Print the ledger's signed size and root, to keep off the host", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		checkpoint, err := v.ledger.Checkpoint(ctx)
		if err != nil {
			return err
		}
		tree, err := checkpoint.Tree()
		if err != nil {
			return err
		} else if v.asJSON {
			return writeJSON(os.Stdout, struct {
				record.Tree
				Checkpoint record.Checkpoint `json:"checkpoint"`
			}{tree, checkpoint})
		}
		_, err = fmt.Print(text.Plain(string(checkpoint)))
		return err
	})
}
