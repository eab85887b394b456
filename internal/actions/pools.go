package actions

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// GitHub is what pools need of a *github.App.
type GitHub interface {
	Scope(ctx context.Context, name string) (github.Scope, error)
	Group(ctx context.Context, s github.Scope, name string) (github.Group, error)
	Register(ctx context.Context, s github.Scope, name string, group int64, labels []string) (github.JIT, error)
	Runners(context.Context, github.Scope) ([]github.Runner, error)
	Runner(ctx context.Context, s github.Scope, id int64) (r github.Runner, found bool, err error)
	Deregister(ctx context.Context, s github.Scope, id int64) error
	ScopeRepositories(context.Context, github.Scope) ([]github.Repository, error)
	IsPublic(context.Context, github.Repository) (bool, error)
	OpenJobs(context.Context, github.Repository) ([]github.WorkflowJob, error)
	RunJobs(ctx context.Context, r github.Repository, run int64, attempt int) ([]github.WorkflowJob, error)
	WorkflowJob(ctx context.Context, r github.Repository, id int64) (github.WorkflowJob, error)
	WorkflowRun(ctx context.Context, r github.Repository, id int64, attempt int) (github.WorkflowRun, error)
}

// Store is what pools need of a *store.Store.
type Store interface {
	SetPools(context.Context, []store.PoolStatus) error
	ClaimRunnerScopes(ctx context.Context, scopes []string) (mark string, claimed []string, err error)
	ReleaseRunnerScope(ctx context.Context, scope string) error
	BusyRunners(context.Context) ([]event.Actions, error)
}

// Options are all required.
type Options struct {
	Config *config.Config
	// Served reports whether a repository is among those that are served at present.
	Served  func(fullName string) bool
	GitHub  GitHub
	Store   Store
	Policy  Policy
	Room    Room
	Records Records
	Log     *logrus.Entry
}

// Pools keeps the runners of every pool. Each runner, pool and scope has goroutines of its own, so a slow call holds up no other.
type Pools struct {
	o      Options
	pools  []*pool
	scopes map[string]*scope
	// prefix begins the name of every runner of this daemon's, and of no other.
	prefix  string
	changed bell
	tasks   sync.WaitGroup
	// draining ends when no more runners are to start, and deposed when another controller may have taken over.
	draining, deposed context.Context //nolint:containedctx // they are signals, and belong to no call
	drain, depose     context.CancelFunc

	// mu guards all that changes, in pools, scopes and lives too. It is never held across a call to one of Options.
	mu     sync.Mutex
	demand demand
	// lives has the runners by name, from before they are registered until their records are about to be closed.
	lives map[string]*life
	// unclosed counts the runners until their records are closed.
	unclosed int
}

// New does no I/O.
func New(o Options) *Pools {
	p := &Pools{o: o, scopes: map[string]*scope{}, changed: newBell(), demand: newDemand(), lives: map[string]*life{}}
	p.deposed, p.depose = context.WithCancel(context.Background())
	p.draining, p.drain = context.WithCancel(p.deposed)
	for _, c := range o.Config.Actions.Pools {
		if p.scopes[c.Scope()] == nil {
			p.scopes[c.Scope()] = newScope(c.Scope())
		}
		p.pools = append(p.pools, &pool{Pool: c, scope: p.scopes[c.Scope()], log: o.Log.WithField("pool", c.Name), recheck: newBell()})
	}
	return p
}

// Notice takes what a delivery says of a job. It never blocks, and may come before Run.
func (p *Pools) Notice(job github.WorkflowJob) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.learn(job, delivered)
}

// Recheck has every pool ask for its terms again, as a worker has come.
func (p *Pools) Recheck() {
	for _, pool := range p.pools {
		pool.recheck.ring()
	}
}

// Drain starts no more runners, retires those that are idle, and has Run return when the others have finished.
func (p *Pools) Drain() {
	p.drain()
	p.changed.ring()
}

