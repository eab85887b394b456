package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// addJobCommand adds a subcommand of "jobs". With one argument, run gets the job that it names.
type addJobCommand func(use, short string, args int, run func(context.Context, store.Job) error) *cobra.Command

func (v *jobsView) addActions(add addJobCommand) {
	add("cancel JOB", "Cancel a queued or running job", 1, v.cancel)
	add("retry JOB", "Run a completed job again, under the default branch's current policy", 1, v.retry)
	add("approve JOB", "Grant what a job asks for, for its commit alone", 1, v.approve)
}

// refuseActions is for what only GitHub can do with its own jobs.
func refuseActions(c *config.Config, job store.Job) error {
	if page := job.ActionsURL(c.GitHub.URL); page != "" {
		return fmt.Errorf("%w: %s", store.ErrActions, page)
	} else if job.Plan.Actions != nil {
		return store.ErrActions
	}
	return nil
}

func (v *jobsView) retry(ctx context.Context, job store.Job) error {
	if err := refuseActions(v.config, job); err != nil {
		return err
	}
	latest, err := v.db.CurrentJob(ctx, job.Commit, job.Name, job.Trust)
	if err != nil {
		return err
	} else if latest.State != store.Completed {
		return fmt.Errorf("this job is already %s, as %s; wait for it, or cancel it first", latest.State, latest.ID)
	}
	return v.command(ctx, store.Retry, job, "The daemon will plan "+job.ID+" again, as a new job.")
}

func (v *jobsView) approve(ctx context.Context, job store.Job) error {
	if err := refuseActions(v.config, job); err != nil {
		return err
	}
	ask := job.Asks()
	if ask == nil {
		return fmt.Errorf("job %s asks for nothing that needs approval; to run it again, use `firebreak jobs retry`", job.ID)
	}
	return v.command(ctx, store.Approve, job, fmt.Sprintf("Approved for commit %s alone:\n  %s", job.HeadSHA, strings.Join(ask.Difference, "\n  ")))
}

// command leaves the work to the daemon, which need not be running.
func (v *jobsView) command(ctx context.Context, verb store.Verb, job store.Job, done string) error {
	var detail string
	if verb == store.Approve {
		detail = "policy " + job.Asks().Hash + " for commit " + job.HeadSHA
	}
	if err := logAction(ctx, v.config, "job."+ledger.Verb(verb), job.ID, detail); err != nil {
		return err
	}
	if err := v.db.Command(ctx, verb, job.ID); err != nil {
		return err
	} else if v.asJSON {
		return writeJSON(os.Stdout, summarise(job))
	}
	fmt.Println(text.Plain(done))
	return nil
}

func (v *jobsView) cancel(ctx context.Context, job store.Job) (err error) {
	if job.State != store.Completed {
		logRelief(ctx, v.config, "job.cancel", job.ID)
	}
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
