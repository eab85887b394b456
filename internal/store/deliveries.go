package store

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pierrec/lz4/v4"
	"github.com/riverqueue/river"
)

// Delivery is a webhook delivery as it is stored.
type Delivery struct {
	GUID, Event string
	Payload     []byte
	// Received is set by the store.
	Received time.Time
}

// Handling is what becomes of a delivery.
type Handling int

// Every delivery is noted. The payload is kept from Keep on.
const (
	Note Handling = iota
	Keep
	Plan
)

// arrival is a delivery that waits for its group to be committed.
type arrival struct {
	Delivery
	handling Handling
	digest   string
	packed   sql.Null[[]byte]

	done  chan struct{}
	isNew bool
	err   error
}

// AddDelivery stores a delivery durably, and reports whether it is new. A repeat changes nothing.
//
// Deliveries that arrive during one commit share the next, and with it the wait for the disk.
func (s *Store) AddDelivery(ctx context.Context, d Delivery, handling Handling) (isNew bool, err error) {
	digest := sha256.Sum256(d.Payload)
	a := &arrival{Delivery: d, handling: handling, digest: hex.EncodeToString(digest[:]), done: make(chan struct{})}
	if handling != Note {
		block := make([]byte, lz4.CompressBlockBound(len(d.Payload)))
		n, err := lz4.CompressBlock(d.Payload, block, nil)
		if err != nil {
			return false, err
		}
		a.packed = sql.Null[[]byte]{V: block[:n], Valid: true}
	}
	s.arrivalsMu.Lock()
	if s.arrivals = append(s.arrivals, a); !s.committing {
		s.committing = true
		go s.commitArrivals(context.WithoutCancel(ctx))
	}
	s.arrivalsMu.Unlock()
	<-a.done
	return a.isNew, a.err
}

// commitArrivals commits group after group, until none is waiting.
func (s *Store) commitArrivals(ctx context.Context) {
	for more := true; more; {
		s.commitGroup(ctx)
		s.arrivalsMu.Lock()
		more = len(s.arrivals) > 0
		s.committing = more
		s.arrivalsMu.Unlock()
	}
}

// checkpointEvery is in deliveries. SQLite would otherwise copy all of its log in one commit, while deliveries wait.
const checkpointEvery = 200

func (s *Store) checkpoint(ctx context.Context, deliveries int) {
	if s.postgres {
		return
	}
	if s.uncheckpointed += deliveries; s.uncheckpointed >= checkpointEvery && s.checkpointing.TryLock() {
		s.uncheckpointed = 0
		go func() {
			defer s.checkpointing.Unlock()
			_, _ = s.reader.ExecContext(ctx, `PRAGMA wal_checkpoint(PASSIVE)`)
		}()
	}
}

func (s *Store) commitGroup(ctx context.Context) {
	var group []*arrival
	take := func() {
		s.arrivalsMu.Lock()
		defer s.arrivalsMu.Unlock()
		group, s.arrivals = append(group, s.arrivals...), nil
	}
	err := s.inTx(ctx, func(tx *sql.Tx) error {
		take() // only now, so that those that came during the wait for the database are included
		return s.insertArrivals(ctx, tx, group)
	})
	if err != nil && group == nil {
		take()
	}
	for _, a := range group {
		a.isNew, a.err = a.isNew && err == nil, err
		close(a.done)
		if a.isNew && a.handling == Plan {
			s.wake(taskTopic)
		}
	}
	s.checkpoint(ctx, len(group))
}

