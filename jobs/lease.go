package jobs

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// moment is a time that goroutines share. It is zero until it is first set.
type moment struct{ at atomic.Pointer[time.Time] }

func (m *moment) set(t time.Time) { m.at.Store(&t) }

// since counts from otherwise if the moment is not set.
func (m *moment) since(otherwise time.Time) time.Duration {
	if t := m.at.Load(); t != nil {
		return time.Since(*t)
	}
	return time.Since(otherwise)
}

// held returns an attempt whose lease is still its worker's. Any node of a fleet can take back one that has run out,
// so after a while without a renewal only the database knows.
func (s *Service) held(ctx context.Context, l store.Lease) (*attempt, error) {
	a, err := s.attempt(l)
	if err != nil {
		return nil, err
	}
	a.heard.set(time.Now())
	if a.renewed.since(a.claimed) < s.leaseTime*5/6 {
		return a, nil
	}
	if _, err := s.extend(ctx, a); err != nil {
		return nil, err
	}
	return a, nil
}

// readyFor is held for events, which are lost if it fails. A fleet's database may be away for a moment, so
// what recording them needs of that is tried for as long as the lease lasts.
func (s *Service) readyFor(ctx context.Context, l store.Lease, events []event.Event) (*attempt, error) {
	a, err := s.attempt(l)
	if err != nil {
		return nil, err
	}
	if !s.config.Fleet() {
		_, err = s.held(ctx, l)
	}
	for again := s.config.Fleet(); again; {
		err = s.prepare(ctx, a, slices.ContainsFunc(events, s.bringsPrivate))
		again = link.Passing(err) && a.renewed.since(a.claimed) < s.leaseTime && sleep(ctx, retryPause)
	}
	if err != nil && !errors.Is(err, store.ErrStale) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.unrecorded = true
	}
	return a, err
}

// extend renews a lease. If that has been taken back, the record ends there.
func (s *Service) extend(ctx context.Context, a *attempt) (cancel bool, err error) {
	asked := time.Now()
	a.heard.set(asked)
	if cancel, err = s.store.Renew(ctx, a.lease()); err == nil {
		a.renewed.set(asked)
	} else if errors.Is(err, store.ErrStale) && !a.ending() {
		s.abandon(context.WithoutCancel(ctx), a)
	}
	return cancel, err
}

// ending reports whether the job's row may have ended by this attempt's own doing, which leaves its record open for the teardown.
func (a *attempt) ending() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.outcome != nil || !a.gone.IsZero()
}

// abandon closes a record as incomplete.
func (s *Service) abandon(ctx context.Context, a *attempt) {
	if err := s.closeRecord(ctx, a, nil); err != nil {
		s.log.WithField("job", a.job.ID).WithError(err).Error("the job's record could not be closed")
	}
}

// expireLeases takes back the jobs whose workers have gone silent, or with all, every running job.
func (s *Service) expireLeases(ctx context.Context, all bool) error {
	expired, err := s.store.ExpireLeases(ctx, all)
	for _, l := range expired {
		s.log.WithField("job", l.Job).Warn("job lost its worker")
		s.metrics.LeaseLost()
		if a, stale := s.attempt(l); stale == nil {
			s.abandon(ctx, a)
		}
	}
	if err != nil {
		return err
	}
	// These have been taken back by another node, or their workers went silent between the outcome and the teardown.
	for _, open := range s.attempts.Range {
		a := open.(*attempt)
		if a.heard.since(a.claimed) < s.leaseTime {
			continue
		}
		if job, err := s.store.Job(ctx, a.job.ID); err != nil {
			return err
		} else if job.State != store.Running || job.Attempt != a.job.Attempt {
			s.abandon(ctx, a)
		}
	}
	return nil
}
