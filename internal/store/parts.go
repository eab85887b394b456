package store

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"
)

// ErrNoKeeping reports a database from before retention, holds and SIEM delivery.
var ErrNoKeeping = errors.New("the database has an older format; start `firebreak serve` once to upgrade it")

// CheckKeeping returns ErrNoKeeping if the database has not been upgraded.
func (s *Store) CheckKeeping(ctx context.Context) error {
	has, err := s.hasTable(ctx, s.reader, "record_parts")
	if err == nil && !has {
		return ErrNoKeeping
	}
	return err
}

// PartKey names one part of a record. Part is one of the ledger's.
type PartKey struct {
	Job     string
	Attempt int
	Part    string
}

// RecordPart is some of a sealed record's files.
type RecordPart struct {
	PartKey
	// Entry is the index of the record's seal in the ledger.
	Entry        int64
	Repository   string
	RepositoryID int64
	Ended        time.Time
	Bytes        int64
	// Bulky marks a stranger's very large log.
	Bulky bool
	// Removed and Reason are those of the ledger's entry, once there is one.
	Removed time.Time
	Reason  string
	// Doomed says that the ledger has the removal, and that the files may still be there.
	Doomed bool
	Held   bool
}

// isHeld has no subquery that depends on the row, so SQLite runs each only once.
const isHeld = `(EXISTS (SELECT 1 FROM record_holds WHERE scope = 'all')
	OR job_id IN (SELECT target FROM record_holds WHERE scope = 'job')
	OR (EXISTS (SELECT 1 FROM record_holds WHERE scope = 'repository') AND lower(repository) IN (SELECT lower(target) FROM record_holds WHERE scope = 'repository'))
	OR repository_id IN (SELECT repository_id FROM record_holds WHERE repository_id IS NOT NULL))`

const selectParts = `SELECT job_id, attempt, part, entry, repository, repository_id, ended_at, bytes, bulky, removed_at, reason, doomed, ` + isHeld + ` FROM record_parts `

func scanPart(scan scanner) (p RecordPart, err error) {
	var ended, removed sql.NullInt64
	err = scan(&p.Job, &p.Attempt, &p.Part, &p.Entry, &p.Repository, &p.RepositoryID, &ended, &p.Bytes, &p.Bulky, &removed, &p.Reason, &p.Doomed, &p.Held)
	p.Ended, p.Removed = timeOf(ended), timeOf(removed)
	return p, err
}

// PartsOf returns those that a record had when it was sealed.
func (s *Store) PartsOf(ctx context.Context, job string, attempt int) ([]RecordPart, error) {
	return query(ctx, s.reader, scanPart, selectParts+`WHERE job_id = ? AND attempt = ? ORDER BY part`, job, attempt)
}

// DoomedParts returns those whose files are still to be deleted, held or not.
func (s *Store) DoomedParts(ctx context.Context) ([]RecordPart, error) {
	return query(ctx, s.reader, scanPart, selectParts+`WHERE doomed ORDER BY doomed, job_id, attempt, part`)
}

// Shelf selects, from the parts that are neither removed nor held, those that ended from From until just before Until.
type Shelf struct {
	Part        string
	Bulky       bool
	From, Until time.Time
	// SentTo leaves out the records that any of these SIEMs has not had in full.
	SentTo []string
	// Chained leaves out the records from before events were chained.
	Chained bool
}

const onShelf = `WHERE removed_at IS NULL AND part = ?1 AND bulky = ?2 AND ended_at < ?3 AND NOT ` + isHeld + `
	AND (json_array_length(?4) = 0 OR (
		entry < (SELECT min(coalesce(c.entry, 0)) FROM json_each(?4) LEFT JOIN siem_cursors c ON c.name = value)
		AND entry NOT IN (SELECT entry FROM siem_gaps WHERE name IN (SELECT value FROM json_each(?4)))))
	AND NOT (?5 AND EXISTS (SELECT 1 FROM attempts a WHERE a.job_id = record_parts.job_id AND a.number = record_parts.attempt AND a.unchained)) `

func (s Shelf) args(more ...any) []any {
	names := append([]string{}, s.SentTo...) // never null
	return append([]any{s.Part, s.Bulky, s.Until.UnixMilli(), asJSON(&names), s.Chained}, more...)
}

// Shelved returns up to limit parts, oldest first, that come after the given one. The zero part is before all.
func (s *Store) Shelved(ctx context.Context, shelf Shelf, after RecordPart, limit int) ([]RecordPart, error) {
	return query(ctx, s.reader, scanPart, selectParts+onShelf+`AND (ended_at, job_id, attempt) > (?6, ?7, ?8) ORDER BY ended_at, job_id, attempt LIMIT ?9`,
		shelf.args(max(shelf.From.UnixMilli(), after.Ended.UnixMilli()), after.Job, after.Attempt, limit)...)
}

