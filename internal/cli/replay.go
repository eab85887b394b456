package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/daemon"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
)

type replayFlags struct {
	localFlags
	config *configFlag
}

func replayCommand(config *configFlag) *cobra.Command {
	f := replayFlags{config: config}
	misused := func(cmd *cobra.Command, err error) error {
		return runnerFailed(fmt.Errorf("%w\nSee '%s --help'.", err, cmd.CommandPath())) //nolint:revive,staticcheck // it is printed as it is
	}
	cmd := &cobra.Command{
		Use:   "replay JOB",
		Short: "Run a past job again here, with the same commit, image and policy",
		Long: `Run a past job again in this process, with the same commit, merge base, image and policy.

The source comes from the daemon's mirror. Neither GitHub nor the job's record hears of it; the audit log does.
The exit status is the job's own, 124 after a time-out, or 125 if Firebreak failed.`,
		Args: func(cmd *cobra.Command, args []string) error {
			if err := cobra.ExactArgs(1)(cmd, args); err != nil {
				return misused(cmd, err)
			}
			if cmd.Flags().Changed("json") {
				return misused(cmd, errors.New("stdout is the job's own; for JSON, use --report FILE"))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.run(cmd.Context(), func(ctx context.Context) (localJob, error) { return f.prepare(ctx, args[0]) })
		},
	}
	cmd.SetFlagErrorFunc(misused)
	f.add(cmd)
	return cmd
}

func (f *replayFlags) prepare(ctx context.Context, id string) (local localJob, err error) {
	f.config.host = true
	c, err := f.config.loadOrDefault()
	if err != nil {
		return local, err
	}
	var job store.Job
	var past *report.Report
	err = owner.Do(c, func() (err error) {
		job, past, err = pastJob(ctx, c, id)
		return err
	})
	if err != nil {
		return local, err
	}
	if local.spec = job.Plan.Spec; len(local.spec.Work.Steps) == 0 {
		return local, fmt.Errorf("job %s never had steps, so there is nothing to replay; `firebreak jobs show %[1]s` says why", job.ID)
	}
	if err := errors.Join(f.checkWork(local.spec.Work), local.spec.Rights.CheckHost(), machine.CheckRoot()); err != nil {
		return local, err
	}
	if local.spec.Credentials, err = f.chosenCredentials(c); err != nil {
		return local, err
	}
	if entitled := c.Credentials.For(job.Repository, job.CredentialTrust()); len(entitled) > 0 && f.credentials == nil {
		say("a replay gets no credentials, so that it repeats no upload; pass --credential for any of: %s", strings.Join(entitled, ", "))
	}
	local.spec.Cache.Unscoped = "a replay starts with an empty one, since what the job found there is not kept"
	local.spec.Variables = map[string]string{"FIREBREAK_JOB_ID": job.ID}
	maps.Copy(local.spec.Variables, job.Plan.Variables)
	if local.source, err = mirroredSource(ctx, c, job); err != nil {
		return local, err
	}
	if local.host, err = openHost(ctx, c); err != nil {
		return local, err
	}
	// This is a stranger's code, here as much as under the daemon.
	if err := daemon.CheckEmulation(local.host); err != nil {
		return local, err
	}
	var detail string
	if len(local.spec.Credentials) > 0 {
		detail = "with the credentials " + strings.Join(local.spec.Credentials, ", ")
	}
	if err := logAction(ctx, c, "job.replay", job.ID, detail); err != nil {
		return local, err
	}
	if past.VM.Image == "" {
		say("there is no record of a VM for job %s, so it gets the image that is now called %s", job.ID, job.Plan.Rights.Image)
		return local, nil
	}
	local.spec.Rights.Image = past.VM.Image
	if _, _, err = local.host.Prepare(ctx, past.VM.Image); errors.Is(err, images.ErrUnusable) {
		err = fmt.Errorf("the image that job %s ran on (%s) has been pruned; `firebreak jobs retry %[1]s` runs it on today's: %[3]w", job.ID, job.Plan.Rights.Image, err)
	}
	return local, err
}

func pastJob(ctx context.Context, c *config.Config, id string) (job store.Job, past *report.Report, err error) {
	db, err := store.Open(ctx, c.Place())
	if err != nil {
		return job, past, err
	}
	job, err = findStoredJob(ctx, db, id)
	if err := errors.Join(err, db.Close()); err != nil {
		return job, past, err
	}
	if err := refuseActions(c, job); err != nil {
		return job, past, err
	}
	past, err = reportOf(ctx, c, job)
	return job, past, err
}

func mirroredSource(ctx context.Context, c *config.Config, job store.Job) (machine.Source, error) {
	mirrors := source.MirrorsOf(c)
	mirror := mirrors.Of(job.RepositoryID)
	want := source.WantOf(job.HeadSHA, job.Plan.Spec)
	for _, commit := range []string{want.Commit, want.Merge} {
		if commit != "" && !mirror.Has(ctx, commit) {
			return machine.Source{}, fmt.Errorf("the mirror in %s no longer has commit %.12s; check it out yourself, and use `firebreak run`", mirrors.Dir, commit)
		}
	}
	return machine.Source{Commit: job.HeadSHA, Pack: func(ctx context.Context, w io.Writer) error { return mirror.Pack(ctx, want, w) }}, nil
}
