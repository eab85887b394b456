package actions

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
)

const (
	termsEvery = 15 * time.Second
	// termsBackoff is short because asking is cheap, and an operator who has mended the cause is waiting.
	termsBackoff = time.Minute
	// targetLife is how long the last word on a scope and group serves while GitHub does not answer.
	targetLife   = 10 * time.Minute
	startBackoff = 5 * time.Minute
	// forgiveAfter is how long a pool must go without a failure, or a job, for its next back-off to begin anew.
	forgiveAfter = 3 * startBackoff
	// outdatedTries is how many runners in a row GitHub must refuse for their version.
	outdatedTries = 3
)

// pool has one pool's terms and health.
type pool struct {
	config.Pool
	scope   *scope
	log     *logrus.Entry
	recheck bell

	// target and terms are nil until they have first been had. What they point to never changes.
	target *Target
	terms  *runner.Terms
	// edition counts the times that they have come to differ.
	edition int
	// refusal is why there are no terms now.
	refusal        string
	refusalRetryAt time.Time

	// failure is why the last runner did not start, until a later one has.
	failure           string
	failures          int
	failedAt, retryAt time.Time
	// epoch grows with each failure that counts, so that runners which fail together count once.
	epoch int
	// refused has the places of the runners that GitHub has refused for the present program's version, and outdated says that those were enough.
	refused  []Place
	outdated string

	queued int
	lacks  string
	// inherited counts the busy runners that another controller started.
	inherited int
}

// isFor reports whether the pool's scope and group include a repository, as far as is known.
func (pool *pool) isFor(r github.Repository) bool {
	return pool.Covers(r.FullName) && (pool.target == nil || !pool.target.Group.Selected ||
		slices.ContainsFunc(pool.target.Group.Repositories, func(l github.Listed) bool { return l.ID == r.ID }))
}

// offers reports whether runners with this edition of the terms are still wanted.
func (pool *pool) offers(edition int) bool {
	return pool.terms != nil && edition == pool.edition && pool.refusal == "" && pool.outdated == "" &&
		(!pool.terms.Observing || pool.ObserveUntil.IsZero() || time.Now().Before(pool.ObserveUntil))
}

func (pool *pool) trouble() (reason string, retryAt time.Time) {
	switch {
	case pool.refusal != "":
		return pool.refusal, pool.refusalRetryAt
	case pool.outdated != "":
		return pool.outdated, time.Time{}
	case pool.failure != "":
		return pool.failure, pool.retryAt
	}
	return "", time.Time{}
}

func (p *Pools) keepTerms(ctx context.Context, pool *pool) {
	var target Target
	var found time.Time
	for failures := 0; ; {
		var terms runner.Terms
		var err error
		if time.Since(found) >= p.o.Config.Actions.PollEvery {
			var now Target
			if now, err = p.findTarget(ctx, pool.Pool); err == nil {
				target, found = now, time.Now()
			} else if isFinal(err) {
				found = time.Time{}
			}
		}
		held := heldFor(err)
		if err == nil || time.Since(found) < targetLife {
			terms, err = p.o.Policy.Terms(ctx, target)
		}
		if ctx.Err() != nil {
			return
		}
		wait := min(termsEvery, p.o.Config.Actions.PollEvery)
		p.mu.Lock()
		if err == nil {
			failures = 0
			pool.adopt(target, terms)
		} else {
			failures++
			wait = max(backoff(failures, termsBackoff, err), held)
			if p.draining.Err() == nil { // after which its workers go, and it starts no runner anyway
				pool.refusal, pool.refusalRetryAt = sentence(err.Error()), time.Now().Add(wait)
			}
		}
		p.mu.Unlock()
		p.changed.ring()
		if left := time.Until(pool.ObserveUntil); err == nil && terms.Observing && !pool.ObserveUntil.IsZero() {
			wait = min(wait, max(left, time.Second))
		}
		pool.recheck.wait(ctx, max(wait, held))
	}
}

func (p *Pools) findTarget(ctx context.Context, c config.Pool) (t Target, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	t.Pool = c
	if t.Scope, err = p.o.GitHub.Scope(ctx, c.Scope()); err == nil {
		t.Group, err = p.o.GitHub.Group(ctx, t.Scope, c.Group)
	}
	return t, err
}

func (pool *pool) adopt(target Target, terms runner.Terms) {
	if pool.terms != nil {
		before := *pool.terms
		before.Program.Expires = terms.Program.Expires
		if !reflect.DeepEqual(before, terms) || target.Scope != pool.target.Scope || target.Group.ID != pool.target.Group.ID {
			pool.edition++
		}
		// A refusal is only its worker's word, so it goes with that worker.
		pool.refused = slices.DeleteFunc(pool.refused, Place.Gone)
		if !pool.runs(terms) || pool.outdated != "" && len(pool.refused) < outdatedTries {
			pool.refused, pool.outdated, pool.failures, pool.retryAt = nil, "", 0, time.Now()
		}
	}
	pool.target, pool.terms, pool.refusal = &target, &terms, ""
}

// runs reports whether some terms have the pool's present program.
func (pool *pool) runs(t runner.Terms) bool {
	return t.Program.Version == pool.terms.Program.Version && t.Program.Digest == pool.terms.Program.Digest
}

// fail notes a runner that ended without ever having had a job. If that has shown its version to be outdated, it returns the places that said so.
func (pool *pool) fail(l *life, why error, outdated bool) (witnesses []Place) {
	if !pool.runs(l.terms) {
		return nil
	}
	if l.epoch == pool.epoch {
		if time.Since(pool.failedAt) > forgiveAfter {
			pool.failures = 0
		}
		pool.epoch++
		pool.failures++
		pool.failure, pool.failedAt = sentence(why.Error()), time.Now()
		pool.retryAt = pool.failedAt.Add(backoff(pool.failures, startBackoff, why))
	}
	if outdated {
		pool.refused = append(pool.refused, l.place)
	}
	if len(pool.refused) < outdatedTries || pool.outdated != "" {
		return nil
	}
	pool.outdated = sentence(fmt.Sprintf("GitHub no longer accepts version %s of its runner; get a newer one with `firebreak runner update` or `firebreak runner import` (%v)",
		cmp.Or(l.terms.Program.Version, "unknown"), why))
	return slices.Clone(pool.refused)
}

// prove notes a runner that has stayed listening, or has got a job. Only a job shows that failures are over.
func (pool *pool) prove(l *life, byJob bool) {
	l.proven = true
	if l.listened.Before(pool.failedAt) && l.epoch != pool.epoch || !pool.runs(l.terms) {
		return
	}
	if pool.failure = ""; byJob {
		pool.failures = 0
		if pool.outdated == "" { // which needs its witnesses, to end when they leave
			pool.refused = nil
		}
	}
}
