package move

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/database"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// An INSERT has up to this many values, or little more than this many bytes.
	batchValues, batchBytes = 10_000, 8 << 20
	// derived is the table that PostgreSQL's triggers fill, in a form of their own.
	derived = "listed"
)

// copier copies tables that it learns from the two schemas, so that a new one cannot be forgotten.
type copier struct {
	from *sql.DB
	to   *sql.Tx
}

// copyTables replaces all that the fleet's tables have, in one transaction.
func copyTables(ctx context.Context, source *sql.DB, fleet config.Place) (rows int64, err error) {
	created, err := store.Create(ctx, fleet)
	if err != nil {
		return 0, err
	}
	if err := created.Close(); err != nil {
		return 0, err
	}
	db, err := database.Connect(ctx, fleet)
	if err != nil {
		return 0, err
	}
	defer db.Close()
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	if rows, err = (copier{source, tx}).all(ctx); err != nil {
		_ = tx.Rollback()
		return 0, err
	}
	return rows, tx.Commit()
}

func (c copier) exec(ctx context.Context, statement string, args ...any) error {
	_, err := c.to.ExecContext(ctx, statement, args...)
	return err
}

func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func quoteAll(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = quote(name)
	}
	return strings.Join(quoted, ", ")
}

func (c copier) all(ctx context.Context) (rows int64, err error) {
	// In the order in which they were made, a table comes after those that it refers to.
	tables, err := names(ctx, c.from, `SELECT name FROM sqlite_schema WHERE type = 'table'
		AND name NOT GLOB 'sqlite_*' AND name NOT GLOB 'river_*' AND name != 'goose_db_version' ORDER BY rowid`)
	if err != nil {
		return 0, err
	}
	if err := c.exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0; TRUNCATE river_job, `+quoteAll(tables)); err != nil {
		return 0, err
	}
	written := map[*table]tally{}
	for _, name := range tables {
		t, err := c.describe(ctx, name)
		if err == nil {
			written[t], err = c.copy(ctx, t)
		}
		if err != nil {
			return 0, fmt.Errorf("copy the table %s: %w", name, err)
		}
	}
	// Only now, as a trigger on one table may change another.
	for t, want := range written {
		if got, err := t.read(ctx, c.to, nil); err != nil {
			return 0, err
		} else if got.rows != want.rows || got != want && t.name != derived {
			return 0, fmt.Errorf("the table %s of the fleet's database, with %d rows, is not the host's, with %d", t.name, got.rows, want.rows)
		}
		rows += want.rows
	}
	tasks, err := c.copyTasks(ctx)
	if err != nil {
		return 0, fmt.Errorf("copy the tasks: %w", err)
	}
	// Or the first queries would be planned for empty tables.
	return rows + tasks, c.exec(ctx, `ANALYZE `+quoteAll(tables))
}

func (c copier) describe(ctx context.Context, name string) (*table, error) {
	wanted, err := names(ctx, c.from, `SELECT name FROM pragma_table_info(?)`, name)
	if err != nil {
		return nil, err
	}
	t := &table{name: name}
	err = each(ctx, c.to, func(rows *sql.Rows) error {
		var column string
		var kind columnType
		var counted bool
		// PostgreSQL has a column for SQLite's rowid, where that gives an order.
		if err := rows.Scan(&column, &kind, &counted); err != nil || column != "rowid" && !slices.Contains(wanted, column) {
			return err
		}
		if t.columns, t.types = append(t.columns, column), append(t.types, kind); counted {
			t.counter = column
		}
		return nil
	}, `SELECT attname::text, atttypid::regtype::text, attidentity != '' FROM pg_attribute WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, quote(name))
	for _, column := range wanted {
		if err == nil && !slices.Contains(t.columns, column) {
			err = fmt.Errorf("the fleet's database has no place for its column %s", column)
		}
	}
	return t, err
}

func (c copier) copy(ctx context.Context, t *table) (tally, error) {
	if t.name == derived {
		return t.read(ctx, c.from, nil)
	}
	// A trigger may have begun to fill it.
	if err := c.exec(ctx, `DELETE FROM `+quote(t.name)); err != nil {
		return tally{}, err
	}
	var values []any
	size, row := 0, `(?`+strings.Repeat(", ?", len(t.columns)-1)+`)`
	send := func() error {
		if len(values) == 0 {
			return nil
		}
		err := c.exec(ctx, `INSERT INTO `+quote(t.name)+` (`+quoteAll(t.columns)+`) VALUES `+row+strings.Repeat(", "+row, len(values)/len(t.columns)-1), values...)
		values, size = nil, 0
		return err
	}
	read, err := t.read(ctx, c.from, func(cells []cell) error {
		for _, cell := range cells {
			values, size = append(values, cell), size+len(cell.data)
		}
		if len(values) < batchValues && size < batchBytes {
			return nil
		}
		return send()
	})
	if err == nil {
		err = send()
	}
	if err == nil && t.counter != "" {
		err = c.setCounter(ctx, t)
	}
	return read, err
}

// setCounter goes on from the last number that was given out, whose row may be gone: the ledger knows holds by theirs.
func (c copier) setCounter(ctx context.Context, t *table) error {
	var last int64
	err := c.from.QueryRowContext(ctx, `SELECT seq FROM sqlite_sequence WHERE name = ?`, t.name).Scan(&last)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	return c.exec(ctx, `SELECT setval(pg_get_serial_sequence(?, ?), greatest(max(`+quote(t.counter)+`), ?::bigint) + 1, false) FROM `+quote(t.name), quote(t.name), t.counter, last)
}

// copyTasks makes River's unfinished tasks anew, as its tables differ between the two databases. Each is due at once.
func (c copier) copyTasks(ctx context.Context) (tasks int64, err error) {
	err = each(ctx, c.from, func(rows *sql.Rows) error {
		var kind, args, queue string
		var priority, attempt, maxAttempts int
		if err := rows.Scan(&kind, &args, &queue, &priority, &attempt, &maxAttempts); err != nil {
			return err
		}
		tasks++
		return c.exec(ctx, `INSERT INTO river_job (kind, args, queue, priority, attempt, max_attempts, state) VALUES (?, ?::text::jsonb, ?, ?, ?, ?, 'available')`,
			kind, args, queue, priority, attempt, maxAttempts)
	}, `SELECT kind, json(args), queue, priority, max(attempt - (state = 'running'), 0), max_attempts FROM river_job WHERE finalized_at IS NULL ORDER BY id`)
	return tasks, err
}
