package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/sandbox"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// sandboxFlags say what a new sandbox gets. Those that run has too mean the same.
type sandboxFlags struct {
	runFlags
	idle                 string
	mounts, allowSecrets []string
}

func addSandboxFlags(cmd *cobra.Command) *sandboxFlags {
	f, flags := &sandboxFlags{}, cmd.Flags()
	f.addMachineFlags(cmd)
	flags.StringVar(&f.job, "job", "", "take the image, size, egress, env and services of the job `NAME`")
	flags.StringVar(&f.timeout, "timeout", "", "the time limit `D` of one command, such as 90s or 15m")
	flags.StringVar(&f.idle, "idle", "", "end the sandbox once it has not been used for `D`")
	flags.StringArrayVar(&f.mounts, "mount", nil, "show a read-only copy of `DIR` in /mnt; DIR:NAME names it (repeatable)")
	flags.StringArrayVar(&f.allowSecrets, "allow-secret", nil, "copy `PATH`, or what is beneath it, although it looks like a secret (repeatable)")
	flags.StringArrayVar(&f.credentials, "credential", nil, "have the host add the configuration's credential `NAME` to the sandbox's requests (repeatable)")
	f.config = addHostConfigFlag(cmd, configUsage+", if there is one")
	return f
}

func sandboxCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create [flags]", Short: "Start a sandbox with a copy of a checkout, and print its id", Args: cobra.NoArgs,
		Long: `Start a sandbox with a copy of a checkout, and print its id.

The VM gets the checkout's tracked and unignored files, uncommitted edits included,
and reaches only the hosts that --job or --allow name. It lasts until it is destroyed
or has been idle for long. Whoever ran sudo can use it without.`,
		Example: `  id=$(sudo firebreak sandbox create --job test)
  firebreak sandbox exec $id -- make test`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			id, _, err := startOwner(cmd.Context(), cmd.Flags(), nil)
			if errors.As(err, &notStarted{}) {
				return exitStatus(exitFailure)
			} else if err == nil {
				_, err = fmt.Println(id)
			}
			return err
		},
	}
	addSandboxFlags(cmd)
	return cmd
}

// notStarted has the end of what an owner said, all of which has been on stderr.
type notStarted struct{ said string }

func (n notStarted) Error() string { return "there is no sandbox:\n" + n.said }

// startOwner starts the process that owns a new sandbox, and returns once that takes calls. With a tether, it ends when the other end of that is closed.
func startOwner(ctx context.Context, flags *pflag.FlagSet, tether *os.File) (id string, wait func() error, err error) {
	if err := machine.CheckRoot(); err != nil {
		return "", nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	owner := exec.CommandContext(context.WithoutCancel(ctx), self, "sandbox", "own")
	flags.Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			owner.Args = append(owner.Args, "--"+flag.Name+"="+value)
		}
	})
	if owner.SysProcAttr = (&syscall.SysProcAttr{Setsid: true}); tether != nil {
		owner.Stdin, owner.ExtraFiles, owner.Args = tether, []*os.File{os.Stderr}, append(owner.Args, "--tethered")
	}
	stdout, outErr := owner.StdoutPipe()
	stderr, errErr := owner.StderrPipe()
	if err := errors.Join(outErr, errErr, owner.Start()); err != nil {
		return "", nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = owner.Process.Signal(syscall.SIGTERM) })()
	said, _ := io.ReadAll(io.TeeReader(stderr, os.Stderr))
	if id, err = bufio.NewReader(stdout).ReadString('\n'); err != nil {
		if err := owner.Wait(); len(said) == 0 {
			return "", nil, fmt.Errorf("the sandbox's process ended without a word: %w", err)
		}
		return "", nil, notStarted{strings.TrimSpace(string(said[max(len(said)-4096, 0):]))}
	}
	return strings.TrimSpace(id), owner.Wait, nil
}

func sandboxOwnCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "own", Short: "Be the process of one sandbox", Hidden: true, Args: cobra.NoArgs}
	f, tethered := addSandboxFlags(cmd), cmd.Flags().Bool("tethered", false, "end when stdin does")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// A creator that goes away must not kill this process before it has removed the VM.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		if *tethered {
			syscall.CloseOnExec(lastWords)
		}
		plan, err := f.plan(cmd.Context())
		if err != nil {
			return err
		}
		defer plan.Copies.Close()
		if *tethered {
			abandoned := make(chan struct{})
			plan.Abandoned = abandoned
			go func() {
				_, _ = io.Copy(io.Discard, os.Stdin)
				close(abandoned)
			}()
		}
		why, err := sandbox.Own(cmd.Context(), plan, func(id string) error { return detach(id, *tethered) })
		if why != "" {
			say("%s", why)
		}
		return err
	}
	return cmd
}

// lastWords is the descriptor at which a tethered owner has its creator's stderr.
const lastWords = 3

// detach tells the creator the id, and lets go of its pipes and its folder.
func detach(id string, tethered bool) error {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	if _, err := fmt.Println(id); err != nil {
		return err
	}
	stderr := int(null.Fd())
	if tethered {
		stderr = lastWords
	}
	return errors.Join(unix.Dup3(int(null.Fd()), 1, 0), unix.Dup3(stderr, 2, 0), os.Chdir("/"))
}

func (f *sandboxFlags) plan(ctx context.Context) (p sandbox.Plan, err error) {
	if _, err := os.Stat(config.DefaultPath); err == nil && f.config.path == "" {
		f.config.path = config.DefaultPath
	}
	c, err := f.configure()
	if err == nil && f.config.path != "" {
		p.ConfigFile, err = filepath.Abs(f.config.path)
	}
	if err != nil {
		return p, err
	}
	if p.Idle = c.Sandbox.Idle; f.idle != "" {
		if p.Idle, err = units.ParseDuration(f.idle); err != nil {
			return p, fmt.Errorf("--idle: %w", err)
		}
	}
	p.User, _ = strconv.Atoi(os.Getenv("SUDO_UID"))
	checkout, err := source.OpenCheckout(ctx, f.dir, c.Limits.Source)
	if err != nil {
		return p, err
	}
	if p.Spec, err = f.spec(c, checkout); err != nil {
		return p, err
	}
	if _, err := sweepSandboxes(ctx); err != nil {
		say("warning: %v", err)
	}
	if p.Copies, err = sandbox.Copy(ctx, c, sandbox.Wanted{Checkout: checkout, Mounts: f.mounts, AllowSecrets: f.allowSecrets, Credentials: f.credentials}); err != nil {
		return p, err
	}
	if p.Host, err = openHost(ctx, c); err == nil {
		p.Host.TrustPulled = f.config.path == ""
	}
	return p, err
}

// spec reads the job file only for --job, and from the real folder, which the agent cannot change.
func (f *sandboxFlags) spec(c *config.Config, checkout *source.Checkout) (spec jobfile.Spec, err error) {
	var job jobfile.Job
	if f.job != "" {
		if job, err = f.findJob(c.Limits.JobFile); err != nil {
			return spec, err
		}
	}
	spec = jobfile.Spec{
		Work: jobfile.Work{Env: job.Work.Env, User: job.Work.User, Services: job.Work.Services}, Credentials: f.credentials,
		Variables: map[string]string{"FIREBREAK_SHA": checkout.Commit, "FIREBREAK_BRANCH": checkout.Branch},
	}
	if job.Work.Cut() >= 0 {
		say(`warning: the job's "network: off" is a step's, and a sandbox has none; its egress stays open`)
	}
	if job.Rights.FailOnDenied {
		say(`warning: the job's "on_denied: fail" would lose the agent's work, so what is denied only fails its command`)
		job.Rights.FailOnDenied = false
	}
	spec.Rights, err = f.grant(c, job.Rights)
	return spec, errors.Join(err, job.Rights.CheckHost())
}
