package store

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
)

const (
	// LeaseTime is how long a claim holds without being renewed.
	LeaseTime = 30 * time.Second
	// renewalGrace is how long workers get to renew, once PostgreSQL is back. While it was away, none could.
	renewalGrace = 10 * time.Second
	// maxFaults has a runner's fault retried once. A job that brings one about cannot then do so for ever.
	maxFaults = 2
)

// Lease is a worker's hold on one attempt at a job.
type Lease struct {
	Job     string
	Attempt int
}

// ErrStale reports a lease that has run out, or a job that has moved on.
var ErrStale = errors.New("the lease on the job is no longer held")

// Claim leases a job that is ready to start, and otherwise returns ErrNoJob.
func (s *Store) Claim(ctx context.Context, id string) (job Job, err error) {
	defer s.wake(outboxTopic) // but not the queue, whose receiver is the caller
	err = s.inTx(ctx, func(tx *sql.Tx) error {
		now := s.now()
		job, err = scanJob(tx.QueryRowContext(ctx, `
			UPDATE jobs SET state = 'running', waits_for = '', attempt = attempt + 1, lease_expires_at = ?, started_at = ?
			WHERE id = ? AND`+rowState+`= 'queued' AND waits_for != 'needs'
			RETURNING `+jobColumns, now.Add(LeaseTime).UnixMilli(), now.UnixMilli(), id).Scan)
		if err != nil {
			return err
		}
		if err := s.openAttempt(ctx, tx, id); err != nil {
			return err
		}
		return s.post(ctx, tx, id, Later, 0)
	})
	return job, err
}

const leaseHeld = ` id = ? AND attempt = ? AND` + rowState + `= 'running' `

// Renew extends a lease, and reports whether the job is to be cancelled.
func (s *Store) Renew(ctx context.Context, l Lease) (cancel bool, err error) {
	err = s.db.QueryRowContext(ctx, `UPDATE jobs SET lease_expires_at = ? WHERE`+leaseHeld+`RETURNING cancel_json IS NOT NULL`,
		s.now().Add(LeaseTime).UnixMilli(), l.Job, l.Attempt).Scan(&cancel)
	if errors.Is(err, sql.ErrNoRows) {
		return false, ErrStale
	}
	return cancel, err
}

// Finish ends a lease with the job's outcome. A job that a shutdown
// interrupted goes back into the queue, and so, once, does one that the runner failed. No Actions job does.
func (s *Store) Finish(ctx context.Context, l Lease, outcome event.Outcome) error {
	return s.changeJob(ctx, l.Job, func(tx *sql.Tx) error {
		job, err := scanJob(tx.QueryRowContext(ctx, `SELECT `+jobColumns+` FROM jobs WHERE`+leaseHeld, l.Job, l.Attempt).Scan)
		if errors.Is(err, ErrNoJob) {
			return ErrStale
		} else if err != nil {
			return err
		}
		if outcome.Conclusion == event.Error && outcome.Cause != event.CauseInterrupted {
			job.Faults++
		}
		return s.end(ctx, tx, job, outcome)
	})
}

// ExpireLeases takes back the jobs whose workers have gone silent. That is a fault of the runner's.
// With all, on SQLite, it takes every running job. Those that it returns have been taken, even if there is an error.
func (s *Store) ExpireLeases(ctx context.Context, all bool) (expired []Lease, err error) {
	defer s.wakeHere(queueTopic | outboxTopic)
	now := s.now()
	before := now.UnixMilli()
	if s.postgres {
		if booted, returned, ok := s.session.Steady(); !ok || now.Sub(booted) < renewalGrace || now.Sub(returned) < renewalGrace {
			return nil, nil
		}
	} else if all {
		before = math.MaxInt64
	}
	silent, err := query(ctx, s.db, func(scan scanner) (l Lease, err error) {
		err = scan(&l.Job, &l.Attempt)
		return l, err
	}, `SELECT id, attempt FROM jobs WHERE state = 'running' AND lease_expires_at < ? ORDER BY lease_expires_at`, before)
	for _, l := range silent {
		switch err := s.expire(ctx, l, before); {
		case err == nil:
			expired = append(expired, l)
		case !errors.Is(err, ErrNoJob):
			return expired, err
		}
	}
	return expired, err
}

// expire returns ErrNoJob if the lease has been renewed or ended meanwhile.
func (s *Store) expire(ctx context.Context, l Lease, before int64) error {
	return s.changeJob(ctx, l.Job, func(tx *sql.Tx) error {
		job, err := scanJob(tx.QueryRowContext(ctx, `SELECT `+jobColumns+` FROM jobs WHERE`+leaseHeld+`AND lease_expires_at < ?`+s.forUpdate(), l.Job, l.Attempt, before).Scan)
		if err != nil {
			return err
		}
		job.Faults++
		return s.end(ctx, tx, job, event.Fault(event.CauseInterrupted, "the runner died while it was running this job"))
	})
}

// end ends an attempt.
func (s *Store) end(ctx context.Context, tx *sql.Tx, job Job, outcome event.Outcome) error {
	if outcome.Conclusion == event.Error {
		if _, err := tx.ExecContext(ctx, `UPDATE jobs SET state = 'queued', faults = ? WHERE id = ?`, job.Faults, job.ID); err != nil {
			return err
		}
	}
	switch fault := outcome.Conclusion == event.Error; {
	case job.Cancel != nil && (fault || outcome.Conclusion == event.Cancelled):
		outcome = *job.Cancel
	case fault && outcome.Cause != event.CauseLimit && job.Faults < maxFaults && job.Plan.Actions == nil:
		return s.post(ctx, tx, job.ID, Progress, 0)
	}
	if err := s.setOutcome(ctx, tx, job.ID, outcome, Result); err != nil {
		return err
	}
	return s.settle(ctx, tx, job.Commit)
}
