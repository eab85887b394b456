package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// jobsView is what the jobs commands share. They read the daemon's state folder, and work while it is down.
type jobsView struct {
	db     *store.Store
	config *config.Config
	asJSON bool
}

func jobsCommand() *cobra.Command {
	var v jobsView
	var limit uint
	var logs logFlags
	cmd := group("jobs", "List, inspect and steer the daemon's jobs")
	configFile := addConfigFlag(cmd, configUsage)
	cmd.PersistentFlags().BoolVar(&v.asJSON, "json", false, "print JSON")

	add := func(use, short string, args int, run func(context.Context, store.Job) error) *cobra.Command {
		sub := &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(args), RunE: func(cmd *cobra.Command, args []string) error {
			c, err := configFile.loadOrDefault()
			if err != nil {
				return err
			}
			v.config = c
			if v.db, err = store.Open(cmd.Context(), c.Place()); err != nil {
				return err
			}
			defer v.db.Close()
			var job store.Job
			if len(args) > 0 {
				if job, err = findStoredJob(cmd.Context(), v.db, args[0]); err != nil {
					return err
				}
			}
			return run(cmd.Context(), job)
		}}
		cmd.AddCommand(sub)
		return sub
	}
	add("list", "List jobs, newest first", 0, func(ctx context.Context, _ store.Job) error { return v.list(ctx, limit) }).
		Flags().UintVar(&limit, "limit", 0, "list only the newest `N` jobs")
	add("show JOB", "Show a job's steps, rights and network use", 1, v.show)
	v.addActions(add)
	flags := add("logs JOB", "Print a job's log", 1, func(ctx context.Context, job store.Job) error { return v.logs(ctx, job, logs) }).Flags()
	flags.BoolVarP(&logs.follow, "follow", "f", false, "keep printing until the job completes")
	flags.BoolVar(&logs.raw, "raw", false, "print the job's exact bytes, control codes included")
	flags.BoolVar(&logs.console, "console", false, "print the VM's console instead")
	v.addArtifacts(add)
	cmd.AddCommand(replayCommand(configFile))
	return cmd
}

func findStoredJob(ctx context.Context, db *store.Store, id string) (store.Job, error) {
	job, err := db.Job(ctx, id)
	if errors.Is(err, store.ErrNoJob) {
		err = fmt.Errorf("there is no job %q; `firebreak jobs list` shows the ids", id)
	}
	return job, err
}
