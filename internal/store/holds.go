package store

import (
	"context"
	"database/sql"
	"time"
)

// HoldScope says how much a hold covers.
type HoldScope string

// The scopes. Each covers records that are still to come, too.
const (
	HoldJob        HoldScope = "job"
	HoldRepository HoldScope = "repository"
	HoldAll        HoldScope = "all"
)

// RecordHold keeps records from retention until it is released.
type RecordHold struct {
	ID    int64     `json:"id"`
	Scope HoldScope `json:"scope"`
	// Target is a job's ID or a repository's name.
	Target       string    `json:"target,omitempty"`
	RepositoryID int64     `json:"repository_id,omitempty"`
	Reason       string    `json:"reason"`
	Actor        string    `json:"actor"`
	Placed       time.Time `json:"placed"`
}

// RecordHolds returns those in force, oldest first.
func (s *Store) RecordHolds(ctx context.Context) ([]RecordHold, error) {
	return query(ctx, s.reader, func(scan scanner) (h RecordHold, err error) {
		var placed sql.NullInt64
		err = scan(&h.ID, &h.Scope, &h.Target, &h.RepositoryID, &h.Reason, &h.Actor, &placed)
		h.Placed = timeOf(placed)
		return h, err
	}, `SELECT id, scope, target, coalesce(repository_id, 0), reason, actor, placed_at FROM record_holds ORDER BY id`)
}

// AddRecordHold returns the hold with its ID and time.
func (s *Store) AddRecordHold(ctx context.Context, h RecordHold) (RecordHold, error) {
	h.Placed = s.now().UTC().Truncate(time.Millisecond)
	err := s.inTx(ctx, func(tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, `INSERT INTO record_holds (scope, target, repository_id, reason, actor, placed_at) VALUES (?, ?, nullif(CAST(? AS BIGINT), 0), ?, ?, ?) RETURNING id`,
			h.Scope, h.Target, h.RepositoryID, h.Reason, h.Actor, h.Placed.UnixMilli()).Scan(&h.ID)
	})
	return h, err
}

// DropRecordHold ends one.
func (s *Store) DropRecordHold(ctx context.Context, id int64) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM record_holds WHERE id = ?`, id)
	return err
}

// RepositoryNamed returns the ID of the repository that last had a job under this name, or 0. It may read every job.
func (s *Store) RepositoryNamed(ctx context.Context, name string) (id int64, err error) {
	err = s.reader.QueryRowContext(ctx, `SELECT coalesce(
		(SELECT repository_id FROM jobs WHERE lower(trigger_json ->> 'repository') = ?1 ORDER BY seq DESC LIMIT 1),
		(SELECT repository_id FROM record_parts WHERE lower(repository) = ?1 LIMIT 1), 0)`, folded(name)).Scan(&id)
	return id, err
}
