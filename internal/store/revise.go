package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// Revision is a change to the jobs of one commit.
type Revision struct {
	// Add is queued in order, but for the jobs that have an Outcome. Each replaces the current job of its name and trust.
	Add []Job
	// Resolve gives new outcomes, by id, to jobs that completed without running.
	Resolve map[string]event.Outcome
}

// QueueLimits bounds the queued jobs of a repository, and those of one author in it.
type QueueLimits struct{ Repository, Author int }

// Revise shows revise a commit's current jobs, and makes the change that it returns. It returns the jobs that were added.
// revise may be called more than once, and only its last answer counts.
func (s *Store) Revise(ctx context.Context, c Commit, limits QueueLimits, revise func(current []Job) Revision) (added []Job, err error) {
	return s.MoveAndRevise(ctx, Move{To: Trigger{Commit: c}}, limits, revise)
}

// MoveAndRevise is MoveHead and then Revise of the new head, in one commit. In
// that order the older commit's jobs have left the queue when the new ones are counted against its limits.
func (s *Store) MoveAndRevise(ctx context.Context, m Move, limits QueueLimits, revise func(current []Job) Revision) (added []Job, err error) {
	c := m.To.Commit
	err = s.changeRepository(ctx, c.RepositoryID, func(tx *sql.Tx) error {
		if err := s.moveHead(ctx, tx, m); err != nil {
			return err
		}
		current, err := currentJobs(ctx, tx, c, s.forUpdate())
		if err != nil {
			return err
		}
		revision := revise(current)
		added = slices.Clone(revision.Add)
		if err := limit(ctx, tx, added, limits); err != nil {
			return err
		}
		for i := range added {
			if err := s.insertJob(ctx, tx, &added[i]); err != nil {
				return err
			}
		}
		for id, outcome := range revision.Resolve {
			// Last of all, or for a moment the commit would show only a Check that passes.
			if err := s.setOutcome(ctx, tx, id, outcome, Later); err != nil {
				return err
			}
		}
		return s.settle(ctx, tx, c)
	})
	return added, err
}

// limit gives an outcome to the jobs that would overfill the queue. They have one repository and author.
func limit(ctx context.Context, tx *sql.Tx, jobs []Job, limits QueueLimits) error {
	if len(jobs) == 0 {
		return nil
	}
	var queued, own int
	err := tx.QueryRowContext(ctx, `SELECT count(*), count(*) FILTER (WHERE author_id = ?) FROM jobs WHERE state = 'queued' AND repository_id = ?`,
		jobs[0].Author, jobs[0].RepositoryID).Scan(&queued, &own)
	full := func(whose string, count int, key string) *event.Outcome {
		return new(event.Fault(event.CauseLimit, fmt.Sprintf("%s already has %d jobs waiting (limits.%s); run this one again once they have run", whose, count, key)))
	}
	for i := range jobs {
		switch {
		case jobs[i].Outcome != nil:
		case queued >= limits.Repository:
			jobs[i].Outcome = full("the repository", queued, "queued_per_repository")
		case own >= limits.Author:
			jobs[i].Outcome = full("the author", own, "queued_per_author")
		default:
			queued, own = queued+1, own+1
		}
	}
	return err
}

func newJobID() string { return strings.ToLower(rand.Text()[:12]) }

func (s *Store) insertJob(ctx context.Context, tx *sql.Tx, j *Job) error {
	replaced, err := query(ctx, tx, column[string], `
		UPDATE jobs SET current = FALSE WHERE current AND repository_id = ? AND head_sha = ? AND name = ? AND trust = ? RETURNING id`,
		j.RepositoryID, j.HeadSHA, j.Name, j.Trust)
	if err == nil {
		err = s.cancel(ctx, tx, replaced, superseded("a newer run of this job took its place"))
	}
	if err != nil {
		return err
	}
	if j.ID = newJobID(); len(j.Needs) > 0 {
		j.WaitsFor = WantNeeds
	}
	r := j.Plan.Rights
	_, err = tx.ExecContext(ctx, `
		INSERT INTO jobs (id, origin, installation_id, repository_id, author_id, head_sha, name, trust, policy_hash,
			cpus, memory, disk, state, waits_for, created_at, needs_json, trigger_json, plan_json)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued', ?, ?, ?, ?, ?)`,
		j.ID, j.Origin, j.Installation, j.RepositoryID, j.Author, j.HeadSHA, j.Name, j.Trust, j.PolicyHash,
		r.CPUs, r.Memory, r.Disk+j.Plan.Cache.Size, j.WaitsFor, s.now().UnixMilli(), asJSON(&j.Needs), asJSON(&j.Trigger), asJSON(&j.Plan))
	if err == nil && r.Key() != "" {
		_, err = tx.ExecContext(ctx, `UPDATE jobs SET placement = ? WHERE id = ?`, r.Key(), j.ID)
	}
	switch {
	case err != nil:
		return err
	case j.Outcome != nil:
		return s.setOutcome(ctx, tx, j.ID, *j.Outcome, Result)
	default:
		return s.post(ctx, tx, j.ID, News, 0)
	}
}

func (s *Store) setOutcome(ctx context.Context, tx *sql.Tx, id string, outcome event.Outcome, urgency Urgency) error {
	_, err := tx.ExecContext(ctx, completeJob+`WHERE id = ?3`, asJSON(&outcome), s.now().UnixMilli(), id)
	if err == nil {
		err = s.openAttempt(ctx, tx, id)
	}
	if err != nil {
		return err
	}
	return s.post(ctx, tx, id, urgency, 0)
}

// completeJob takes the outcome and the time.
const completeJob = `UPDATE jobs SET state = 'completed', waits_for = '', outcome_json = ?1,
	finished_at = CASE WHEN` + native + `THEN ?2 ELSE coalesce(finished_at, ?2) END `
