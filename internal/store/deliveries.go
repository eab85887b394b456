package store

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"time"
)

// Delivery is a webhook delivery as it is stored.
type Delivery struct {
	GUID, Event string
	Payload     []byte
}

// Handling is what becomes of a delivery.
type Handling int

// Every delivery is noted. The payload is kept from Keep on.
const (
	Note Handling = iota
	Keep
	Plan
)

// AddDelivery stores a delivery durably, and reports whether it is new. A repeat changes nothing.
func (s *Store) AddDelivery(ctx context.Context, d Delivery, handling Handling) (isNew bool, err error) {
	digest := sha256.Sum256(d.Payload)
	if handling == Note {
		d.Payload = nil
	}
	err = s.inTx(ctx, func(tx *sql.Tx) error {
		var id int64
		// One that was only noted counts as new when it comes again and is wanted: the operator has added its repository.
		err := tx.QueryRowContext(ctx, `
			INSERT INTO deliveries (guid, event, digest, payload, received_at) VALUES (?, ?, ?, ?, ?)
			ON CONFLICT DO UPDATE SET payload = excluded.payload, received_at = excluded.received_at
				WHERE payload IS NULL AND excluded.payload IS NOT NULL
			RETURNING id`,
			d.GUID, d.Event, hex.EncodeToString(digest[:]), sql.Null[[]byte]{V: d.Payload, Valid: d.Payload != nil}, s.now().UnixMilli()).Scan(&id)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		}
		if isNew = err == nil; isNew && handling == Plan {
			_, err = s.tasks.InsertTx(ctx, tx, PlanTask{id}, nil)
		}
		return err
	})
	return isNew, err
}

// Delivery returns a stored delivery.
func (s *Store) Delivery(ctx context.Context, id int64) (d Delivery, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT guid, event, payload FROM deliveries WHERE id = ?`, id).Scan(&d.GUID, &d.Event, &d.Payload)
	return d, err
}

// PrunePayloads drops the payloads that are older than age and have been planned.
func (s *Store) PrunePayloads(ctx context.Context, age time.Duration) error {
	_, err := s.db.ExecContext(ctx, `
		UPDATE deliveries SET payload = NULL WHERE payload IS NOT NULL AND received_at < ?
		AND id NOT IN (SELECT json_extract(args, '$.delivery') FROM river_job WHERE kind = 'plan' AND finalized_at IS NULL)`,
		s.now().Add(-age).UnixMilli())
	return err
}
