package actions

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// lingerTimeout is how long a runner has to exit once GitHub has completed its job.
	lingerTimeout = 2 * time.Minute
	// askBackoff is the longest pause between one runner's questions to GitHub.
	askBackoff = 30 * time.Second
)

type phase int

const (
	starting phase = iota
	idle
	// busy is a runner that has a job, or seems to, which has not been admitted.
	busy
	running
	// ending is one whose VM is being destroyed, and gone one that holds neither room nor a place.
	ending
	gone
)

// life is one runner, from its boot until its record is closed.
type life struct {
	*Pools
	pool           *pool
	place          Place
	name           string
	target         Target
	terms          runner.Terms
	edition, epoch int
	log            *logrus.Entry
	news           bell

	// These are under the lock.
	phase           phase
	since, listened time.Time
	id              int64
	proven          bool
	// retiring is why it is to go if GitHub agrees, and refusals counts the failures to ask that.
	retiring string
	refusals int
	// unlisted says that a poll has missed its registration or, once it is running, its job.
	unlisted bool
	// claims has the jobs that GitHub has reported for it. There can be several, as a job that it does not pick up is queued again.
	claims map[int64]github.WorkflowJob
	// fresh says that they have changed since it last looked.
	fresh bool
	// completed is when the first of them was heard to be over.
	completed time.Time
	// job is the one that its record names.
	job github.WorkflowJob

	// These are its own goroutine's.
	record  Record
	machine Machine
	// hint is set once the guest has said that it has a job.
	hint         *runner.Hint
	hintedAt     time.Time
	end          *runner.End
	outcome      *event.Outcome
	used         bool
	deregistered bool
	// failure is why it did not start, or died. It counts against the pool only if there was no job.
	failure error
	// askAt is the earliest time for its next question to GitHub, and asks counts those of this phase.
	askAt time.Time
	asks  int
	// obstacle is the last error on the way to naming its job.
	obstacle error
}

func (p *Pools) newLife(pool *pool, place Place) *life {
	// GitHub allows a name 64 characters, which the longest of a pool leaves ten of.
	name := p.prefix + pool.Name + "-" + strings.ToLower(rand.Text()[:10])
	l := &life{
		Pools: p, pool: pool, place: place, name: name, target: *pool.target, terms: *pool.terms, edition: pool.edition, epoch: pool.epoch,
		log: pool.log.WithField("runner", name), news: newBell(), since: time.Now(), claims: map[int64]github.WorkflowJob{},
	}
	if worker := place.Worker(); worker != "" {
		l.log = l.log.WithField("worker", worker)
	}
	p.lives[name] = l
	p.unclosed++
	return l
}

// leaving reports whether the runner is to take no job.
func (l *life) leaving() bool { return l.draining.Err() != nil || l.place.Leaving() }

// enter and retire need the lock.
func (l *life) enter(next phase) {
	if next == busy {
		l.retiring, l.refusals = "", 0
	}
	l.phase, l.since, l.unlisted = next, time.Now(), false
	l.news.ring()
	l.changed.ring()
}

func (l *life) retire(why string) {
	l.retiring = cmp.Or(l.retiring, why)
	l.news.ring()
}

func (l *life) locked(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *life) live(ctx context.Context) {
	l.record = l.o.Records.Begin(l.target, l.place.Terms(), l.place.Worker())
	if l.begin(ctx) {
		l.watch(ctx)
	}
	l.locked(func() { l.enter(ending) })
	teardown, lost := l.destroy()
	l.place.Release()
	l.settle(ctx)
	if l.used && l.job.ID == 0 {
		l.nameAfterwards(ctx)
	}
	l.locked(func() { delete(l.lives, l.name) })
	if err := l.record.Close(ctx, Ending{Runner: l.registration(), Used: l.used, Outcome: l.outcome, Teardown: teardown, Lost: lost}); err != nil {
		l.jobLog().WithError(err).Error("the runner's record cannot be closed")
	}
	l.locked(func() { l.unclosed-- })
	l.changed.ring()
}

func (l *life) registration() github.Runner { return github.Runner{ID: l.id, Name: l.name} }

// begin boots a VM, and only then registers it, so that a host that cannot boot leaves nothing at GitHub.
func (l *life) begin(ctx context.Context) (started bool) {
	boot, cancel := context.WithTimeout(ctx, l.pool.StartTimeout)
	defer cancel()
	machine, err := l.place.Boot(boot, l.record.Add)
	if err != nil {
		if l.failure = fmt.Errorf("a VM did not boot: %w", err); errors.Is(boot.Err(), context.DeadlineExceeded) {
			l.failure = fmt.Errorf("a VM did not boot within start_timeout, %s: %w", units.Duration(l.pool.StartTimeout), err)
		}
		return false
	}
	l.machine = machine
	var wanted bool
	l.locked(func() { wanted, l.since = l.pool.offers(l.edition), time.Now() })
	if !wanted || l.leaving() || ctx.Err() != nil {
		l.deregistered = true
		return false
	}
	start, cancel := context.WithTimeout(ctx, l.pool.StartTimeout)
	defer cancel()
	step, cancel := lasting(ctx)
	defer cancel()
	jit, err := l.o.GitHub.Register(step, l.target.Scope, l.name, l.target.Group.ID, l.pool.Labels)
	if err != nil {
		l.failure, l.deregistered = err, github.HadNoEffect(err)
		return false
	}
	l.locked(func() { l.id = jit.RunnerID })
	if err := machine.Start(start, jit); err != nil {
		l.failure = fmt.Errorf("the runner did not start: %w", err)
		return false
	}
	return true
}

