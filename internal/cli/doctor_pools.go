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
	"github.com/firebreak-ci/firebreak/internal/text"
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
			d.warn("pool", fmt.Sprintf("%s: %s", p.Name, warning))
		}
		if time.Now().Before(p.ObserveUntil) {
			d.warn("pool", fmt.Sprintf("%s is observing until %s, so its jobs may reach every public host", p.Name, localTime(p.ObserveUntil)))
		}
	}
	statuses, _ := poolStatuses(ctx, c) // the ledger's check says what is wrong with the state folder
	for _, s := range statuses {
		if s.State == store.PoolUnhealthy {
			d.check("pool", "", fmt.Errorf("%s starts no runner: %s", s.Name, s.Reason))
		}
	}
	d.examineProgram(c, statuses)
}

// examineProgram looks at this host's runner program, or if it has none, at what the pools say of their workers'.
func (d *doctor) examineProgram(c *config.Config, pools []store.PoolStatus) {
	p, err := program.Stored(c)
	found := p.Version + " is stored"
	switch i := slices.IndexFunc(pools, func(s store.PoolStatus) bool { return s.Program != "" }); {
	case !errors.Is(err, program.ErrNone):
	case i >= 0:
		found, err = "the workers have "+text.Line(pools[i].Program), nil
	case len(c.Actions.Pools) == 0:
		return // a worker's file need not say whether it will be asked for runners
	case c.Actions.Runner.Update:
		d.warn("runner", "none is stored yet; the daemon downloads it, or run `firebreak runner update`")
		return
	}
	if warning := programWarning(c, pools); d.check("runner", found, err) && warning != "" {
		d.warn("runner", warning)
	}
}
