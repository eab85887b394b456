package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/store"
)

// addJobCommand adds a subcommand of "jobs". With one argument, run gets the job that it names.
type addJobCommand func(use, short string, args int, run func(context.Context, store.Job) error) *cobra.Command

func (v *jobsView) addActions(add addJobCommand) {
	add("cancel JOB", "Cancel a queued or running job", 1, v.cancel)
}

func (v *jobsView) cancel(ctx context.Context, job store.Job) (err error) {
	if err = v.db.Cancel(ctx, job.ID); err == nil {
		job, err = v.db.Job(ctx, job.ID)
	}
	switch {
	case err != nil:
		return err
	case v.asJSON:
		return writeJSON(os.Stdout, summarise(job))
	case job.State == store.Completed:
		fmt.Printf("Cancelled %s.\n", job.ID)
	default:
		fmt.Printf("Cancelling %s; its VM will be gone in a few seconds.\n", job.ID)
	}
	return nil
}
