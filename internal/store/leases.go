package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"math"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// LeaseTime is how long a claim holds without being renewed.
	LeaseTime = 30 * time.Second
	// maxLosses keeps a job that brings its worker down from doing so for ever.
	maxLosses = 2
)

// Lease is a worker's hold on one attempt at a job.
type Lease struct {
	Job     string
	Attempt int
}

// ErrStale reports a lease that has run out, or a job that has moved on.
var ErrStale = errors.New("the lease on the job is no longer held")

// ErrCompleted reports that a job has already ended.
var ErrCompleted = errors.New("the job has already completed")

var cancelled = event.Outcome{Conclusion: event.Cancelled, Cause: event.CauseCancelled, Message: "the operator cancelled the job"}

// Claim leases the oldest queued job, if its disk is no larger than room, and
// otherwise returns ErrNoJob. Smaller jobs do not overtake, so none starves.
func (s *Store) Claim(ctx context.Context, room units.Size) (job Job, err error) {
	err = s.inTx(ctx, func(tx *sql.Tx) error {
		now := s.now()
		job, err = scanJob(tx.QueryRowContext(ctx, `
			UPDATE jobs SET state = 'running', attempt = attempt + 1, lease_expires_at = ?, started_at = ?
			WHERE seq = (SELECT min(seq) FROM jobs WHERE state = 'queued') AND disk <= ?
			RETURNING `+jobColumns, now.Add(LeaseTime).UnixMilli(), now.UnixMilli(), room).Scan)
		if err != nil {
			return err
		}
		return s.syncCheck(ctx, tx, job.ID)
	})
	return job, err
}

const leaseHeld = ` id = ? AND attempt = ? AND state = 'running' `

// Renew extends a lease, and reports whether the job is to be cancelled.
func (s *Store) Renew(ctx context.Context, l Lease) (cancel bool, err error) {
	err = s.db.QueryRowContext(ctx, `UPDATE jobs SET lease_expires_at = ? WHERE`+leaseHeld+`RETURNING cancel_requested`,
		s.now().Add(LeaseTime).UnixMilli(), l.Job, l.Attempt).Scan(&cancel)
	return cancel, staleIfNone(err)
}

// Holds returns ErrStale unless the lease is the job's current one.
func (s *Store) Holds(ctx context.Context, l Lease) error {
	var seq int64
	return staleIfNone(s.db.QueryRowContext(ctx, `SELECT seq FROM jobs WHERE`+leaseHeld, l.Job, l.Attempt).Scan(&seq))
}

func staleIfNone(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return ErrStale
	}
	return err
}

// Finish ends a lease with the job's outcome. A job that a shutdown interrupted goes back into the queue.
func (s *Store) Finish(ctx context.Context, l Lease, outcome event.Outcome) error {
	return s.inTx(ctx, func(tx *sql.Tx) error {
		var cancel bool
		if err := tx.QueryRowContext(ctx, `SELECT cancel_requested FROM jobs WHERE`+leaseHeld, l.Job, l.Attempt).Scan(&cancel); err != nil {
			return staleIfNone(err)
		}
		switch {
		case cancel && (outcome.Cause == event.CauseInterrupted || outcome.Conclusion == event.Cancelled):
			return s.complete(ctx, tx, l.Job, cancelled)
		case outcome.Cause == event.CauseInterrupted:
			return requeue(ctx, tx, l.Job)
		default:
			return s.complete(ctx, tx, l.Job, outcome)
		}
	})
}

// ExpireLeases takes back the jobs whose workers have gone silent, or with all, every running
// job. Each is queued again once, and the second time fails as the runner's fault.
func (s *Store) ExpireLeases(ctx context.Context, all bool) (expired []string, err error) {
	before := s.now().UnixMilli()
	if all {
		before = math.MaxInt64
	}
	err = s.inTx(ctx, func(tx *sql.Tx) error {
		for {
			var id string
			var losses int
			var cancel bool
			err := tx.QueryRowContext(ctx, `
				UPDATE jobs SET losses = losses + 1 WHERE seq = (SELECT min(seq) FROM jobs WHERE state = 'running' AND lease_expires_at < ?)
				RETURNING id, losses, cancel_requested`, before).Scan(&id, &losses, &cancel)
			switch {
			case errors.Is(err, sql.ErrNoRows):
				return nil
			case err != nil:
			case cancel:
				err = s.complete(ctx, tx, id, cancelled)
			case losses >= maxLosses:
				err = s.complete(ctx, tx, id, event.Fault(event.CauseInterrupted, "the runner died twice while it was running this job"))
			default:
				err = requeue(ctx, tx, id)
			}
			if err != nil {
				return err
			}
			expired = append(expired, id)
		}
	})
	return expired, err
}

// Cancel completes a queued job at once. A running one stops when its worker next renews.
func (s *Store) Cancel(ctx context.Context, id string) error {
	return s.inTx(ctx, func(tx *sql.Tx) error {
		var state State
		err := tx.QueryRowContext(ctx, `UPDATE jobs SET cancel_requested = 1 WHERE id = ? RETURNING state`, id).Scan(&state)
		switch {
		case errors.Is(err, sql.ErrNoRows):
			return ErrNoJob
		case state == Completed:
			return ErrCompleted
		case state == Queued:
			return s.complete(ctx, tx, id, cancelled)
		default:
			return err
		}
	})
}

func requeue(ctx context.Context, tx *sql.Tx, id string) error {
	_, err := tx.ExecContext(ctx, `UPDATE jobs SET state = 'queued' WHERE id = ?`, id)
	return err
}

func (s *Store) complete(ctx context.Context, tx *sql.Tx, id string, outcome event.Outcome) error {
	data, err := json.Marshal(outcome)
	if err == nil {
		_, err = tx.ExecContext(ctx, `UPDATE jobs SET state = 'completed', outcome_json = ?, finished_at = ? WHERE id = ?`, string(data), s.now().UnixMilli(), id)
	}
	if err != nil {
		return err
	}
	return s.syncCheck(ctx, tx, id)
}
