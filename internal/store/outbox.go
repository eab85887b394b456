package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"math/rand/v2"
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
	revision int64
}

// post puts a native job in the outbox, or makes the letter that is there no less urgent. It does not cut short the wait after a failure.
//
// A letter's revisions begin at a random number, so that a sender that is far behind cannot take a later letter for its own.
func (s *Store) post(ctx context.Context, tx *sql.Tx, id string, urgency Urgency, delay time.Duration) error {
	return s.postWhere(ctx, tx, `= ?3`, id, urgency, delay)
}

// postAll is post for many jobs, in one statement.
func (s *Store) postAll(ctx context.Context, tx *sql.Tx, ids []string, urgency Urgency) error {
	list, err := json.Marshal(ids)
	if err != nil || len(ids) == 0 {
		return err
	}
	return s.postWhere(ctx, tx, s.among(`SELECT value FROM json_each(?3)`), string(list), urgency, 0)
}

func (s *Store) postWhere(ctx context.Context, tx *sql.Tx, condition, argument string, urgency Urgency, delay time.Duration) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO outbox (job_id, installation_id, urgency, due_at, last_urgency, last_due_at, revision) SELECT id, installation_id, ?1, ?2, ?1, ?2, ?4 FROM jobs
		WHERE id `+condition+` AND`+native+`
		ON CONFLICT (job_id) DO UPDATE SET revision = outbox.revision + 1, last_urgency = ?1, last_due_at = ?2,
			urgency = CASE WHEN outbox.urgency < ?1 THEN outbox.urgency ELSE ?1 END,
			due_at = CASE WHEN outbox.failures > 0 OR outbox.due_at < ?2 THEN outbox.due_at ELSE ?2 END`,
		urgency, s.now().Add(delay).UnixMilli(), argument, rand.Int64N(1<<46))
	return err
}

// PostProgress has a job's Check brought up to date after delay, along with whatever else has changed by then.
func (s *Store) PostProgress(ctx context.Context, id string, delay time.Duration) error {
	return s.inTx(ctx, func(tx *sql.Tx) error { return s.post(ctx, tx, id, Progress, delay) })
}

// OutboxChanged delivers after this process, or any of a fleet, has changed a job. It is for one receiver.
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

func (c Check) unsureAt() sql.NullInt64 {
	return sql.NullInt64{Int64: c.Unsure.UnixMilli(), Valid: !c.Unsure.IsZero()}
}

const updateCheck = `UPDATE jobs SET check_id = ?1, check_name = ?2, check_unsure_at = ?3, check_annotated = ?4 WHERE id = ?5 `

// BeginWrite changes what is known of a job's Check only if that still is was, and otherwise returns ErrStale.
// Of two senders that overlap, one alone may so go on to a request that must not be repeated.
func (s *Store) BeginWrite(ctx context.Context, job string, was, now Check) error {
	changed, err := affected(s.db.ExecContext(ctx, updateCheck+`AND check_id = ?6 AND check_name = ?7 AND check_unsure_at IS NOT DISTINCT FROM ?8 AND check_annotated = ?9`,
		now.ID, now.Name, now.unsureAt(), now.Annotated, job, was.ID, was.Name, was.unsureAt(), was.Annotated))
	if err == nil && !changed {
		return ErrStale
	}
	return err
}

// SetCheck records what is known of a job's Check. It does nothing if that has another id already.
func (s *Store) SetCheck(ctx context.Context, id string, c Check) error {
	return s.inTx(ctx, func(tx *sql.Tx) error {
		_, err := setCheck(ctx, tx, id, c)
		return err
	})
}

func setCheck(ctx context.Context, tx *sql.Tx, id string, c Check) (bool, error) {
	return affected(tx.ExecContext(ctx, updateCheck+`AND check_id IN (0, ?1)`, c.ID, c.Name, c.unsureAt(), c.Annotated, id))
}

// Sent is SetCheck after a letter has been dealt with. The letter stays if there is more to send, or if the job has changed meanwhile.
// If another sender has dealt with it too, there is a new one: what this sender wrote may be older, and have arrived later.
func (s *Store) Sent(ctx context.Context, l Letter, c Check, more bool) error {
	return s.inTx(ctx, func(tx *sql.Tx) error {
		done, err := setCheck(ctx, tx, l.Job, c)
		switch {
		case err != nil:
			return err
		case !done:
		case more:
			done, err = affected(tx.ExecContext(ctx, `UPDATE outbox SET failures = 0, revision = revision + 1,
				urgency = CASE WHEN revision = ?2 OR last_urgency > ?1 THEN ?1 ELSE last_urgency END WHERE job_id = ?3`, Later, l.revision, l.Job))
		default:
			if done, err = affected(tx.ExecContext(ctx, `DELETE FROM outbox WHERE job_id = ? AND revision = ?`, l.Job, l.revision)); err == nil && !done {
				// What is left is only the change that came meanwhile, which may be in no hurry.
				done, err = affected(tx.ExecContext(ctx, `UPDATE outbox SET failures = 0, revision = revision + 1, urgency = last_urgency, due_at = last_due_at WHERE job_id = ?`, l.Job))
			}
		}
		if err != nil || done {
			return err
		}
		return s.post(ctx, tx, l.Job, Later, 0)
	})
}

// Park puts aside a letter whose installation is gone.
func (s *Store) Park(ctx context.Context, l Letter) error {
	_, err := s.db.ExecContext(ctx, `UPDATE outbox SET installation_id = 0 WHERE job_id = ?`, l.Job)
	return err
}

// Readdress gives a repository's parked letters to the installation that it has now.
func (s *Store) Readdress(ctx context.Context, repository, installation int64) error {
	// CROSS JOIN has SQLite begin with the outbox.
	const parked = `SELECT job_id, trigger_json FROM outbox CROSS JOIN jobs WHERE id = job_id AND outbox.installation_id = 0 AND repository_id = ?`
	read := func(scan scanner) (j Job, err error) {
		err = scan(&j.ID, asJSON(&j.Trigger))
		return j, err
	}
	if found, err := query(ctx, s.reader, read, parked+` LIMIT 1`, repository); len(found) == 0 {
		return err
	}
	return s.changeRepository(ctx, repository, func(tx *sql.Tx) error {
		jobs, err := query(ctx, tx, read, parked, repository)
		for _, j := range jobs {
			if j.Installation = installation; err == nil {
				_, err = tx.ExecContext(ctx, `UPDATE jobs SET installation_id = ?, trigger_json = ? WHERE id = ?`, installation, asJSON(&j.Trigger), j.ID)
			}
			if err == nil {
				_, err = tx.ExecContext(ctx, `UPDATE outbox SET installation_id = ?, failures = 0, due_at = 0 WHERE job_id = ?`, installation, j.ID)
			}
		}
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
	_, err := s.db.ExecContext(ctx, `INSERT INTO holds VALUES (?, ?) ON CONFLICT (installation_id) DO UPDATE SET until = excluded.until WHERE holds.until < excluded.until`, h.Installation, h.Until.UnixMilli())
	return err
}

// Holds returns those that have not run out.
func (s *Store) Holds(ctx context.Context) ([]Hold, error) {
	return query(ctx, s.reader, func(scan scanner) (Hold, error) {
		var installation int64
		var until sql.NullInt64
		err := scan(&installation, &until)
		return Hold{installation, timeOf(until)}, err
	}, `SELECT installation_id, until FROM holds WHERE until > ? ORDER BY installation_id`, s.now().UnixMilli())
}
