package store

import (
	"context"

	"github.com/firebreak-ci/firebreak/internal/database"
)

// PoolsDuty is that of the pools' controller.
const PoolsDuty Duty = "pools"

// PoolsHaveController reports whether some node of a fleet has PoolsDuty.
func (s *Store) PoolsHaveController(ctx context.Context) (bool, error) {
	return database.Present(ctx, s.reader, "duty "+string(PoolsDuty))
}

// LastDelivery returns the highest id of any, or 0.
func (s *Store) LastDelivery(ctx context.Context) (id int64, err error) {
	err = s.reader.QueryRowContext(ctx, `SELECT coalesce(max(id), 0) FROM deliveries`).Scan(&id)
	return id, err
}

// Arrived is a stored delivery. OfJob says that it is about a job of GitHub Actions, and has its payload.
type Arrived struct {
	ID    int64
	OfJob bool
}

// DeliveriesAfter lists those with a higher id, in order. In a fleet a lower id can be committed later.
func (s *Store) DeliveriesAfter(ctx context.Context, id int64) ([]Arrived, error) {
	return query(ctx, s.reader, func(scan scanner) (a Arrived, err error) {
		err = scan(&a.ID, &a.OfJob)
		return a, err
	}, `SELECT id, event = 'workflow_job' AND payload IS NOT NULL FROM deliveries WHERE id > ? ORDER BY id`, id)
}
