package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/actions/observed"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/daemon"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

var errNoPools = errors.New("the configuration has no pool; add one under actions.pools")

func poolsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pools", Short: "Show the pools of Actions runners, and why any cannot start one", Args: cobra.NoArgs}
	configFile := addConfigFlag(cmd, configUsage)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := configFile.load()
		if err != nil {
			return err
		}
		pools, err := poolStatuses(cmd.Context(), c)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return writeJSON(os.Stdout, pools)
		case len(pools) == 0:
			return errNoPools
		}
		return printPools(c, pools)
	}

	allowlist := &cobra.Command{Use: "allowlist POOL", Short: "Print the smallest egress for the jobs that a pool has observed", Args: cobra.ExactArgs(1)}
	forks := allowlist.Flags().Bool("forks", false, "count the jobs of forks too")
	allowlist.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := configFile.load()
		if err != nil {
			return err
		}
		return printAllowlist(cmd.Context(), c, args[0], *forks)
	}
	cmd.AddCommand(allowlist)
	return cmd
}

// poolStatuses has the daemon's pools, and then those that only the file has.
func poolStatuses(ctx context.Context, c *config.Config) ([]store.PoolStatus, error) {
	pools, running := []store.PoolStatus{}, daemon.Running(c)
	if _, err := os.ReadDir(c.StateDir); errors.Is(err, os.ErrPermission) || store.Exists(c.Place()) {
		db, err := store.Open(ctx, c.Place())
		if err != nil {
			return nil, err
		}
		defer db.Close()
		if c.Fleet() {
			if running, err = db.PoolsHaveController(ctx); err != nil {
				return nil, err
			}
		}
		// A daemon that was killed has left a status that is no longer true.
		if stored, err := db.Pools(ctx); err != nil {
			return nil, err
		} else if running {
			pools = append(pools, stored...)
		}
	}
	for _, p := range c.Actions.Pools {
		if !slices.ContainsFunc(pools, func(s store.PoolStatus) bool { return s.Name == p.Name }) {
			status := store.PoolStatus{Name: p.Name, Scope: p.Scope(), Labels: p.Labels, State: store.PoolStopped, Reason: "the daemon is not running"}
			if running {
				status.Reason = "the daemon is still starting, or needs a restart to read this pool"
			}
			pools = append(pools, status)
		}
	}
	return pools, nil
}

func printPools(c *config.Config, pools []store.PoolStatus) error {
	table := newTable()
	fmt.Fprintln(table, "POOL\tSCOPE\tLABELS\tSTATE\tQUEUED\tSTARTING\tIDLE\tBUSY\tRUNNER")
	var notes []string
	for _, p := range pools {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%d\t%d\t%d\t%s\n",
			p.Name, p.Scope, text.Line(strings.Join(p.Labels, ",")), p.State, p.Queued, p.Starting, p.Idle, p.Busy, text.Line(cmp.Or(p.Program, "-")))
		for _, note := range poolNotes(p) {
			notes = append(notes, p.Name+": "+note)
		}
	}
	if warning := programWarning(c, pools); warning != "" {
		notes = append(notes, warning)
	}
	if err := table.Flush(); err != nil || len(notes) == 0 {
		return err
	}
	_, err := fmt.Printf("\n%s\n", text.Plain(strings.Join(notes, "\n")))
	return err
}

func poolNotes(p store.PoolStatus) []string {
	if !p.RetryAt.IsZero() {
		p.Reason += " (next try at " + localTime(p.RetryAt) + ")"
	}
	notes := []string{p.Reason, p.Warning, p.Lacks}
	if p.Observing {
		notes = append(notes, "it is observing, so its jobs may reach every public host")
	}
	return slices.DeleteFunc(notes, func(note string) bool { return note == "" })
}

// programWarning leaves a program that is missing or damaged to the pools, which say why.
// Of the programs on other hosts it knows what the pools' status says.
func programWarning(c *config.Config, pools []store.PoolStatus) (warning string) {
	_ = owner.AsCaller(func() error {
		p, err := program.Stored(c)
		warning = p.Warning(time.Now(), c.Actions.Runner.WarnBefore)
		return err
	})
	for _, p := range pools {
		if warning == "" && !p.ProgramExpires.IsZero() && time.Until(p.ProgramExpires) <= c.Actions.Runner.WarnBefore {
			warning = fmt.Sprintf("a worker has runner %s, which expires around %s; run `firebreak runner show` there", p.Program, p.ProgramExpires.UTC().Format(time.DateOnly))
		}
	}
	return warning
}

func printAllowlist(ctx context.Context, c *config.Config, name string, forks bool) error {
	pool, ok := c.Actions.Pool(name)
	if !ok {
		return fmt.Errorf("there is no pool %q; `firebreak pools` lists them", name)
	}
	db, err := store.Open(ctx, c.Place())
	if err != nil {
		return err
	}
	defer db.Close()
	jobs, err := db.Observed(ctx, pool.Name)
	if err != nil {
		return err
	}
	records, done, err := ledger.OpenArchive(ctx, c)
	if err != nil {
		return err
	}
	defer done()
	network, notes, err := observed.Allowlist(ctx, records, pool, jobs, forks)
	if err != nil {
		return err
	}
	for _, note := range notes {
		say("%s", note)
	}
	_, err = os.Stdout.WriteString(network.Block())
	return err
}
