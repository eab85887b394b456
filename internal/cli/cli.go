// Package cli is the firebreak command.
package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// version is set by the Makefile.
var version string

const (
	exitFailure = 1
	exitUsage   = 2
)

// exitStatus ends a command that has already said all there is to say.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// Commands returns the program's commands, for the manual page and completions.
func Commands() *cobra.Command {
	root, _ := commands(func() {})
	return root
}

// commands also returns those whose exit status is that of something in a VM.
func commands(ownSignals func()) (root *cobra.Command, passStatus []*cobra.Command) {
	root = &cobra.Command{
		Use:           "firebreak",
		Short:         "Run untrusted CI jobs, each in its own microVM",
		Version:       versionLine(),
		SilenceErrors: true, SilenceUsage: true,
	}
	root.SetVersionTemplate("{{.Version}}\n")
	run := runCommand()
	sandbox, exec := sandboxCommand()
	root.AddCommand(run, sandbox, serveCommand(ownSignals), jobsCommand(), poolsCommand(), auditCommand(), tokenCommand(), workersCommand(), imageCommand(), runnerCommand(), cacheCommand(), diskCommand(), initCommand(), lintCommand(), schemaCommand(), doctorCommand(), selftestCommand(), setupCommand(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) { fmt.Println(versionLine()) },
	})
	root.AddCommand(backupCommand(), restoreCommand(), fleetCommand())
	return root, []*cobra.Command{run, exec}
}

// Main runs the command and returns its exit status.
func Main(args []string) int {
	ctx, ownSignals := untilSignalled()
	root, passStatus := commands(ownSignals)
	started := false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)

	var status exitStatus
	switch {
	case err == nil:
		return 0
	case errors.As(err, &status):
		return int(status)
	case started:
		sayError(err)
		status = exitFailure
	default:
		say("%s\nSee '%s --help'.", strings.TrimSpace(err.Error()), cmd.CommandPath())
		status = exitUsage
	}
	if slices.Contains(passStatus, cmd) {
		return report.ExitRunner // any other status could be a job's
	}
	return int(status)
}

func releaseName() string {
	v := version
	if info, ok := debug.ReadBuildInfo(); ok && v == "" {
		v = info.Main.Version
	}
	return v
}

func versionLine() string {
	return fmt.Sprintf("firebreak %s %s %s/%s", releaseName(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// group returns a command that only holds others, and refuses a name that is none of them.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// say writes one of Firebreak's own messages, which may quote a stranger.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "firebreak: "+text.Plain(fmt.Sprintf(format, args...)))
}

// sayError starts mistakes in a file with the file's name, where editors look for it.
func sayError(err error) {
	if problems := (yamlfile.Problems{}); errors.As(err, &problems) {
		fmt.Fprintln(os.Stderr, problems)
		return
	}
	say("%v", err)
}

func writeJSON[T any](w io.Writer, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	_, err = w.Write(text.JSON(append(data, '\n')))
	return err
}

// configFlag is --config.
type configFlag struct {
	path string
	// host says that the command stays root. It must then touch state_dir only within owner.Do.
	host bool
}

// addHostConfigFlag is addConfigFlag for a command that makes VMs or keeps their files.
func addHostConfigFlag(cmd *cobra.Command, usage string) *configFlag {
	f := addConfigFlag(cmd, usage)
	f.host = true
	return f
}

// addConfigFlag is for a command on control's state. Once root has loaded the file, it is that state's owner for good,
// and reaches the files that the command line names through owner.AsCaller.
func addConfigFlag(cmd *cobra.Command, usage string) *configFlag {
	f := &configFlag{}
	cmd.PersistentFlags().StringVar(&f.path, "config", "", usage)
	return f
}

const configUsage = "the operator's configuration `FILE` (default " + config.DefaultPath + ")"

// load reads the named file, or else the one at the default path.
func (f *configFlag) load() (c *config.Config, err error) {
	err = owner.AsCaller(func() (err error) {
		c, err = config.Load(cmp.Or(f.path, config.DefaultPath))
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, f.actFor(c)
}

func (f *configFlag) actFor(c *config.Config) (err error) {
	if !f.host {
		_, err = owner.Become(c)
	}
	return err
}

// loadOrDefault is load for commands that can do without a file.
func (f *configFlag) loadOrDefault() (*config.Config, error) {
	if _, err := os.Stat(config.DefaultPath); f.path == "" && errors.Is(err, fs.ErrNotExist) {
		c := config.Default()
		return c, f.actFor(c)
	}
	return f.load()
}

// chooseBackend lets a --backend flag, if it was given, overrule the configuration.
func chooseBackend(c *config.Config, flag string) (err error) {
	if c.VM.Backend, err = config.ParseBackend(cmp.Or(flag, c.VM.Backend)); err != nil {
		return fmt.Errorf("--backend: %w", err)
	}
	return nil
}