// ShelvedBytes adds up a shelf.
func (s *Store) ShelvedBytes(ctx context.Context, shelf Shelf) (sum int64, err error) {
	err = s.reader.QueryRowContext(ctx, `SELECT coalesce(sum(bytes), 0) FROM record_parts `+onShelf+`AND ended_at >= ?6`, shelf.args(shelf.From.UnixMilli())...).Scan(&sum)
	return sum, err
}

// PartTotal sums up the records that still have one kind of part.
type PartTotal struct {
	Part    string    `json:"part"`
	Records int64     `json:"records"`
	Bytes   int64     `json:"bytes"`
	Held    int64     `json:"held"`
	Oldest  time.Time `json:"oldest,omitzero"`
}

// PartTotals reads every part that is kept.
func (s *Store) PartTotals(ctx context.Context) ([]PartTotal, error) {
	return query(ctx, s.reader, func(scan scanner) (t PartTotal, err error) {
		var oldest sql.NullInt64
		err = scan(&t.Part, &t.Records, &t.Bytes, &t.Held, &oldest)
		t.Oldest = timeOf(oldest)
		return t, err
	}, `SELECT part, count(*), sum(bytes), count(*) FILTER (WHERE `+isHeld+`), min(ended_at) FROM record_parts WHERE removed_at IS NULL GROUP BY part ORDER BY part`)
}

// NoteParts takes in what the ledger says before the entry next: the parts of sealed records, and then those that are
// removed, of which only the key, Removed and Reason count.
func (s *Store) NoteParts(ctx context.Context, sealed, removed []RecordPart, next int64) error {
	return s.inTx(repeatable(ctx, true), func(tx *sql.Tx) error {
		for _, p := range sealed {
			if _, err := tx.ExecContext(ctx, `
				INSERT INTO record_parts (job_id, attempt, part, entry, repository, repository_id, ended_at, bytes, bulky) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
				ON CONFLICT DO NOTHING`,
				p.Job, p.Attempt, p.Part, p.Entry, p.Repository, p.RepositoryID, p.Ended.UnixMilli(), p.Bytes, p.Bulky); err != nil {
				return err
			}
		}
		for _, p := range removed {
			// After a power cut the seal may have been read again with the part gone already, so the part may have no row.
			if _, err := tx.ExecContext(ctx, `
				INSERT INTO record_parts (job_id, attempt, part, entry, repository, repository_id, ended_at, bytes, bulky, removed_at, reason, doomed)
				SELECT job_id, attempt, ?3, entry, repository, repository_id, ended_at, 0, FALSE, ?4, ?5, TRUE FROM record_parts WHERE job_id = ?1 AND attempt = ?2 LIMIT 1
				ON CONFLICT (job_id, attempt, part) DO UPDATE SET removed_at = ?4, reason = ?5, doomed = TRUE WHERE record_parts.removed_at IS NULL`,
				p.Job, p.Attempt, p.Part, p.Removed.UnixMilli(), p.Reason); err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, `UPDATE retention SET next_entry = ?`, next)
		return err
	})
}

// NoteDeleted says that a doomed part's files are gone.
func (s *Store) NoteDeleted(ctx context.Context, p PartKey) error {
	_, err := s.db.ExecContext(repeatable(ctx, true), `UPDATE record_parts SET doomed = FALSE WHERE job_id = ? AND attempt = ? AND part = ?`, p.Job, p.Attempt, p.Part)
	return err
}

// RetentionState is what retention keeps from one pass to the next.
type RetentionState struct {
	// NextEntry is the first of the ledger that NoteParts has not had.
	NextEntry int64
	// Clock is the latest time that it has believed. It is zero in a new database.
	Clock    time.Time
	Warnings []string
}

// RetentionState returns it.
func (s *Store) RetentionState(ctx context.Context) (state RetentionState, err error) {
	var clock sql.NullInt64
	var warnings string
	err = s.reader.QueryRowContext(ctx, `SELECT next_entry, clock_at, warnings FROM retention`).Scan(&state.NextEntry, &clock, &warnings)
	state.Clock, state.Warnings = timeOf(clock), strings.FieldsFunc(warnings, func(r rune) bool { return r == '\n' })
	return state, err
}

// NotePass keeps a pass's clock and its warnings.
func (s *Store) NotePass(ctx context.Context, clock time.Time, warnings []string) error {
	_, err := s.db.ExecContext(repeatable(ctx, true), `UPDATE retention SET clock_at = ?, warnings = ?`, clock.UnixMilli(), strings.Join(warnings, "\n"))
	return err
}
