package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"maps"
	"math"
	"slices"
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

// Claim leases a job that is ready to start to the worker in this process, and otherwise returns ErrNoJob.
func (s *Store) Claim(ctx context.Context, id string) (Job, error) {
	jobs, err := s.ClaimAll(ctx, map[string]string{id: ""})
	if len(jobs) == 0 {
		return Job{}, cmp.Or(err, ErrNoJob)
	}
	return jobs[0], nil
}

// ClaimAll leases jobs to the workers that their ids map to. It passes over those that are not ready to start, or that another node is taking.
func (s *Store) ClaimAll(ctx context.Context, workers map[string]string) (jobs []Job, err error) {
	ids := slices.Collect(maps.Keys(workers))
	err = s.inTx(ctx, func(tx *sql.Tx) (err error) {
		now := s.now()
		jobs, err = query(ctx, tx, scanJob, `
			UPDATE jobs SET state = 'running', waits_for = '', attempt = attempt + 1, lease_expires_at = ?1, started_at = ?2
			WHERE seq `+s.among(`SELECT seq FROM jobs WHERE id `+s.among(`SELECT value FROM json_each(?3)`)+` AND`+rowState+`= 'queued' AND waits_for != 'needs'`+s.unlessLocked())+`
			RETURNING `+jobColumns, now.Add(LeaseTime).UnixMilli(), now.UnixMilli(), asJSON(&ids))
		var claimed []string
		for _, job := range jobs {
			if claimed = append(claimed, job.ID); err == nil {
				_, err = tx.ExecContext(ctx, `INSERT INTO attempts (job_id, number, worker, node) VALUES (?, ?, ?, ?)`, job.ID, job.Attempt, workers[job.ID], s.node)
			}
		}
		if err != nil {
			return err
		}
		return s.postAll(ctx, tx, claimed, Later)
	})
	if err != nil || len(jobs) == 0 {
		return nil, err
	}
	s.wake(outboxTopic) // but not the queue, whose receiver is the caller
	return jobs, nil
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
		if outcome.Conclusion != event.Error && outcome.Conclusion != event.Cancelled {
			return s.complete(ctx, tx, l, outcome)
		}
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

// complete is end for an outcome that stands whatever else is known of the job, which then need not be read.
func (s *Store) complete(ctx context.Context, tx *sql.Tx, l Lease, outcome event.Outcome) error {
	var c Commit
	err := tx.QueryRowContext(ctx, completeJob+`WHERE`+leaseHeld+`RETURNING repository_id, head_sha`,
		asJSON(&outcome), s.now().UnixMilli(), l.Job, l.Attempt).Scan(&c.RepositoryID, &c.HeadSHA)
	if errors.Is(err, sql.ErrNoRows) {
		return ErrStale
	} else if err == nil {
		err = s.post(ctx, tx, l.Job, Result, 0)
	}
	if err != nil {
		return err
	}
	return s.settle(ctx, tx, c)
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
