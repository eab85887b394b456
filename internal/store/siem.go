package store

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// SIEMPlace says that a SIEM has had every entry of the ledger before Entry, and that one's events up to Seq.
type SIEMPlace struct{ Entry, Seq int64 }

// SIEMCursor is how far delivery to one SIEM has got, and how it is going.
type SIEMCursor struct {
	Name string
	SIEMPlace
	// Rewinds counts the times that an operator has moved it back.
	Rewinds            int64
	Sent, FailingSince time.Time
	LastError          string
}

// SIEMGap is an entry of which a SIEM has had a notice in the place of some line. Line is the first such.
type SIEMGap struct {
	Entry  int64  `json:"entry"`
	Line   string `json:"line"`
	Reason string `json:"reason"`
}

// ErrRewound reports that an operator has moved a cursor since it was read.
var ErrRewound = errors.New("the cursor has been moved back")

// SIEMCursor returns a destination's, and whether the daemon has begun one.
func (s *Store) SIEMCursor(ctx context.Context, name string) (c SIEMCursor, begun bool, err error) {
	var sent, failing sql.NullInt64
	err = s.reader.QueryRowContext(ctx, `SELECT entry, seq, rewinds, sent_at, failing_since, last_error FROM siem_cursors WHERE name = ?`, name).
		Scan(&c.Entry, &c.Seq, &c.Rewinds, &sent, &failing, &c.LastError)
	c.Name, c.Sent, c.FailingSince = name, timeOf(sent), timeOf(failing)
	if errors.Is(err, sql.ErrNoRows) {
		return c, false, nil
	}
	return c, err == nil, err
}

// BeginSIEM gives a destination a cursor, unless it has one.
func (s *Store) BeginSIEM(ctx context.Context, name string, entry int64) error {
	_, err := s.db.ExecContext(ctx, `INSERT INTO siem_cursors (name, entry) VALUES (?, ?) ON CONFLICT DO NOTHING`, name, entry)
	return err
}

// AdvanceSIEM moves a cursor to its SIEMPlace and notes the gaps on the way. If lines were sent, the destination works.
func (s *Store) AdvanceSIEM(ctx context.Context, c SIEMCursor, sent bool, gaps []SIEMGap) error {
	return s.inTx(repeatable(ctx, true), func(tx *sql.Tx) error {
		moved, err := query(ctx, tx, column[int], `
			UPDATE siem_cursors SET entry = ?1, seq = ?2, sent_at = CASE WHEN ?3 THEN ?4 ELSE sent_at END,
				failing_since = CASE WHEN NOT ?3 THEN failing_since END, last_error = CASE WHEN ?3 THEN '' ELSE last_error END
			WHERE name = ?5 AND rewinds = ?6 RETURNING 1`, c.Entry, c.Seq, sent, s.now().UnixMilli(), c.Name, c.Rewinds)
		if err == nil && len(moved) == 0 {
			return ErrRewound
		}
		for _, gap := range gaps {
			if err == nil {
				_, err = tx.ExecContext(ctx, `INSERT INTO siem_gaps (name, entry, line_id, reason) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING`, c.Name, gap.Entry, gap.Line, gap.Reason)
			}
		}
		return err
	})
}

// NoteSIEMError keeps why delivery has stopped. With "" it says that it has not.
func (s *Store) NoteSIEMError(ctx context.Context, name, message string) error {
	_, err := s.db.ExecContext(repeatable(ctx, true), `
		UPDATE siem_cursors SET failing_since = CASE WHEN ?1 != '' THEN coalesce(failing_since, ?2) END, last_error = ?1 WHERE name = ?3`, message, s.now().UnixMilli(), name)
	return err
}

// SIEMGaps returns how many a destination has, and the first.
func (s *Store) SIEMGaps(ctx context.Context, name string) (count int64, first SIEMGap, err error) {
	err = s.reader.QueryRowContext(ctx, `SELECT (SELECT count(*) FROM siem_gaps WHERE name = ?1), entry, line_id, reason FROM siem_gaps WHERE name = ?1 ORDER BY entry LIMIT 1`, name).
		Scan(&count, &first.Entry, &first.Line, &first.Reason)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, first, nil
	}
	return count, first, err
}

// RewindSIEM has a destination get everything from an entry on again. It never moves a cursor forward.
// The gaps from there on are forgotten, as they will be found again if they remain.
func (s *Store) RewindSIEM(ctx context.Context, name string, entry int64) error {
	return s.inTx(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `UPDATE siem_cursors SET entry = CASE WHEN entry < ?1 THEN entry ELSE ?1 END, seq = 0, rewinds = rewinds + 1 WHERE name = ?2`, entry, name)
		if err == nil {
			_, err = tx.ExecContext(ctx, `DELETE FROM siem_gaps WHERE name = ? AND entry >= ?`, name, entry)
		}
		return err
	})
}

// ForgetSIEMGaps accepts that a destination will never have those lines.
func (s *Store) ForgetSIEMGaps(ctx context.Context, name string) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM siem_gaps WHERE name = ?`, name)
	return err
}
