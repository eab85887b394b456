package store

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// staleAfter is when GitHub gives up on a Check, and so how long a letter is kept.
const staleAfter = 14 * 24 * time.Hour

// Urgency orders an installation's outbox.
type Urgency int

// From the most urgent on.
const (
	// Result completes a Check.
	Result Urgency = iota
	// News shows a job that has no Check yet.
	News
	// Later is for the start of a job, and for what follows a result.
	Later
	// Progress can be done without.
	Progress
)

// Check is what is known of a job's Check.
type Check struct {
	// ID is 0 until the Check is known to exist.
	ID   int64
	Name string
	// Unsure, if set, is when a write began that must not be repeated, and that may or may not have arrived.
	Unsure time.Time
	// Annotated counts the annotations that the Check has.
	Annotated int
}

// Letter says that a job's Check is behind. It holds no content: what is sent
// is the job as it is by then, so a state that has been superseded never is.
type Letter struct {
	Job      string
	Urgency  Urgency
	Failures int
	revision int
}

// post puts a native job in the outbox, or makes the letter that is there no less urgent. It does not cut short the wait after a failure.
func (s *Store) post(ctx context.Context, tx *sql.Tx, id string, urgency Urgency, delay time.Duration) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO outbox (job_id, installation_id, urgency, due_at, last_urgency, last_due_at) SELECT id, installation_id, ?1, ?2, ?1, ?2 FROM jobs
		WHERE id = ?3 AND`+native+`
		ON CONFLICT DO UPDATE SET revision = revision + 1, last_urgency = ?1, last_due_at = ?2,
			urgency = min(urgency, ?1), due_at = iif(failures > 0, due_at, min(due_at, ?2))`,
		urgency, s.now().Add(delay).UnixMilli(), id)
	return err
}

// PostProgress has a job's Check brought up to date after delay, along with whatever else has changed by then.
func (s *Store) PostProgress(ctx context.Context, id string, delay time.Duration) error {
	return s.inTx(ctx, func(tx *sql.Tx) error { return s.post(ctx, tx, id, Progress, delay) })
}

// OutboxChanged delivers after this process has changed a job. It is for one receiver.
func (s *Store) OutboxChanged() <-chan struct{} { return s.outboxChanged }

// Addressees returns the installations that have letters.
func (s *Store) Addressees(ctx context.Context) ([]int64, error) {
	return query(ctx, s.reader, column[int64], `
		WITH RECURSIVE found (id) AS (
			SELECT min(installation_id) FROM outbox WHERE installation_id > 0
			UNION ALL SELECT (SELECT min(installation_id) FROM outbox WHERE installation_id > id) FROM found WHERE id IS NOT NULL)
		SELECT id FROM found WHERE id IS NOT NULL`)
}

// NextLetter returns an installation's most urgent letter that is due, down to least, or ErrNoJob.
func (s *Store) NextLetter(ctx context.Context, installation int64, least Urgency) (l Letter, err error) {
	err = s.reader.QueryRowContext(ctx, `
		SELECT job_id, urgency, failures, revision FROM outbox WHERE installation_id = ? AND urgency <= ? AND due_at <= ?
		ORDER BY urgency, due_at LIMIT 1`, installation, least, s.now().UnixMilli()).Scan(&l.Job, &l.Urgency, &l.Failures, &l.revision)
	if errors.Is(err, sql.ErrNoRows) {
		return l, ErrNoJob
	}
	return l, err
}

// SetCheck records what is known of a job's Check.
func (s *Store) SetCheck(ctx context.Context, id string, c Check) error {
	return s.inTx(ctx, func(tx *sql.Tx) error { return setCheck(ctx, tx, id, c) })
}

func setCheck(ctx context.Context, tx *sql.Tx, id string, c Check) error {
	_, err := tx.ExecContext(ctx, `UPDATE jobs SET check_id = ?, check_name = ?, check_unsure_at = ?, check_annotated = ? WHERE id = ?`,
		c.ID, c.Name, sql.NullInt64{Int64: c.Unsure.UnixMilli(), Valid: !c.Unsure.IsZero()}, c.Annotated, id)
	return err
}

// Sent is SetCheck after a letter has been dealt with. The letter stays if there is more to send, or if the job has changed meanwhile.
func (s *Store) Sent(ctx context.Context, l Letter, c Check, more bool) error {
	return s.inTx(ctx, func(tx *sql.Tx) error {
		err := setCheck(ctx, tx, l.Job, c)
		switch {
		case err != nil:
		case more:
			_, err = tx.ExecContext(ctx, `UPDATE outbox SET failures = 0, urgency = iif(revision = ?2, ?1, min(?1, last_urgency)) WHERE job_id = ?3`, Later, l.revision, l.Job)
		default:
			// What is left is only the change that came meanwhile, which may be in no hurry.
			_, err = tx.ExecContext(ctx, `DELETE FROM outbox WHERE job_id = ?1 AND revision = ?2;
				UPDATE outbox SET failures = 0, urgency = last_urgency, due_at = last_due_at WHERE job_id = ?1`, l.Job, l.revision)
		}
		return err
	})
}

// Park puts aside a letter whose installation is gone.
func (s *Store) Park(ctx context.Context, l Letter) error {
	_, err := s.db.ExecContext(ctx, `UPDATE outbox SET installation_id = 0 WHERE job_id = ?`, l.Job)
	return err
}

// Readdress gives a repository's parked letters to the installation that it has now.
func (s *Store) Readdress(ctx context.Context, repository, installation int64) error {
	const parked = `SELECT job_id FROM outbox CROSS JOIN jobs ON id = job_id WHERE outbox.installation_id = 0 AND repository_id = ?1`
	if found, err := query(ctx, s.reader, column[string], parked+` LIMIT 1`, repository); len(found) == 0 {
		return err
	}
	return s.change(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `
			UPDATE jobs SET installation_id = ?2, trigger_json = json_set(trigger_json, '$.installation', ?2) WHERE id IN (`+parked+`);
			UPDATE outbox SET installation_id = ?2, failures = 0, due_at = 0 WHERE job_id IN (`+parked+`)`, repository, installation)
		return err
	})
}

// Postpone counts a failure to send a letter, and has it wait.
func (s *Store) Postpone(ctx context.Context, l Letter, wait time.Duration) error {
	_, err := s.db.ExecContext(ctx, `UPDATE outbox SET failures = failures + 1, due_at = ? WHERE job_id = ?`, s.now().Add(wait).UnixMilli(), l.Job)
	return err
}

// Hurry makes an installation's letters due now, after what kept them back may have changed.
func (s *Store) Hurry(ctx context.Context, installation int64) error {
	return s.change(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `UPDATE outbox SET failures = 0, due_at = ? WHERE installation_id = ? AND failures > 0`, s.now().UnixMilli(), installation)
		return err
	})
}

// Hold is how long GitHub has told an installation to wait.
type Hold struct {
	Installation int64
	Until        time.Time
}

// SetHold records a hold.
func (s *Store) SetHold(ctx context.Context, h Hold) error {
	_, err := s.db.ExecContext(ctx, `INSERT INTO holds VALUES (?, ?) ON CONFLICT DO UPDATE SET until = max(until, excluded.until)`, h.Installation, h.Until.UnixMilli())
	return err
}

// Holds returns those that have not run out.
func (s *Store) Holds(ctx context.Context) ([]Hold, error) {
	return query(ctx, s.reader, func(scan scanner) (Hold, error) {
		var installation int64
		var until sql.NullInt64
		err := scan(&installation, &until)
		return Hold{installation, timeOf(until)}, err
	}, `SELECT installation_id, until FROM holds WHERE until > ?`, s.now().UnixMilli())
}
