package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/text"
)

func runnerCommand() *cobra.Command {
	show := &cobra.Command{Use: "show", Short: "Show the stored release, and when it expires", Args: cobra.NoArgs}
	update := &cobra.Command{Use: "update", Short: "Download the release that GitHub offers, if it is newer", Args: cobra.NoArgs}
	imp := &cobra.Command{
		Use: "import FILE --sha256 HEX", Short: "Store a release from its archive",
		Example: "  firebreak runner import actions-runner-linux-x64-2.336.0.tar.gz --sha256 CHECKSUM-FROM-THE-RELEASE-NOTES",
	}
	checksum := imp.Flags().String("sha256", "", "the archive's checksum in `HEX`, from the release's notes")
	version := imp.Flags().String("version", "", "the release's `VERSION` (default: the one in the file's name)")
	imp.Args = cobra.MatchAll(cobra.ExactArgs(1), func(_ *cobra.Command, args []string) error {
		if *checksum == "" {
			return errors.New("give the archive's checksum with --sha256; it is in the release's notes")
		}
		if *version = cmp.Or(*version, program.VersionInName(args[0])); *version == "" {
			return errors.New("the file's name has no version; give one with --version")
		}
		return nil
	})
	cmd := group("runner", "Show, update and import GitHub's runner program", show, update, imp)
	configFile := addHostConfigFlag(cmd, configUsage)
	asJSON := cmd.PersistentFlags().Bool("json", false, "print JSON")

	printing := func(get func(context.Context, *config.Config, []string) (program.Program, error)) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, args []string) error {
			c, err := configFile.loadOrDefault()
			if err != nil {
				return err
			}
			p, err := get(cmd.Context(), c, args)
			if err != nil {
				return err
			}
			if warning := p.Warning(time.Now(), c.Actions.Runner.WarnBefore); warning != "" {
				say("warning: %s", warning)
			}
			if *asJSON {
				return writeJSON(os.Stdout, p)
			}
			return printProgram(p)
		}
	}
	show.RunE = printing(func(_ context.Context, c *config.Config, _ []string) (program.Program, error) {
		return program.Stored(c)
	})
	update.RunE = printing(func(ctx context.Context, c *config.Config, _ []string) (program.Program, error) {
		return updateProgram(ctx, c)
	})
	imp.RunE = printing(func(ctx context.Context, c *config.Config, args []string) (program.Program, error) {
		return importProgram(ctx, c, args[0], *version, *checksum)
	})
	return cmd
}

func importProgram(ctx context.Context, c *config.Config, file, version, checksum string) (p program.Program, err error) {
	archive := os.Stdin
	if file != "-" {
		if archive, err = os.Open(file); err != nil {
			return p, err
		}
		defer archive.Close()
	}
	if err := logAction(ctx, c, "runner.import", version, "from "+file+", with the checksum "+checksum); err != nil {
		return p, err
	}
	if p, err = program.Import(ctx, c, archive, version, checksum); err != nil {
		return p, fmt.Errorf("import %s: %w", file, err)
	}
	if p.Newer != "" && c.Actions.Runner.Update {
		say("%s is newer, and the daemon takes what GitHub offers; to stay on %s, set actions.runner.update: false", p.Newer, p.Version)
	}
	return p, nil
}

// updateProgram asks in the first pool's scope that GitHub knows, since it offers its runner only within a scope.
func updateProgram(ctx context.Context, c *config.Config) (p program.Program, err error) {
	if len(c.Actions.Pools) == 0 {
		return p, errors.New("GitHub offers its runner only to a pool's organisation or repository; add one under actions.pools, or use `firebreak runner import`. A worker that is apart from control asks through that when it is restarted")
	}
	app, err := github.NewApp(c.GitHub, c.Egress.Uplink())
	if err != nil {
		return p, err
	}
	if err := logAction(ctx, c, "runner.update", "", ""); err != nil {
		return p, err
	}
	for _, pool := range c.Actions.Pools {
		scope, scopeErr := app.Scope(ctx, pool.Scope())
		if scopeErr == nil {
			return program.Update(ctx, c, app, scope)
		}
		err = errors.Join(err, fmt.Errorf("pool %s: %w", pool.Name, scopeErr))
	}
	return p, err
}

func printProgram(p program.Program) error {
	expires, checked := "not known", "never"
	if !p.Expires.IsZero() {
		if expires = localTime(p.Expires); p.Estimated {
			expires += ", counted from when a newer release was first seen"
		}
	}
	if !p.Checked.IsZero() {
		checked = localTime(p.Checked)
	}
	table := newTable()
	for _, row := range [][2]string{
		{"Version", p.Version}, {"Archive", p.Digest}, {"Expires", expires}, {"Newer", p.Newer}, {"Checked", checked}, {"Problem", p.Problem},
	} {
		if row[1] != "" {
			fmt.Fprintf(table, "%s:\t%s\n", row[0], text.Line(row[1]))
		}
	}
	return table.Flush()
}