// watch returns when the VM is to be destroyed.
func (l *life) watch(ctx context.Context) {
	var last phase
	for {
		// What the VM has said comes first, so that nothing is done for a runner that has ended.
		select {
		case signal, open := <-l.machine.Signals():
			if l.take(signal, open) {
				return
			}
			continue
		default:
		}
		if ctx.Err() != nil {
			l.shutDown(ctx)
			return
		}
		l.mu.Lock()
		now := l.view()
		l.mu.Unlock()
		if now.phase != last {
			last, l.asks = now.phase, 0
		}
		var wake time.Time
		var over bool
		switch now.phase {
		case starting, idle:
			wake, over = l.await(ctx, now)
		case busy:
			wake, over = l.hold(ctx, now)
		default:
			wake, over = l.supervise(ctx, now)
		}
		if over {
			return
		}
		select {
		case signal, open := <-l.machine.Signals():
			if l.take(signal, open) {
				return
			}
		case outcome := <-l.record.Stops():
			l.outcome, l.failure = &outcome, errors.New("a runner was stopped: "+outcome.Message)
			return
		case <-l.news:
		case <-time.After(time.Until(wake)):
		case <-ctx.Done():
		}
	}
}

// A view is what a life's shared fields held at one moment.
type view struct {
	phase            phase
	since, completed time.Time
	retiring         string
	unlisted         bool
}

func (l *life) view() view { return view{l.phase, l.since, l.completed, l.retiring, l.unlisted} }

// take acts on a signal, and reports whether it was the last.
func (l *life) take(s runner.Signal, open bool) (ended bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !open:
		s.Ended = &runner.End{Exit: runner.Failed, Message: "its VM has gone"}
		fallthrough
	case s.Ended != nil:
		l.end, l.outcome = s.Ended, s.Ended.Outcome
		return true
	case s.Took != nil && l.hint == nil:
		l.hint, l.hintedAt, l.used = s.Took, time.Now(), true
		l.pool.prove(l, true)
		if l.phase < running {
			l.askAt, l.asks = time.Time{}, 0
			l.enter(busy)
		}
	case s.Listening && l.listened.IsZero():
		if l.listened = time.Now(); l.phase == starting {
			l.enter(idle)
		}
	}
	return false
}

// mayAsk keeps a runner's questions to GitHub apart, whatever its guest does.
func (l *life) mayAsk() bool { return !time.Now().Before(l.askAt) }

func (l *life) asked(err error) {
	l.askAt = time.Now().Add(backoff(l.asks, askBackoff, err))
	l.asks++
}

// await is a step for a runner without a job. Like the others, it says when to take the next, or that the VM is to go.
func (l *life) await(ctx context.Context, now view) (wake time.Time, over bool) {
	late := now.phase == starting
	if deadline := now.since.Add(l.pool.StartTimeout); late && time.Now().Before(deadline) {
		return deadline, false
	}
	switch {
	case !late && now.retiring == "" && !now.unlisted:
		return time.Now().Add(idleLife), false
	case !l.mayAsk():
		return l.askAt, false
	case now.unlisted:
		// A registration also goes when its job is done.
		_, found, err := l.lookUp(ctx)
		if err != nil {
			l.asked(err)
			return l.askAt, false
		}
		l.locked(func() { l.unlisted = false })
		l.deregistered, l.used = !found, !found
		return time.Now(), !found
	}
	if err := l.deregister(ctx); err != nil {
		if !errors.Is(err, github.ErrBusy) {
			l.asked(err)
			l.locked(func() { l.refusals++ })
		}
		return l.askAt, false
	}
	if late {
		l.failure = fmt.Errorf("a runner did not reach GitHub within start_timeout, %s", units.Duration(l.pool.StartTimeout))
	} else {
		l.log.Debug("retired a runner: " + now.retiring)
	}
	return wake, true
}

func (l *life) lookUp(ctx context.Context) (r github.Runner, found bool, err error) {
	ctx, cancel := lasting(ctx)
	defer cancel()
	return l.o.GitHub.Runner(ctx, l.target.Scope, l.id)
}

// deregister returns nil once GitHub can give the runner no job.
func (l *life) deregister(ctx context.Context) error {
	ctx, cancel := lasting(ctx)
	defer cancel()
	err := l.o.GitHub.Deregister(ctx, l.target.Scope, l.id)
	l.deregistered = err == nil
	if errors.Is(err, github.ErrBusy) {
		l.locked(func() {
			if l.phase < busy {
				l.enter(busy)
			}
		})
	}
	return err
}

// supervise is a step for a runner whose job has been admitted.
func (l *life) supervise(ctx context.Context, now view) (wake time.Time, over bool) {
	limit := cmp.Or(l.terms.Rights.Timeout, l.pool.Rights.Timeout)
	wake = now.since.Add(limit)
	if !now.completed.IsZero() {
		// The job is GitHub's to conclude now, whichever deadline ends the VM.
		if wake = earlier(wake, now.completed.Add(lingerTimeout)); !time.Now().Before(wake) {
			l.jobLog().Warn("the runner did not exit after its job, and is destroyed")
			return wake, true
		}
		return wake, false
	}
	if !time.Now().Before(wake) {
		l.outcome = &event.Outcome{Conclusion: event.TimedOut, Cause: event.CauseTimeout, Message: "the job reached its pool's time limit of " + units.Duration(limit)}
		return wake, true
	}
	if !now.unlisted {
		return wake, false
	}
	if l.mayAsk() {
		step, cancel := lasting(ctx)
		defer cancel()
		_, err := l.askJob(step, l.job.Repository, l.job.ID)
		l.asked(err)
		l.locked(func() {
			if l.unlisted = false; errors.Is(err, github.ErrNotFound) { // only a run that has ended can be deleted
				l.completed = time.Now()
			}
		})
	}
	return earlier(wake, l.askAt), false
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
