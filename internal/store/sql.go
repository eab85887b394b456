package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"time"

	"github.com/firebreak-ci/firebreak/internal/database"
)

type (
	scanner = func(...any) error
	querier interface {
		QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	}
)

// query reads every row before it returns, so the caller may go on to write.
func query[T any](ctx context.Context, q querier, read func(scanner) (T, error), statement string, args ...any) ([]T, error) {
	rows, err := q.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		row, err := read(rows.Scan)
		if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// column reads rows of one column.
func column[T any](scan scanner) (T, error) {
	var value T
	err := scan(&value)
	return value, err
}

// jsonColumn passes a value to and from a column of JSON. NULL leaves the value as it is.
type jsonColumn[T any] struct{ value *T }

func asJSON[T any](value *T) jsonColumn[T] { return jsonColumn[T]{value} }

func (c jsonColumn[T]) Value() (driver.Value, error) {
	data, err := json.Marshal(c.value)
	return string(data), err
}

func (c jsonColumn[T]) Scan(from any) error {
	var data sql.Null[[]byte]
	if err := data.Scan(from); err != nil || !data.Valid {
		return err
	}
	return json.Unmarshal(data.V, c.value)
}

func timeOf(ms sql.NullInt64) time.Time {
	if !ms.Valid {
		return time.Time{}
	}
	return time.UnixMilli(ms.Int64).UTC()
}

// conflictTries is how often a transaction is run while PostgreSQL keeps undoing it to end a deadlock.
const conflictTries = 5

// inTx may run fn more than once.
func (s *Store) inTx(ctx context.Context, fn func(*sql.Tx) error) error {
	for try := 1; ; try++ {
		if err := s.tryTx(ctx, fn); try == conflictTries || !s.postgres || !database.Conflict(err) {
			return err
		}
	}
}

func (s *Store) tryTx(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if isRepeatable(ctx) {
		err = s.onPostgres(ctx, tx, `SET LOCAL synchronous_commit = off`)
	}
	if err == nil {
		err = fn(tx)
	}
	if err != nil {
		_ = tx.Rollback()
		return err
	}
	return tx.Commit()
}

// change is inTx for a transaction that changes jobs. It wakes whoever waits on the queue or the outbox.
func (s *Store) change(ctx context.Context, fn func(*sql.Tx) error) error {
	if err := s.inTx(ctx, fn); err != nil {
		return err
	}
	s.wake(queueTopic | outboxTopic)
	return nil
}

// changeRepository is change under lockRepository.
func (s *Store) changeRepository(ctx context.Context, repository int64, fn func(*sql.Tx) error) error {
	return s.change(ctx, func(tx *sql.Tx) error {
		if err := s.lockRepository(ctx, tx, repository); err != nil {
			return err
		}
		return fn(tx)
	})
}

// changeJob is change under lockJob.
func (s *Store) changeJob(ctx context.Context, id string, fn func(*sql.Tx) error) error {
	return s.change(ctx, func(tx *sql.Tx) error {
		if err := s.lockJob(ctx, tx, id); err != nil {
			return err
		}
		return fn(tx)
	})
}

// affected returns whether a statement changed any row.
func affected(result sql.Result, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}
