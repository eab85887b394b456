package actions

import (
	"cmp"
	"context"
	"errors"

	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
)

var interrupted = event.Fault(event.CauseInterrupted, "the runner was shut down")

// shutDown gives GitHub one chance to withdraw an idle runner before its VM goes.
func (l *life) shutDown(ctx context.Context) {
	var now view
	l.locked(func() { now = l.view() })
	if now.phase < busy && errors.Is(l.deregister(ctx), github.ErrBusy) || now.phase == busy {
		l.used = true
	}
	if now.completed.IsZero() {
		l.outcome = new(interrupted)
	}
}

func (l *life) destroy() (_ event.Teardown, lost bool) {
	if l.machine == nil {
		return event.Teardown{Confirmed: true}, false
	}
	err := l.machine.Destroy()
	if err != nil {
		err = l.machine.Destroy()
	}
	if errors.Is(err, ErrLost) {
		l.jobLog().Warn(err)
		return event.Teardown{Error: err.Error()}, true
	} else if err != nil {
		l.jobLog().WithError(err).Error("the runner's VM was not wholly removed")
		return event.Teardown{Error: err.Error()}, false
	}
	return event.Teardown{Confirmed: true}, false
}

// settle removes the registration and frees the runner's place. A failure is noted first, so that no successor starts before the back-off.
func (l *life) settle(ctx context.Context) {
	if l.hint == nil && l.machine != nil {
		l.hint = unreadHint(l.machine.Signals())
		l.used = l.used || l.hint != nil
	}
	var claimed bool
	l.locked(func() { claimed = len(l.claims) > 0 })
	if l.end != nil && !l.used && !claimed {
		// The registration of a runner that has had a job is busy or gone. Unless GitHub rules that out, a job may have written these last words.
		r, found, err := l.lookUp(ctx)
		l.used, l.deregistered = r.Busy || !found && !l.listened.IsZero(), !found && err == nil
		if l.failure = errors.New("a runner ended without a job: " + cmp.Or(l.end.Message, "it gave no reason")); l.listened.IsZero() {
			l.failure = errors.New("a runner ended before it reached GitHub: " + cmp.Or(l.end.Message, "it gave no reason"))
		}
	}
	if l.id != 0 && !l.deregistered && errors.Is(l.deregister(ctx), github.ErrBusy) {
		l.used = true
	}

	if l.end != nil && l.end.Exit == runner.Lost {
		l.failure = nil // which says nothing of the pool's other workers
	}

	var witnesses []Place
	l.locked(func() {
		if l.used = l.used || len(l.claims) > 0; l.failure != nil && !l.used && ctx.Err() == nil {
			witnesses = l.pool.fail(l, l.failure, l.end != nil && l.end.Exit == runner.Outdated)
		}
		if l.machine != nil && !l.deregistered {
			l.pool.scope.untidy = true
			l.pool.scope.sweepDue.ring()
		}
		l.enter(gone)
	})
	for _, place := range witnesses {
		place.Condemn(l.terms.Program.Version)
	}
	if len(witnesses) > 0 {
		l.o.Policy.Outdated(l.terms.Program.Version)
		l.pool.recheck.ring()
	}
}

func unreadHint(signals <-chan runner.Signal) *runner.Hint {
	for {
		select {
		case signal, open := <-signals:
			if !open || signal.Took != nil {
				return signal.Took
			}
		default:
			return nil
		}
	}
}
