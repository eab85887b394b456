package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/jobs"
)

type runFlags struct {
	dir, job, timeout, report, backend string
	allow, resolve                     []string
	config                             *configFlag
}

func runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] [-- COMMAND...]",
		Short: "Run a job, or one command, on a copy of a checkout in a fresh VM",
		Long: `Run a job from .firebreak.yml, or one command, in a fresh VM.

The VM gets a copy of the checkout's tracked and unignored files, uncommitted
edits included, and reaches only the hosts that the job file or --allow name.
The exit status is the job's own, 124 after a time-out, or 125 if Firebreak failed.`,
		Example: `  sudo firebreak run --job test
  sudo firebreak run --allow api.example.test -- make test`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return fmt.Errorf("unexpected %q; name a job with --job, or put a command after --", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd.Context(), args) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.dir, "directory", "C", ".", "the checkout's `DIR`")
	flags.StringVar(&f.job, "job", "", "the `NAME` of the job; with a command, the job whose size, egress and env it gets")
	flags.StringArrayVar(&f.allow, "allow", nil, "also allow `RULE`: host, host:port, *.suffix or * (repeatable)")
	flags.StringArrayVar(&f.resolve, "resolve", nil, "pin `NAME=ADDR` on the host's side, which permits a private address (repeatable)")
	flags.StringVar(&f.timeout, "timeout", "", "the time limit `D`, such as 90s or 15m")
	flags.StringVar(&f.report, "report", "", "write the result to `FILE` as JSON")
	flags.StringVar(&f.backend, "backend", "", "the `VMM`: auto, firecracker or qemu")
	f.config = addConfigFlag(cmd, "take folders, limits and ceilings from an operator's `FILE`")
	return cmd
}

func (f *runFlags) run(ctx context.Context, argv []string) error {
	if info, err := os.Stat(filepath.Dir(f.report)); err != nil || !info.IsDir() {
		return fmt.Errorf("--report: there is no folder %s", filepath.Dir(f.report))
	}
	// A reader that goes away must not kill this process before it has removed the VM.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	start := time.Now()
	screen := newRunScreen(ctx)
	outcome, err := f.execute(ctx, argv, screen)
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
	if f.report != "" {
		var data bytes.Buffer
		if err := errors.Join(writeJSON(&data, result), os.WriteFile(f.report, data.Bytes(), 0o644)); err != nil {
			return fmt.Errorf("write the report: %w", err)
		}
	}
	if result.ExitCode != 0 {
		return exitStatus(result.ExitCode)
	}
	return nil
}

func (f *runFlags) execute(ctx context.Context, argv []string, screen *runScreen) (event.Outcome, error) {
	c, err := f.configure()
	if err != nil {
		return event.Outcome{}, err
	}
	checkout, err := source.OpenCheckout(ctx, f.dir, c.Limits.Source)
	if err != nil {
		return event.Outcome{}, err
	}
	job, err := f.chooseJob(c, argv)
	if err != nil {
		return event.Outcome{}, err
	}
	spec := jobfile.Spec{Work: job.Work, Variables: map[string]string{
		"FIREBREAK_JOB": job.Key, "FIREBREAK_SHA": checkout.Commit, "FIREBREAK_BRANCH": checkout.Branch,
	}}
	if spec.Rights, err = f.grant(c, job.Rights); err != nil {
		return event.Outcome{}, err
	}
	host, err := openHost(ctx, c)
	if err != nil {
		return event.Outcome{}, err
	}
	screen.begin(report.New(spec.Work.StepNames()), string(host.Backend.Name), len(argv) == 0)
	if _, _, err := host.Prepare(ctx, spec.Rights.Image); err != nil {
		return event.Outcome{}, err
	}
	code := machine.Source{Files: checkout.Files}
	if checkout.Commit != "" {
		code.Commit, code.Pack = checkout.Commit, checkout.Pack
	}
	return jobs.Execute(ctx, host, spec, code, screen.sink()), nil
}

