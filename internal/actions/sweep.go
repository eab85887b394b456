package actions

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/github"
)

const (
	// sweepPause lets a registration whose reply was lost reach the list, and has one sweep serve many failures.
	sweepPause = 2 * time.Second
	// offlineGrace is how long after a runner began to listen GitHub may still call it offline.
	offlineGrace = 2 * time.Minute
	leaveBackoff = time.Hour
)

var errSomeBusy = errors.New("GitHub still counts a runner as busy whose VM has gone")

func (p *Pools) keepSweeping(ctx context.Context, s *scope) {
	var at github.Scope
	for ctx.Err() == nil {
		err := p.sweep(ctx, s, &at)
		if errors.Is(err, errSomeBusy) {
			err = nil
		}
		p.noteTrouble(ctx, s, &s.sweepError, "stale registrations cannot be removed", err)
		sleep(ctx, heldFor(err))
		s.sweepDue.wait(ctx, p.o.Config.Actions.PollEvery)
		sleep(ctx, min(sweepPause, p.o.Config.Actions.PollEvery))
	}
}

func (p *Pools) sweepLast(ctx context.Context, s *scope) {
	if !s.untidy {
		return
	}
	if err := p.sweep(ctx, s, &github.Scope{}); err != nil {
		p.o.Log.WithField("scope", s.name).WithError(err).Warn("some registrations are left until the next start")
	}
}

// leave clears a scope that has no pool any more.
func (p *Pools) leave(ctx context.Context, name string) {
	log := p.o.Log.WithField("scope", name)
	for failures := 0; ctx.Err() == nil; failures++ {
		err := p.sweep(ctx, newScope(name), &github.Scope{})
		if isFinal(err) {
			log.WithError(err).Warn("a scope that had a pool cannot be cleared; GitHub removes any runners that are left there within a day")
			err = nil
		}
		if err == nil {
			err = p.o.Store.ReleaseRunnerScope(ctx, name)
		}
		if err == nil || ctx.Err() != nil {
			return
		}
		if failures == 0 {
			log.WithError(err).Warn("a scope that had a pool is not cleared yet")
		}
		sleep(ctx, backoff(failures+3, leaveBackoff, err))
	}
}

// sweep removes this daemon's registrations that have no VM. It looks the scope up unless at has it from an earlier sweep.
func (p *Pools) sweep(ctx context.Context, s *scope, at *github.Scope) (err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	p.mu.Lock()
	s.untidy = false
	p.mu.Unlock()
	defer func() {
		if err != nil {
			*at = github.Scope{}
			p.mu.Lock()
			s.untidy = true
			p.mu.Unlock()
		}
	}()
	if at.Name == "" {
		if *at, err = p.o.GitHub.Scope(ctx, s.name); err != nil {
			return err
		}
	}
	asked := time.Now()
	all, err := p.o.GitHub.Runners(ctx, *at)
	if err != nil {
		return err
	}
	for _, r := range p.compare(s, all, asked) {
		switch failure := p.o.GitHub.Deregister(ctx, *at, r.ID); {
		case failure == nil:
			p.o.Log.WithField("runner", sentence(r.Name)).Info("removed a registration that has no VM")
		case heldFor(failure) > 0 || ctx.Err() != nil:
			return failure
		case !errors.Is(failure, github.ErrBusy):
			err = fmt.Errorf("runner %d: %w", r.ID, failure)
		case err == nil:
			err = errSomeBusy
		}
	}
	return err
}

// compare returns the stale registrations, and tells idle runners where GitHub sees them otherwise.
// A name is among the lives before it is registered and is never used again, so one that is in flight is not stale.
func (p *Pools) compare(s *scope, all []github.Runner, asked time.Time) (stale []github.Runner) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ours := map[string]github.Runner{}
	for _, r := range all {
		if strings.HasPrefix(r.Name, p.prefix) {
			ours[r.Name] = r
			if l := p.lives[r.Name]; l == nil || l.phase == gone {
				stale = append(stale, r)
			}
		}
	}
	for name, l := range p.lives {
		if l.pool.scope != s || l.phase != idle || !outdates(asked, l.since) {
			continue
		}
		switch r, listed := ours[name]; {
		case r.Busy:
			l.enter(busy)
		case !listed:
			l.unlisted = true
			l.news.ring()
		case !r.Online && asked.Sub(l.since) > offlineGrace:
			l.retire("GitHub sees it offline")
		}
	}
	return stale
}
