package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// examinePools registers no runner, and builds and downloads nothing.
func (d *doctor) examinePools(ctx context.Context, c *config.Config, app *github.App, registered github.Registration) {
	pools := c.Actions.Pools
	ofOrg := func(p config.Pool) bool { return p.Org != "" }
	ofRepository := func(p config.Pool) bool { return p.Org == "" }
	d.check("App", "it has the permissions and the event that its pools need",
		registered.CheckActionsRights(slices.ContainsFunc(pools, ofOrg), slices.ContainsFunc(pools, ofRepository)))
	for _, p := range pools {
		scope, err := app.Scope(ctx, p.Scope())
		var group github.Group
		if err == nil {
			group, err = app.Group(ctx, scope, p.Group)
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", p.Name, err)
		}
		if d.check("pool", fmt.Sprintf("%s can register runners in %s", p.Name, p.Scope()), err) && !group.AllowsPublic {
			printFinding("note", "pool", fmt.Sprintf("the group %q allows no public repository, so their jobs for %s would stay queued", group.Name, p.Name))
		}
		for _, warning := range p.Warnings {
			printFinding("warn", "pool", fmt.Sprintf("%s: %s", p.Name, warning))
		}
		if time.Now().Before(p.ObserveUntil) {
			printFinding("warn", "pool", fmt.Sprintf("%s is observing until %s, so its jobs may reach every public host", p.Name, localTime(p.ObserveUntil)))
		}
	}
	statuses, _ := poolStatuses(ctx, c) // the ledger's check says what is wrong with the state folder
	for _, s := range statuses {
		if s.State == store.PoolUnhealthy {
			d.check("pool", "", fmt.Errorf("%s starts no runner: %s", s.Name, s.Reason))
		}
	}

	switch p, err := program.Stored(c); {
	case errors.Is(err, program.ErrNone) && c.Actions.Runner.Update:
		printFinding("warn", "runner", "none is stored yet; the daemon downloads it, or run `firebreak runner update`")
	case d.check("runner", p.Version+" is stored", err) && programWarning(c) != "":
		printFinding("warn", "runner", programWarning(c))
	}
}