func (f *runFlags) configure() (c *config.Config, err error) {
	if c = config.Default(); f.config.path != "" {
		if c, err = f.config.load(); err != nil {
			return nil, err
		}
	}
	if c.VM.Backend, err = config.ParseBackend(cmp.Or(f.backend, c.VM.Backend)); err != nil {
		return nil, fmt.Errorf("--backend: %w", err)
	}
	for _, pin := range f.resolve {
		name, address, ok := strings.Cut(pin, "=")
		if !ok {
			return nil, fmt.Errorf("--resolve: write %q as NAME=ADDR, like mirror.example.test=127.0.0.1", pin)
		}
		host, err := policy.ParseTypedHost(name)
		if err == nil {
			c.Egress.Resolve[host], err = config.ParseAddress(address)
		}
		if err != nil {
			return nil, fmt.Errorf("--resolve: %w", err)
		}
	}
	return c, nil
}

// chooseJob gives a bare command nothing from the job file, which it does not even read.
func (f *runFlags) chooseJob(c *config.Config, argv []string) (job jobfile.Job, err error) {
	if len(argv) == 0 || f.job != "" {
		if job, err = f.findJob(c.Limits.JobFile); err != nil {
			return job, err
		}
	}
	if len(argv) > 0 {
		job.Work.Steps = []jobfile.Step{{Name: jobfile.StepName("", strings.Join(argv, " ")), Argv: argv}}
	}
	return job, nil
}

func (f *runFlags) findJob(limits jobfile.Limits) (jobfile.Job, error) {
	file, err := jobfile.Find(jobfile.Dir(f.dir), limits)
	if errors.Is(err, fs.ErrNotExist) {
		return jobfile.Job{}, fmt.Errorf("%s has no %s; add one, or put a command after --", f.dir, jobfile.Name)
	} else if err != nil {
		return jobfile.Job{}, err
	}
	if job, ok := file.Job(f.job); ok {
		return job, nil
	} else if f.job == "" && len(file.Jobs) == 1 {
		return file.Jobs[0], nil
	}
	var keys []string
	for _, job := range file.Jobs {
		keys = append(keys, job.Key)
	}
	problem := "there are several jobs"
	if f.job != "" {
		problem = fmt.Sprintf("there is no job %q", f.job)
	}
	return jobfile.Job{}, fmt.Errorf("%s; give --job one of: %s", problem, strings.Join(keys, ", "))
}

// grant applies a configuration's ceilings to the job file. The flags are the operator's own, and are not bounded.
func (f *runFlags) grant(c *config.Config, asked jobfile.Rights) (rights jobfile.Rights, err error) {
	rights = asked.Or(c.Jobs.Defaults)
	if f.config.path != "" {
		var notes []string
		rights, notes = rights.Under(c.Ceiling())
		for _, note := range notes {
			say("%s", note)
		}
	}
	for _, s := range f.allow {
		rule, err := policy.ParseRule(s)
		if err != nil {
			return rights, fmt.Errorf("--allow: %w", err)
		}
		rights.Egress = append(rights.Egress, rule)
	}
	if f.timeout != "" {
		if rights.Timeout, err = units.ParseDuration(f.timeout); err != nil {
			return rights, fmt.Errorf("--timeout: %w", err)
		}
	}
	return rights, nil
}

// openHost checks the host, passes on its warnings, and removes what dead processes left.
func openHost(ctx context.Context, c *config.Config) (*machine.Host, error) {
	host, err := machine.NewHost(ctx, c, os.Stderr)
	if err != nil {
		return nil, err
	}
	for _, warning := range host.Backend.Warnings {
		say("warning: %s", warning)
	}
	removed, err := machine.Sweep()
	for _, id := range removed {
		say("removed VM %s, whose process had died", id)
	}
	if err != nil {
		say("warning: an abandoned VM could not be removed: %v", err)
	}
	return host, nil
}
