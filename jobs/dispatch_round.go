package jobs

import (
	"context"
	"errors"
	"time"

	"github.com/firebreak-ci/firebreak/internal/store"
)

func (a answer) waits() bool { return errors.Is(a.err, store.ErrNoJob) }

// round gives jobs to the claims that it can, and answers each. It reports whether another should follow at once.
func (s *Service) round(ctx context.Context, claims []*waitingClaim, workers roster) (again bool) {
	ctx, cancel := context.WithTimeout(ctx, store.LeaseTime)
	defer cancel()
	d := &s.dispatcher
	again, err := s.match(ctx, claims, workers)
	if err != nil {
		d.read = time.Time{} // turns may be ahead of the database
	}
	unserved := false
	for _, c := range claims {
		if c.answer.attempt == nil {
			if unserved = true; err != nil {
				c.answer.err = err
			}
		}
	}
	if unserved && !again {
		s.rush.end(unclaimed)
	}
	return again
}

func (s *Service) match(ctx context.Context, claims []*waitingClaim, workers roster) (again bool, err error) {
	d, now := &s.dispatcher, time.Now()
	if d.refused() != "" {
		return false, nil
	}
	alone := !s.config.Fleet() && workers.connected(now) <= 1
	if err := s.readQueue(ctx, alone); err != nil {
		return false, err
	}
	state := d.reads + d.changesSeen
	var bids []*bid
	for _, c := range claims {
		if c.settled != state {
			bids = append(bids, &bid{member: member{Worker: c.who, free: c.free}, claim: c})
		}
	}
	m := matching{turns: &d.turns, workers: workers, now: now, behind: func(c store.Contender) ([]store.Contender, error) {
		return s.store.Behind(ctx, c, readAheadJobs)
	}}
	if err := m.run(bids); err != nil {
		return false, err
	}
	if again, err = s.grant(ctx, bids, alone); err != nil {
		return false, err
	}
	d.mu.Lock()
	for _, b := range bids {
		if !b.hopeful {
			b.claim.settled = state
		}
		lacking := b.lacking && b.job.ID == ""
		if m := d.members[b.Name]; m != nil {
			m.lacking = lacking
		}
		if b.Name == "" {
			s.backlog.Store(lacking)
		}
		if lacking {
			b.claim.answer.err = errNoRoom
		} else if b.claim.answer.attempt == nil {
			b.claim.answer.err = store.ErrNoJob
		}
	}
	d.mu.Unlock()
	return again, s.tellWants(ctx, m.blocked, alone)
}

// readQueue brings turns up to date, unless it is too soon for that.
func (s *Service) readQueue(ctx context.Context, alone bool) error {
	d := &s.dispatcher
	select {
	case <-s.store.QueueChanged():
		d.stale = true
	default:
	}
	// Nothing tells of a command's change to SQLite, and a notice from another node can be lost.
	age := time.Since(d.read)
	if d.stale = d.stale || age >= s.claimWait; !d.stale || age < d.rest {
		return nil
	}
	contenders, err := s.store.Contenders(ctx)
	if d.stale = false; err != nil {
		return err
	}
	d.turns.see(contenders)
	d.keepPromises(alone)
	d.read, d.rest = time.Now(), 0
	d.reads++
	// A running job costs far less to read than a line.
	if lines := len(d.turns.lines); lines+(len(contenders)-lines)/8 > smallQueue {
		d.rest = min(longestRest, restPerLine*time.Duration(lines+(len(contenders)-lines)/8))
	}
	return nil
}

// grant leases the bids' jobs in one transaction. It reports whether any had been taken or cancelled meanwhile.
func (s *Service) grant(ctx context.Context, bids []*bid, alone bool) (missed bool, err error) {
	byJob, workers := map[string]*bid{}, map[string]string{}
	for _, b := range bids {
		if b.job.ID != "" {
			byJob[b.job.ID], workers[b.job.ID] = b, b.Name
		}
	}
	if len(workers) == 0 {
		return false, nil
	}
	s.claiming.Lock()
	defer s.claiming.Unlock()
	if s.dispatcher.refused() != "" {
		s.dispatcher.read = time.Time{}
		return false, nil
	}
	// Among many workers some job is always starting, and not on this host.
	if alone {
		s.rush.begin(unclaimed) // the claim wakes the outbox
	}
	jobs, err := s.store.ClaimAll(ctx, workers)
	for _, job := range jobs {
		b := byJob[job.ID]
		s.metrics.Claimed(job, b.job.WaitsFor)
		a := &attempt{job: job, worker: b.Name, claimed: time.Now()}
		a.publishing.Go(func() {
			s.publish(context.WithoutCancel(ctx), a, len(s.credentialsFor(job)) > 0)
		})
		s.attempts.Store(a.lease(), a)
		if b.claim.answer = (answer{attempt: a}); alone {
			s.rush.begin(a.lease())
		}
	}
	if missed = len(jobs) < len(workers); missed {
		// A row that was only locked is still queued. Others go first, so that it is not tried without a pause.
		s.dispatcher.stale, s.dispatcher.rest = true, max(s.dispatcher.rest, missRest)
	}
	return missed, err
}
