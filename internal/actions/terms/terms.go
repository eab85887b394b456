// Package terms decides what a pool's runners get, and which jobs may have that.
package terms

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/egress"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// observeGrace spares a job that a runner takes just as it is being replaced.
const observeGrace = 2 * time.Minute

// Offer is what hosts that are ready for a pool add to its terms.
type Offer struct {
	// Registries are where the pool's presets lead there.
	Registries []preset.Registry
	// Private is what Private makes of the pool under their own egress settings.
	Private []string
	Program program.Program
}

// Hosts are the workers' hosts.
type Hosts interface {
	// Prepare has them get the image and the program. It fails if none is ready.
	Prepare(context.Context, actions.Target, runner.Terms) (Offer, error)
	Outdated(version string)
}

// Policy is the daemon's actions.Policy.
type Policy struct {
	// config returns the one that is in force.
	config  func() *config.Config
	service service
	hosts   Hosts
	log     *logrus.Entry
	// observing has the names of the pools whose last terms were so.
	observing sync.Map
}

// New does no I/O.
func New(current func() *config.Config, app Meta, hosts Hosts, log *logrus.Entry) *Policy {
	c := current()
	return &Policy{config: current, service: service{meta: app, fixed: slices.Concat(ownHosts(c.GitHub), c.Actions.Hosts), log: log}, hosts: hosts, log: log}
}

// Terms has the image built or pulled too, so that no runner's time to start is spent on that.
func (p *Policy) Terms(ctx context.Context, pool actions.Target) (t runner.Terms, err error) {
	t = runner.Terms{Pool: pool.Name, Rights: pool.Rights, Credentials: pool.Credentials, Observing: time.Now().Before(pool.ObserveUntil)}
	p.noteObserving(pool.Pool, t.Observing)
	if t.Service, err = p.service.hosts(ctx, pool.Scope); err != nil {
		return t, err
	}
	c := p.config()
	t.Limits = c.Limits.Record()
	secrets, err := c.Credentials.Load(pool.Credentials)
	if err == nil {
		err = egress.Hold{Service: t.Service}.Check(secrets)
	}
	if err != nil {
		return t, err
	}
	if t.Observing && !t.Rights.Egress.Covers(policy.Everything) {
		t.Rights.Trial = policy.Policy{policy.Everything}
		t.Rights.Egress = slices.Concat(t.Rights.Egress, t.Rights.Trial)
	}
	offer, err := p.hosts.Prepare(ctx, pool, t)
	if err != nil {
		return t, err
	}
	t.Registries, t.Program = offer.Registries, offer.Program
	t.Private = slices.Compact(slices.Sorted(slices.Values(slices.Concat(Private(c.Egress, t), offer.Private))))
	if way := publicWayIn(pool); way != "" && closedToPublic(pool, t) {
		return t, fmt.Errorf("it has %s, and any fork's pull request could name its labels: %s; or take those out of the pool, or set allow_public: true", listed(t.Private), way)
	}
	return t, nil
}

// Admit asks again what Terms did, as a repository can be made public, or put in the group, while a runner waits.
func (p *Policy) Admit(pool actions.Target, t runner.Terms, job actions.Job) error {
	name := job.Repository.FullName
	switch {
	case !pool.Covers(name):
		return fmt.Errorf("GitHub gave the runner a job of %s, which is outside %s", text.Line(name), pool.Pool.Scope())
	case !p.config().Repositories.Match(name):
		return fmt.Errorf(`%s is not among the repositories that are served; add it to "repositories", or take it out of the pool's runner group`, text.Line(name))
	case job.Run.Public && closedToPublic(pool, t):
		return errors.New("the repository is public, and the pool has credentials or private hosts; use another pool, or set allow_public: true on this one")
	case t.Observing && time.Since(pool.ObserveUntil) > observeGrace:
		return errors.New("the runner is from before the pool's observation ended, and would let the job reach every host; run the job again")
	}
	return nil
}

// Outdated has a newer release looked for.
func (p *Policy) Outdated(version string) { p.hosts.Outdated(version) }

func (p *Policy) noteObserving(pool config.Pool, now bool) {
	was, _ := p.observing.Swap(pool.Name, now)
	switch log := p.log.WithField("pool", pool.Name); {
	case now && was != true:
		log.Warnf("the pool is observing until %s: its jobs may reach every public host, and send anything there", pool.ObserveUntil.Format(time.RFC3339))
	case !now && was == true:
		log.Warnf("the pool's observation has ended, and its egress is enforced; `firebreak pools allowlist %s` prints what its jobs needed", pool.Name)
	}
}

func listed(phrases []string) string {
	const most = 5
	if len(phrases) > most {
		phrases = append(phrases[:most:most], "more")
	}
	if last := len(phrases) - 1; last > 0 {
		return strings.Join(phrases[:last], ", ") + " and " + phrases[last]
	}
	return strings.Join(phrases, "")
}
