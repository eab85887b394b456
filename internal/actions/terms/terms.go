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

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/egress"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// observeGrace spares a job that a runner takes just as it is being replaced.
const observeGrace = 2 * time.Minute

// Programs is a program.Keeper.
type Programs interface {
	Current(context.Context, github.Scope) (program.Program, error)
	Outdated(version string)
}

// Host is a machine.Host.
type Host interface {
	Prepare(ctx context.Context, image string) (_ images.Image, initramfs string, _ error)
	OperatorAccess(ctx context.Context, r jobfile.Rights, credentials []string) (machine.Access, error)
}

// Policy is the daemon's actions.Policy.
type Policy struct {
	config   *config.Config
	service  service
	programs Programs
	host     Host
	log      *logrus.Entry
	// observing has the names of the pools whose last terms were so.
	observing sync.Map
}

// New does no I/O.
func New(c *config.Config, app Meta, programs Programs, host Host, log *logrus.Entry) *Policy {
	return &Policy{config: c, service: service{meta: app, fixed: slices.Concat(ownHosts(c.GitHub), c.Actions.Hosts), log: log}, programs: programs, host: host, log: log}
}

// Terms has the image built or pulled too, so that no runner's time to start is spent on that.
func (p *Policy) Terms(ctx context.Context, pool actions.Target) (t runner.Terms, err error) {
	t = runner.Terms{Pool: pool.Name, Rights: pool.Rights, Credentials: pool.Credentials, Observing: time.Now().Before(pool.ObserveUntil)}
	p.noteObserving(pool.Pool, t.Observing)
	if t.Service, err = p.service.hosts(ctx, pool.Scope); err != nil {
		return t, err
	}
	if _, _, err := p.host.Prepare(ctx, pool.Rights.Image); err != nil {
		return t, err
	}
	access, err := p.host.OperatorAccess(ctx, pool.Rights, pool.Credentials)
	if err == nil {
		err = egress.Hold{Service: t.Service}.Check(access.Credentials)
	}
	if err != nil {
		return t, err
	}
	t.Registries = access.Registries
	t.Private = private(p.config.Egress, t)
	if t.Observing && !t.Rights.Egress.Covers(policy.Everything) {
		t.Rights.Trial = policy.Policy{policy.Everything}
		t.Rights.Egress = slices.Concat(t.Rights.Egress, t.Rights.Trial)
	}
	if way := publicWayIn(pool); way != "" && closedToPublic(pool, t) {
		return t, fmt.Errorf("it has %s, and any fork's pull request could name its labels: %s; or take those out of the pool, or set allow_public: true", listed(t.Private), way)
	}
	t.Program, err = p.programs.Current(ctx, pool.Scope)
	return t, err
}

// Admit asks again what Terms did, as a repository can be made public, or put in the group, while a runner waits.
func (p *Policy) Admit(pool actions.Target, t runner.Terms, job actions.Job) error {
	name := job.Repository.FullName
	switch {
	case !pool.Covers(name):
		return fmt.Errorf("GitHub gave the runner a job of %s, which is outside %s", text.Line(name), pool.Pool.Scope())
	case !p.config.Repositories.Match(name):
		return fmt.Errorf(`%s is not among the repositories that are served; add it to "repositories", or take it out of the pool's runner group`, text.Line(name))
	case job.Run.Public && closedToPublic(pool, t):
		return errors.New("the repository is public, and the pool has credentials or private hosts; use another pool, or set allow_public: true on this one")
	case t.Observing && time.Since(pool.ObserveUntil) > observeGrace:
		return errors.New("the runner is from before the pool's observation ended, and would let the job reach every host; run the job again")
	}
	return nil
}

// Outdated has a newer release looked for.
func (p *Policy) Outdated(version string) { p.programs.Outdated(version) }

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
