package store

import (
	"context"
	"database/sql"
	"time"
)

// PoolState says whether a pool can start runners.
type PoolState string

// A pool is PoolStarting until it first has its terms, and PoolStopped once its daemon has shut down in order.
const (
	PoolStarting  PoolState = "starting"
	PoolHealthy   PoolState = "healthy"
	PoolUnhealthy PoolState = "unhealthy"
	PoolStopped   PoolState = "stopped"
)

// PoolStatus is what the daemon last said of a pool. Its sentences are bounded, and on one line.
type PoolStatus struct {
	Name   string    `json:"name"`
	Scope  string    `json:"scope"`
	Labels []string  `json:"labels"`
	State  PoolState `json:"state"`
	// Reason says why it is unhealthy, and RetryAt when it tries again, if time alone can help.
	Reason  string    `json:"reason,omitempty"`
	RetryAt time.Time `json:"retry_at,omitzero"`
	// Warning says why polling fails, which leaves the pool to rely on deliveries.
	Warning  string `json:"warning,omitempty"`
	Starting int    `json:"starting"`
	Idle     int    `json:"idle"`
	Busy     int    `json:"busy"`
	Queued   int    `json:"queued"`
	// Lacks says what the host is short of for another runner.
	Lacks string `json:"lacks,omitempty"`
	// Program is the version of GitHub's runner.
	Program        string    `json:"program,omitempty"`
	ProgramExpires time.Time `json:"program_expires,omitzero"`
	Observing      bool      `json:"observing"`
	// Updated is when any of the above last changed.
	Updated time.Time `json:"updated"`
}

// Pools returns them in the order of the daemon's configuration. A database that has not been upgraded has none.
func (s *Store) Pools(ctx context.Context) ([]PoolStatus, error) {
	if has, err := s.hasTable(ctx, s.reader, "pools"); !has {
		return nil, err
	}
	return query(ctx, s.reader, func(scan scanner) (p PoolStatus, err error) {
		err = scan(asJSON(&p))
		return p, err
	}, `SELECT status_json FROM pools ORDER BY position`)
}

// SetPools replaces them all.
func (s *Store) SetPools(ctx context.Context, pools []PoolStatus) error {
	ctx = repeatable(ctx, true)
	return s.inTx(ctx, func(tx *sql.Tx) error {
		if err := s.serialize(ctx, tx, "pools"); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `DELETE FROM pools`)
		for i := 0; err == nil && i < len(pools); i++ {
			_, err = tx.ExecContext(ctx, `INSERT INTO pools VALUES (?, ?)`, i, asJSON(&pools[i]))
		}
		return err
	})
}

// ClaimRunnerScopes notes that runners may be registered in these scopes. It returns the mark that
// the names of this database's runners bear, and every scope that has been claimed and not released.
func (s *Store) ClaimRunnerScopes(ctx context.Context, scopes []string) (mark string, claimed []string, err error) {
	err = s.inTx(ctx, func(tx *sql.Tx) error {
		for _, scope := range scopes {
			if _, err := tx.ExecContext(ctx, `INSERT INTO runner_scopes VALUES (?) ON CONFLICT DO NOTHING`, scope); err != nil {
				return err
			}
		}
		if claimed, err = query(ctx, tx, column[string], `SELECT name FROM runner_scopes ORDER BY name`); err != nil {
			return err
		}
		return tx.QueryRowContext(ctx, `SELECT mark FROM runner_mark`).Scan(&mark)
	})
	return mark, claimed, err
}

// ReleaseRunnerScope notes that no registration is left in a scope.
func (s *Store) ReleaseRunnerScope(ctx context.Context, scope string) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM runner_scopes WHERE name = ?`, scope)
	return err
}