// StepDown drains, and leaves the registrations and the status to another controller, whose runners have the same mark.
func (p *Pools) StepDown() {
	p.depose()
	p.changed.ring()
}

func (p *Pools) drained() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.draining.Err() != nil && p.unclosed == 0
}

// until returns a context that ends with either.
func until(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Run returns when every runner is gone, once ctx has ended or a drain has begun.
func (p *Pools) Run(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	claimed, ok := p.claimScopes(ctx)
	if !ok {
		return
	}
	leading, cancel := until(ctx, p.deposed)
	defer cancel()
	for _, name := range claimed {
		if p.scopes[name] == nil {
			p.tasks.Go(func() { p.leave(leading, name) })
		}
	}
	for _, s := range p.scopes {
		p.tasks.Go(func() { p.keepPolling(ctx, s) })
		p.tasks.Go(func() { p.keepSweeping(leading, s) })
	}
	for _, pool := range p.pools {
		p.tasks.Go(func() { p.keepTerms(ctx, pool) })
	}
	pause := scheduleEvery
	if len(p.pools) == 0 {
		pause = time.Hour
	} else if p.o.Config.Fleet() {
		p.countInherited(leading)
		p.tasks.Go(func() { p.keepCountingInherited(leading) })
	}
	reports := reporter{Pools: p, due: newBell()}
	p.tasks.Go(func() { reports.run(leading) })
	for ctx.Err() == nil && !p.drained() {
		p.schedule(ctx)
		reports.due.ring()
		p.changed.wait(ctx, pause)
	}
	stop()
	if p.tasks.Wait(); p.deposed.Err() != nil {
		return
	}

	ctx, cancel = lasting(ctx)
	defer cancel()
	for _, s := range p.scopes {
		p.tasks.Go(func() { p.sweepLast(ctx, s) })
	}
	if err := reports.write(ctx, true); err != nil {
		p.o.Log.WithError(err).Warn("the status of the pools cannot be stored")
	}
	p.tasks.Wait()
}

// claimScopes comes before any registration, so that a later daemon knows where to look for what this one leaves.
func (p *Pools) claimScopes(ctx context.Context) (claimed []string, ok bool) {
	ctx, cancel := until(ctx, p.draining)
	defer cancel()
	for failures := 0; ctx.Err() == nil; failures++ {
		mark, claimed, err := p.o.Store.ClaimRunnerScopes(ctx, slices.Collect(maps.Keys(p.scopes)))
		if err == nil {
			p.prefix = "firebreak-" + mark + "-"
			return claimed, true
		}
		p.o.Log.WithError(err).Error("no pool can start until the database answers")
		sleep(ctx, backoff(failures, time.Minute, err))
	}
	return nil, false
}

// A bell tells its one listener to look again.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

func (b bell) wait(ctx context.Context, most time.Duration) {
	select {
	case <-b:
	case <-time.After(most):
	case <-ctx.Done():
	}
}

func sleep(ctx context.Context, d time.Duration) { bell(nil).wait(ctx, d) }

// backoff doubles from a second up to a limit, which only GitHub's own demand to wait can pass.
func backoff(failures int, limit time.Duration, err error) time.Duration {
	return max(min(time.Second<<min(failures, 20), limit), heldFor(err))
}

func heldFor(err error) time.Duration {
	var limited github.RateLimited
	errors.As(err, &limited)
	return limited.Wait
}

const (
	callTimeout = time.Minute
	// shutdownGrace is what each step of tidying up gets once the daemon is stopping.
	shutdownGrace = 5 * time.Second
)

// lasting returns a context for one step, which outlasts ctx by shutdownGrace.
func lasting(ctx context.Context) (context.Context, context.CancelFunc) {
	step, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	stop := context.AfterFunc(ctx, func() {
		sleep(step, shutdownGrace)
		cancel()
	})
	return step, func() {
		stop()
		cancel()
	}
}

// sentence makes a message that may quote a guest or a server fit to store and show.
func sentence(s string) string { return text.Head(text.Line(s), 1000) }
