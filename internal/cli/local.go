package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/learn"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/jobs"
)

// localFlags are shared by the commands that run a job in this process: run, and jobs replay.
type localFlags struct {
	report, artifacts string
	credentials       []string
	shell             bool
	// host is the job's, once it is prepared.
	host *machine.Host
}

func (f *localFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.report, "report", "", "write the result to `FILE` as JSON")
	flags.StringVar(&f.artifacts, "artifacts", "", "save the job's artifacts in `FILE`, a tar archive")
	flags.StringArrayVar(&f.credentials, "credential", nil, "give the job the configuration's credential `NAME`, whatever its repositories and trust (repeatable)")
	flags.BoolVar(&f.shell, "shell-on-failure", false, "if a step fails, open a shell in the job's VM")
}

// localJob is a job that is ready to start.
type localJob struct {
	host   *machine.Host
	spec   jobfile.Spec
	source machine.Source
	// bare is a command rather than a job, whose one step needs no announcing.
	bare bool
	// learning is nil without --learn.
	learning *learn.Run
}

// run runs the job that prepare returns. Its error is always an exitStatus.
func (f *localFlags) run(ctx context.Context, prepare func(context.Context) (localJob, error)) error {
	if info, err := os.Stat(filepath.Dir(f.report)); err != nil || !info.IsDir() {
		return runnerFailed(fmt.Errorf("--report: there is no folder %s", filepath.Dir(f.report)))
	}
	// A reader that goes away must not kill this process before it has removed the VM.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	start := time.Now()
	screen := newRunScreen(ctx)
	outcome, err := f.execute(ctx, prepare, screen)
	if err != nil {
		sayError(err)
		outcome = event.Fault(event.CauseSetup, err.Error())
		if ctx.Err() != nil {
			outcome = event.Outcome{Conclusion: event.Cancelled, Cause: event.CauseCancelled}
		}
	}
	result := screen.finish(outcome, err == nil)
	result.TimingsMS[event.PhaseTotal] = time.Since(start).Milliseconds()
	if s := (signalled{}); result.Conclusion == event.Cancelled && errors.As(context.Cause(ctx), &s) {
		result.ExitCode = 128 + int(s.Signal)
	}
	if err == nil && !screen.stuck {
		f.sayArtifacts(result.Artifacts)
	}
	notPrinted := screen.printLearned()
	if f.report != "" {
		var data bytes.Buffer
		if err := errors.Join(writeJSON(&data, result), os.WriteFile(f.report, data.Bytes(), 0o644)); err != nil {
			return runnerFailed(fmt.Errorf("write the report: %w", err))
		}
	}
	if notPrinted != nil {
		return runnerFailed(notPrinted)
	}
	if err == nil && !screen.stuck {
		f.snapshotForNextTime(ctx, result.Conclusion)
	}
	if result.ExitCode != 0 {
		return exitStatus(result.ExitCode)
	}
	return nil
}

// runnerFailed says why, and returns the one status that cannot be a job's.
func runnerFailed(err error) error {
	sayError(err)
	return exitStatus(report.ExitRunner)
}

func (f *localFlags) execute(ctx context.Context, prepare func(context.Context) (localJob, error), screen *runScreen) (event.Outcome, error) {
	if f.artifacts != "" {
		if err := checkOutputFile(f.artifacts); err != nil {
			return event.Outcome{}, fmt.Errorf("--artifacts: %w", err)
		}
	}
	job, err := prepare(ctx)
	if err != nil {
		return event.Outcome{}, err
	}
	if f.host = job.host; job.learning != nil {
		return learnFrom(job, screen, func(job localJob) event.Outcome { return f.runOnce(ctx, job, screen) }), nil
	}
	return f.runOnce(ctx, job, screen), nil
}

// snapshotForNextTime comes after the result, which nothing here can change. A job that ran out of time has kept its caller long enough.
func (f *localFlags) snapshotForNextTime(ctx context.Context, conclusion event.Conclusion) {
	if conclusion != event.Success && conclusion != event.Failure {
		return
	}
	err := f.host.CatchUp(ctx, func() { say("making a snapshot, so that the next run starts sooner") })
	if err != nil && ctx.Err() == nil {
		say("warning: no snapshot could be made: %s", err)
	}
}

func (f *localFlags) runOnce(ctx context.Context, job localJob, screen *runScreen) event.Outcome {
	if f.artifacts != "" {
		screen.artifacts = &joblog.Blob{Path: f.artifacts, Mode: 0o644}
		defer screen.artifacts.Discard()
	}
	screen.begin(report.New(job.spec.Work.StepNames()), string(job.host.Backend.Name), !job.bare)
	var shell jobs.Shell
	if f.shell {
		shell = screen.shell
	}
	outcome := jobs.ExecuteWithShell(ctx, job.host, job.spec, job.source, screen.sink(), shell)
	if f.shell && !screen.hadShell && !screen.stuck && (outcome.Conclusion == event.Failure || outcome.Conclusion == event.TimedOut) {
		say("there is no shell, since that takes a step that failed and a VM that outlived it")
	}
	return outcome
}

// checkWork refuses, before anything is started, flags that the job gives no meaning.
func (f *localFlags) checkWork(work jobfile.Work) error {
	if f.artifacts != "" && len(work.Artifacts) == 0 {
		return errors.New(`--artifacts: the job names none; list them under "artifacts" in the job file`)
	}
	return nil
}

// chosenCredentials finds a wrong name, or a secret that cannot be read, before anything is started.
func (f *localFlags) chosenCredentials(c *config.Config) ([]string, error) {
	if _, err := c.Credentials.Load(f.credentials); err != nil {
		return nil, fmt.Errorf("--credential: %w", err)
	}
	return f.credentials, nil
}

func (f *localFlags) sayArtifacts(c *event.Collected) {
	switch {
	case f.artifacts == "":
	case c != nil && c.Kept():
		say("saved the artifacts in %s (sha256 %s)", f.artifacts, c.SHA256)
	default:
		say("there are no artifacts, so %s was not written", f.artifacts)
	}
}

// openHost checks the host, passes on its warnings, and removes what dead processes left.
func openHost(ctx context.Context, c *config.Config) (*machine.Host, error) {
	return machine.Open(ctx, c, os.Stderr, func(warning string) { say("warning: %s", warning) })
}
