package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// native leaves out the jobs of GitHub Actions. They are rows for the sake of their records: GitHub plans, queues and reports them.
const native = ` origin NOT LIKE 'actions %' `

// ErrActions refuses to plan or run a job that is GitHub's.
var ErrActions = errors.New("this job is one of GitHub Actions, which only GitHub can run again or approve; use its page there")

// AddActionsJob is AddActionsJobOn for the worker in control's own process.
func (s *Store) AddActionsJob(ctx context.Context, j Job) (Job, error) {
	return s.AddActionsJobOn(ctx, j, "")
}

// AddActionsJobOn stores and leases a job that a pool's runner on some worker has taken. It is never current, and has one attempt.
func (s *Store) AddActionsJobOn(ctx context.Context, j Job, worker string) (job Job, err error) {
	err = s.inTx(ctx, func(tx *sql.Tx) error {
		r := j.Plan.Rights
		job, err = scanJob(tx.QueryRowContext(ctx, `
			INSERT INTO jobs (id, origin, installation_id, repository_id, author_id, head_sha, name, trust, policy_hash, cpus, memory, disk,
				current, state, waits_for, attempt, lease_expires_at, created_at, started_at, needs_json, trigger_json, plan_json)
			VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, FALSE, 'running', '', 1, ?, ?, ?, 'null', ?, ?) RETURNING `+jobColumns,
			newJobID(), fmt.Sprint("actions ", j.Plan.Actions.JobID), j.Installation, j.RepositoryID, j.Author, j.HeadSHA, j.Name, j.Trust, j.PolicyHash,
			r.CPUs, r.Memory, r.Disk, s.now().Add(LeaseTime).UnixMilli(), j.Created.UnixMilli(), j.Started.UnixMilli(), asJSON(&j.Trigger), asJSON(&j.Plan)).Scan)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO attempts (job_id, number, worker, node) VALUES (?, 1, ?, ?)`, job.ID, worker, s.node)
		return err
	})
	return job, err
}

// SetFinished notes when an Actions job's VM was gone. The job stays Running until it has an outcome, which can take minutes.
func (s *Store) SetFinished(ctx context.Context, l Lease, at time.Time) error {
	_, err := s.db.ExecContext(ctx, `UPDATE jobs SET finished_at = ? WHERE`+leaseHeld, at.UnixMilli(), l.Job, l.Attempt)
	return err
}

// BusyRunners describes the Actions jobs that have a VM.
func (s *Store) BusyRunners(ctx context.Context) (busy []event.Actions, _ error) {
	jobs, err := query(ctx, s.reader, scanJob, `SELECT `+jobColumns+` FROM jobs WHERE state = 'running' AND finished_at IS NULL AND NOT`+native)
	for _, j := range jobs {
		busy = append(busy, *j.Plan.Actions)
	}
	return busy, err
}

// Observed returns the completed jobs that a pool took while it was observing, newest first.
func (s *Store) Observed(ctx context.Context, pool string) ([]Job, error) {
	return query(ctx, s.reader, scanJob, `SELECT `+jobColumns+` FROM jobs WHERE NOT`+native+`AND state = 'completed'
		AND plan_json ->> 'actions' ->> 'pool' = ? AND CAST(plan_json ->> 'actions' ->> 'observing' AS BOOLEAN) ORDER BY seq DESC`, pool)
}

// ActionsURL returns the page of an Actions job on the GitHub at base, or "".
func (j Job) ActionsURL(base string) string {
	a := j.Plan.Actions
	if a == nil || a.JobID == 0 {
		return ""
	}
	return fmt.Sprintf("%s/actions/runs/%d/job/%d", j.RepositoryURL(base), a.RunID, a.JobID)
}

// RepositoryURL returns the page of the repository on the GitHub at base.
func (t Trigger) RepositoryURL(base string) string {
	owner, name, _ := strings.Cut(t.Repository, "/")
	return strings.TrimSuffix(base, "/") + "/" + url.PathEscape(owner) + "/" + url.PathEscape(name)
}

// HasVM reports whether a job takes up room.
func (j Job) HasVM() bool { return j.State == Running && j.Finished.IsZero() }