func (s *Store) insertArrivals(ctx context.Context, tx *sql.Tx, group []*arrival) (err error) {
	// One that was only noted counts as new when it comes again and is wanted: the operator has added its repository.
	const insert = `
		INSERT INTO deliveries (guid, event, digest, size, payload, received_at) VALUES (?, ?, ?, ?, ?, ?)
		ON CONFLICT (digest, event) DO UPDATE SET payload = excluded.payload, received_at = excluded.received_at
			WHERE deliveries.payload IS NULL AND excluded.payload IS NOT NULL
		RETURNING id`
	if s.postgres {
		// Two nodes that have the same deliveries then cannot each wait for the other.
		slices.SortStableFunc(group, func(a, b *arrival) int { return strings.Compare(a.digest+a.Event, b.digest+b.Event) })
	}
	var tasks []river.InsertManyParams
	for _, a := range group {
		var id int64
		err := tx.QueryRowContext(ctx, insert, a.GUID, a.Event, a.digest, len(a.Payload), a.packed, s.now().UnixMilli()).Scan(&id)
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			return err
		}
		if a.isNew = err == nil; a.isNew && a.handling == Plan {
			tasks = append(tasks, river.InsertManyParams{Args: PlanTask{id}})
		}
	}
	if len(tasks) > 0 {
		_, err = s.tasks.InsertManyFastTx(ctx, tx, tasks)
	}
	return err
}

// Delivery returns a stored delivery. Its Payload is nil if that was not kept.
func (s *Store) Delivery(ctx context.Context, id int64) (d Delivery, err error) {
	var size int
	var packed []byte
	var received sql.NullInt64
	err = s.reader.QueryRowContext(ctx, `SELECT guid, event, size, received_at, payload FROM deliveries WHERE id = ?`, id).Scan(&d.GUID, &d.Event, &size, &received, &packed)
	d.Received = timeOf(received)
	if err == nil && packed != nil {
		d.Payload = make([]byte, size)
		_, err = lz4.UncompressBlock(packed, d.Payload)
	}
	return d, err
}

// DeliveryIdentity returns a delivery's GUID and the SHA-256 of its body, which outlast the payload.
func (s *Store) DeliveryIdentity(ctx context.Context, id string) (guid, digest string, err error) {
	number, _ := strconv.ParseInt(id, 10, 64) // none has the id 0
	err = s.reader.QueryRowContext(ctx, `SELECT guid, digest FROM deliveries WHERE id = ?`, number).Scan(&guid, &digest)
	return guid, digest, err
}

// Reconciled returns the time before which no delivery is missing. It is zero at first.
func (s *Store) Reconciled(ctx context.Context) (time.Time, error) {
	var until sql.NullInt64
	err := s.reader.QueryRowContext(ctx, `SELECT max(until) FROM reconciled`).Scan(&until)
	return timeOf(until), err
}

// SetReconciled moves that time.
func (s *Store) SetReconciled(ctx context.Context, until time.Time) error {
	_, err := s.db.ExecContext(ctx, `INSERT INTO reconciled VALUES (1, ?) ON CONFLICT (one) DO UPDATE SET until = excluded.until`, until.UnixMilli())
	return err
}

// Prune drops the payloads that are older than age and have been planned, the heads
// of refs that have no job left to cancel, and the letters that have gone stale.
func (s *Store) Prune(ctx context.Context, age time.Duration) error {
	_, payloads := s.db.ExecContext(ctx, `
		UPDATE deliveries SET payload = NULL WHERE payload IS NOT NULL AND received_at < ?
		AND id NOT IN (SELECT CAST(args ->> 'delivery' AS BIGINT) FROM river_job WHERE kind = 'plan' AND finalized_at IS NULL)`,
		s.now().Add(-age).UnixMilli())
	_, heads := s.db.ExecContext(ctx, `
		DELETE FROM heads WHERE subject LIKE 'refs/%' AND NOT EXISTS (SELECT 1 FROM jobs
			WHERE current AND repository_id = heads.repository_id AND head_sha = heads.head_sha AND (state != 'completed' OR finished_at >= ?))`,
		s.now().Add(-age).UnixMilli())
	_, letters := s.db.ExecContext(ctx, `DELETE FROM outbox WHERE last_due_at < ?`, s.now().Add(-staleAfter).UnixMilli())
	return errors.Join(payloads, heads, letters)
}
