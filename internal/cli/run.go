package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/units"
)

type runFlags struct {
	localFlags
	dir, job, timeout, image, backend string
	allow, resolve                    []string
	learn, noCache                    bool
	config                            *configFlag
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
  sudo firebreak run --job test --learn
  sudo firebreak run --allow api.example.test -- make test`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return fmt.Errorf("unexpected %q; name a job with --job, or put a command after --", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.run(cmd.Context(), func(ctx context.Context) (localJob, error) { return f.prepare(ctx, args) })
		},
	}
	flags := cmd.Flags()
	f.addMachineFlags(cmd)
	flags.StringVar(&f.job, "job", "", "the `NAME` of the job or matrix cell; with a command, the job whose size, egress and env it gets")
	flags.StringVar(&f.timeout, "timeout", "", "the time limit `D`, such as 90s or 15m")
	flags.BoolVar(&f.learn, "learn", false, "let trusted code reach every public host, and then print the smallest egress block that it needs")
	flags.BoolVar(&f.noCache, "no-cache", false, "start the job's cache empty, and do not save it")
	f.add(cmd)
	f.config = addHostConfigFlag(cmd, "take folders, limits and ceilings from an operator's `FILE`")
	return cmd
}

// addMachineFlags adds those that a sandbox has too.
func (f *runFlags) addMachineFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.dir, "directory", "C", ".", "the checkout's `DIR`")
	flags.StringArrayVar(&f.allow, "allow", nil, "also allow `RULE`: host, host:port, *.suffix or * (repeatable)")
	flags.StringArrayVar(&f.resolve, "resolve", nil, "pin `NAME=ADDR` on the host's side, which permits a private address (repeatable)")
	flags.StringVar(&f.image, "image", "", "run on the image `NAME`, in place of the job's own")
	flags.StringVar(&f.backend, "backend", "", "the `VMM`: auto, firecracker or qemu")
}

func (f *runFlags) prepare(ctx context.Context, argv []string) (localJob, error) {
	c, err := f.configure()
	if err != nil {
		return localJob{}, err
	}
	checkout, err := source.OpenCheckout(ctx, f.dir, c.Limits.Source)
	if err != nil {
		return localJob{}, err
	}
	job, err := f.chooseJob(c, argv)
	if err == nil {
		err = errors.Join(f.checkWork(job.Work), job.Rights.CheckHost())
	}
	if err != nil {
		return localJob{}, err
	}
	local := localJob{bare: len(argv) > 0, source: machine.Source{Files: checkout.Files}}
	local.spec = jobfile.Spec{Work: job.Work, Variables: map[string]string{
		"FIREBREAK_JOB": job.Name, "FIREBREAK_SHA": checkout.Commit, "FIREBREAK_BRANCH": checkout.Branch,
	}}
	if len(job.Work.Cache) > 0 {
		local.spec.Cache = f.cacheTerms(c, checkout, job.Name, local.bare)
	}
	if local.spec.Credentials, err = f.chosenCredentials(c); err != nil {
		return localJob{}, err
	}
	if local.spec.Rights, err = f.grant(c, job.Rights); err != nil {
		return localJob{}, err
	}
	if checkout.Depth = job.Work.Checkout.Depth; checkout.Commit != "" {
		local.source.Commit, local.source.Pack = checkout.Commit, checkout.Pack
	}
	if want := job.Work.Checkout; want.Submodules || want.LFS {
		say("the working copy is used as it is: no submodules or LFS files are fetched")
	}
	if local.host, err = openHost(ctx, c); err != nil {
		return localJob{}, err
	}
	local.host.TrustPulled = f.config.path == ""
	// An image that cannot be used is the job's failure, which is reported as the VM boots.
	if _, _, err := local.host.Prepare(ctx, local.spec.Rights.Image); err != nil && !errors.Is(err, images.ErrUnusable) {
		return localJob{}, err
	} else if err == nil && f.learn {
		f.startLearning(ctx, &local)
	}
	return local, nil
}

func (f *runFlags) configure() (c *config.Config, err error) {
	if c = config.Default(); f.config.path != "" {
		if c, err = f.config.load(); err != nil {
			return nil, err
		}
	} else {
		c.Egress.Ceiling = policy.Policy{policy.Everything}
	}
	if err := chooseBackend(c, f.backend); err != nil {
		return nil, err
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
	}
	choices, problem := file.Cells(f.job), fmt.Sprintf("%q has a matrix", f.job)
	if f.job == "" {
		choices, problem = file.Jobs, "there are several jobs"
	}
	if len(choices) == 1 {
		return choices[0], nil
	} else if len(choices) == 0 {
		choices, problem = file.Jobs, fmt.Sprintf("there is no job %q", f.job)
	}
	var names []string
	for _, job := range choices {
		if job.Name != job.Key {
			job.Name = strconv.Quote(job.Name) // it has spaces and commas
		}
		names = append(names, job.Name)
	}
	return jobfile.Job{}, fmt.Errorf("%s; give --job one of: %s", problem, strings.Join(names, ", "))
}

// grant applies a configuration's ceilings to the job file. The flags are the operator's own, and are not bounded.
func (f *runFlags) grant(c *config.Config, asked jobfile.Rights) (rights jobfile.Rights, err error) {
	rights = asked.Or(c.Jobs.Defaults)
	if f.image != "" {
		if err := images.CheckName(f.image); err != nil {
			return rights, fmt.Errorf("--image: %w", err)
		}
		rights.Image = f.image
	} else if f.config.path != "" && rights.Image != c.Jobs.Defaults.Image && !c.Images.Allows(rights.Image) {
		return rights, fmt.Errorf("the image %q is not among images.allow in %s; add it there, or pass --image", rights.Image, f.config.path)
	}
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
