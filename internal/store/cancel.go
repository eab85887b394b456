package store

import (
	"context"
	"database/sql"
	"errors"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// ErrCompleted reports that a job has already ended.
var ErrCompleted = errors.New("the job has already completed")

func superseded(why string) event.Outcome {
	return event.Outcome{Conclusion: event.Cancelled, Cause: event.CauseSuperseded, Message: why}
}

// Cancel completes a queued job at once. A running one stops when its worker next renews.
func (s *Store) Cancel(ctx context.Context, id string) error {
	return s.CancelBy(ctx, id, "the operator")
}

// CancelBy is Cancel with the name that the job's outcome gives.
func (s *Store) CancelBy(ctx context.Context, id, who string) error {
	return s.changeJob(ctx, id, func(tx *sql.Tx) error {
		job, err := scanJob(tx.QueryRowContext(ctx, `SELECT `+jobColumns+` FROM jobs WHERE id = ?`, id).Scan)
		switch {
		case err != nil:
			return err
		case job.State == Completed:
			return ErrCompleted
		}
		err = s.cancel(ctx, tx, []string{id}, event.Outcome{Conclusion: event.Cancelled, Cause: event.CauseCancelled, Message: who + " cancelled the job"})
		if err != nil {
			return err
		}
		return s.settle(ctx, tx, job.Commit)
	})
}

// MoveHead records the commit that a pull request or a ref wants jobs for, which may be none. The
// unfinished jobs of the one before are cancelled, unless another pull request or ref still wants them.
func (s *Store) MoveHead(ctx context.Context, subject string, to Trigger, why string) error {
	return s.changeRepository(ctx, to.RepositoryID, func(tx *sql.Tx) error { return s.moveHead(ctx, tx, Move{subject, to, why}) })
}

// Move is what MoveHead takes. One without a subject does nothing.
type Move struct {
	Subject string
	To      Trigger
	Why     string
}

func (s *Store) moveHead(ctx context.Context, tx *sql.Tx, m Move) error {
	if m.Subject == "" {
		return nil
	}
	before, err := query(ctx, tx, column[string], `DELETE FROM heads WHERE repository_id = ? AND subject = ? RETURNING head_sha`, m.To.RepositoryID, m.Subject)
	if err == nil && m.To.HeadSHA != "" {
		_, err = tx.ExecContext(ctx, `INSERT INTO heads VALUES (?, ?, ?, ?)`, m.To.RepositoryID, m.Subject, m.To.HeadSHA, asJSON(&m.To))
	}
	if err != nil || len(before) == 0 {
		return err
	}
	return s.cancelUnwanted(ctx, tx, Commit{m.To.RepositoryID, before[0]}, m.Why)
}

// Heads returns the latest trigger of each pull request and ref that is at a commit.
func (s *Store) Heads(ctx context.Context, c Commit) ([]Trigger, error) {
	return query(ctx, s.reader, scanTrigger, `SELECT trigger_json FROM heads WHERE repository_id = ? AND head_sha = ? ORDER BY subject`, c.RepositoryID, c.HeadSHA)
}

// DropHead is MoveHead to no commit, but only from this one.
func (s *Store) DropHead(ctx context.Context, subject string, from Commit, why string) error {
	return s.changeRepository(ctx, from.RepositoryID, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `DELETE FROM heads WHERE repository_id = ? AND subject = ? AND head_sha = ?`, from.RepositoryID, subject, from.HeadSHA)
		if err != nil {
			return err
		}
		return s.cancelUnwanted(ctx, tx, from, why)
	})
}

func (s *Store) cancelUnwanted(ctx context.Context, tx *sql.Tx, c Commit, why string) error {
	unwanted, err := query(ctx, tx, column[string], `
		SELECT id FROM jobs WHERE state != 'completed' AND repository_id = ?1 AND head_sha = ?2 AND`+native+`
		AND NOT EXISTS (SELECT 1 FROM heads WHERE repository_id = ?1 AND head_sha = ?2)`, c.RepositoryID, c.HeadSHA)
	if err != nil {
		return err
	}
	return s.cancel(ctx, tx, unwanted, superseded(why))
}

// CancelRepository cancels every unfinished native job of a repository.
func (s *Store) CancelRepository(ctx context.Context, repository int64, why string) error {
	return s.changeRepository(ctx, repository, func(tx *sql.Tx) error {
		unfinished, err := query(ctx, tx, column[string], `SELECT id FROM jobs WHERE state != 'completed' AND repository_id = ? AND`+native, repository)
		if err != nil {
			return err
		}
		return s.cancel(ctx, tx, unfinished, superseded(why))
	})
}

// cancel leaves alone those of the jobs that have completed.
func (s *Store) cancel(ctx context.Context, tx *sql.Tx, ids []string, outcome event.Outcome) error {
	for _, id := range ids {
		states, err := query(ctx, tx, column[State], `UPDATE jobs SET cancel_json = ? WHERE id = ? AND`+rowState+`!= 'completed' RETURNING state`, asJSON(&outcome), id)
		if err == nil && len(states) > 0 && states[0] == Queued {
			err = s.setOutcome(ctx, tx, id, outcome, Result)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
