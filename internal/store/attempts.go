package store

import (
	"context"
	"database/sql"
	"math"
)

// Attempt is one run of a job, and has one record. A job that ended without running has an attempt 0.
type Attempt struct {
	Job    string
	Number int
	// Public says that the repository was public when it ran, and that it has had no credential and reached nothing
	// private. It turns false before anything private can get into the log, so a reader asks after reading and before sending.
	Public bool
	// Unchained says that the record is from before events were chained.
	Unchained bool
	// Seal is the digest of the record's seal, once it has one.
	Seal string
}

const attemptColumns = `job_id, number, public, unchained, seal`

func scanAttempt(scan scanner) (a Attempt, err error) {
	err = scan(&a.Job, &a.Number, &a.Public, &a.Unchained, &a.Seal)
	return a, err
}

// openAttempt notes that a job's present attempt is owed a seal.
func (s *Store) openAttempt(ctx context.Context, tx *sql.Tx, job string) error {
	// A command can cancel a job before the daemon has upgraded the database, and the upgrade then makes this row.
	if has, err := s.hasTable(ctx, tx, "attempts"); !has {
		return err
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO attempts (job_id, number) SELECT id, attempt FROM jobs WHERE id = ? ON CONFLICT DO NOTHING`, job)
	return err
}

// Attempts returns a job's, oldest first.
func (s *Store) Attempts(ctx context.Context, job string) ([]Attempt, error) {
	return query(ctx, s.reader, scanAttempt, `SELECT `+attemptColumns+` FROM attempts WHERE job_id = ? ORDER BY number`, job)
}

// Unsealed returns the attempts that have no seal yet, those still running too. The unchained come last. A limit of -1 returns all.
func (s *Store) Unsealed(ctx context.Context, limit int) ([]Attempt, error) {
	if limit < 0 {
		limit = math.MaxInt
	}
	return query(ctx, s.reader, scanAttempt, `SELECT `+attemptColumns+` FROM attempts WHERE seal = '' ORDER BY unchained, rowid LIMIT ?`, limit)
}

// SetPublic says whether an attempt's page and log are for anyone. Only taking that back waits for the disk.
func (s *Store) SetPublic(ctx context.Context, job string, number int, public bool) error {
	_, err := s.db.ExecContext(repeatable(ctx, public), `UPDATE attempts SET public = ? WHERE job_id = ? AND number = ?`, public, job, number)
	return err
}

// SetSeal notes an attempt's seal. If the job has completed with that attempt, its Check is to show it.
func (s *Store) SetSeal(ctx context.Context, job string, number int, seal string) error {
	defer s.wake(outboxTopic)
	return s.inTx(repeatable(ctx, true), func(tx *sql.Tx) error {
		if err := s.lockJob(ctx, tx, job); err != nil {
			return err
		}
		shown, err := query(ctx, tx, column[bool], `
			UPDATE attempts SET seal = ? WHERE job_id = ? AND number = ? AND seal || '' = ''
			RETURNING NOT unchained AND (SELECT state = 'completed' AND attempt = number FROM jobs WHERE id = job_id)`, seal, job, number)
		if err != nil || len(shown) == 0 || !shown[0] {
			return err
		}
		return s.post(ctx, tx, job, Later, 0)
	})
}

// SetSeals is SetSeal for many, and returns how many it has noted. Those of completed jobs, which change no more, share a transaction and take no lock.
func (s *Store) SetSeals(ctx context.Context, sealed []Attempt) (noted int, _ error) {
	var rest []Attempt
	failed := s.inTx(repeatable(ctx, true), func(tx *sql.Tx) error {
		var shown []string
		rest = nil
		for _, a := range sealed {
			set, err := affected(tx.ExecContext(ctx, `UPDATE attempts SET seal = ? WHERE job_id = ? AND number = ? AND seal || '' = '' AND NOT unchained
				AND (SELECT state = 'completed' AND attempt = number FROM jobs WHERE id = job_id)`, a.Seal, a.Job, a.Number))
			if err != nil {
				return err
			}
			if set {
				shown = append(shown, a.Job)
			} else {
				rest = append(rest, a)
			}
		}
		return s.postAll(ctx, tx, shown, Later)
	})
	if failed != nil {
		return 0, failed
	}
	s.wake(outboxTopic)
	noted = len(sealed) - len(rest)
	for _, a := range rest {
		if err := s.SetSeal(ctx, a.Job, a.Number, a.Seal); err != nil {
			return noted, err
		}
		noted++
	}
	return noted, nil
}
