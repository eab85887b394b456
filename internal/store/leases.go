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
	defer wakeUp(s.outboxChanged) // but not the queue, whose receiver is the caller
	err = s.inTx(ctx, func(tx *sql.Tx) error {
		now := s.now()
		job, err = scanJob(tx.QueryRowContext(ctx, `
			UPDATE jobs SET state = 'running', waits_for = '', attempt = attempt + 1, lease_expires_at = ?, started_at = ?
			WHERE id = ? AND state = 'queued' AND waits_for != 'needs'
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

const leaseHeld = ` id = ? AND attempt = ? AND state = 'running' `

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
	return s.change(ctx, func(tx *sql.Tx) error {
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

// ExpireLeases takes back the jobs whose workers have gone silent, or with all, every running job. That is a fault of the runner's.
func (s *Store) ExpireLeases(ctx context.Context, all bool) (expired []Lease, err error) {
	before := s.now().UnixMilli()
	if all {
		before = math.MaxInt64
	}
	err = s.change(ctx, func(tx *sql.Tx) error {
		jobs, err := query(ctx, tx, scanJob, `SELECT `+jobColumns+` FROM jobs WHERE state = 'running' AND lease_expires_at < ?`, before)
		for _, job := range jobs {
			job.Faults++
			err = errors.Join(err, s.end(ctx, tx, job, event.Fault(event.CauseInterrupted, "the runner died while it was running this job")))
			expired = append(expired, Lease{job.ID, job.Attempt})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return expired, nil
}

// end ends an attempt.
func (s *Store) end(ctx context.Context, tx *sql.Tx, job Job, outcome event.Outcome) error {
	if _, err := tx.ExecContext(ctx, `UPDATE jobs SET state = 'queued', faults = ? WHERE id = ?`, job.Faults, job.ID); err != nil {
		return err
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
