package backup

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"net/url"
	"path/filepath"

	"modernc.org/sqlite"
)

// snapshot is one moment of an SQLite database that others go on writing to. It takes no room for a copy.
type snapshot struct {
	db   *sql.DB
	tx   *sql.Tx
	size int64
}

func openSQLite(path string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	dsn := url.URL{Scheme: "file", Path: path, RawQuery: "mode=rw&_pragma=busy_timeout(30000)&_pragma=synchronous(FULL)"}
	connector, err := sqlite.NewConnector(dsn.String())
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

func (s *snapshot) take(ctx context.Context, path string) (err error) {
	if s.db, err = openSQLite(path); err != nil {
		return err
	}
	if s.tx, err = s.db.BeginTx(ctx, nil); err != nil {
		return err
	}
	// The first read fixes the moment.
	return s.tx.QueryRowContext(ctx, `SELECT page_count * page_size FROM pragma_page_count, pragma_page_size WHERE (SELECT count(*) FROM sqlite_schema) >= 0`).Scan(&s.size)
}

// writeTo writes the file that the database would be with its WAL applied up to that moment.
func (s *snapshot) writeTo(ctx context.Context, w io.Writer) error {
	pages, err := s.tx.QueryContext(ctx, `SELECT data FROM sqlite_dbpage ORDER BY pgno`)
	if err != nil {
		return err
	}
	defer pages.Close()
	for pages.Next() {
		var page sql.RawBytes
		if err := pages.Scan(&page); err != nil {
			return err
		}
		if _, err := w.Write(page); err != nil {
			return err
		}
	}
	return pages.Err()
}

// release lets SQLite reset the WAL again. It can be called twice.
func (s *snapshot) release() {
	if s.tx != nil {
		_ = s.tx.Rollback()
	}
	if s.db != nil {
		_ = s.db.Close()
	}
}

// attemptRange is the attempts that a job has had.
type attemptRange struct {
	last      int
	completed bool
}

// has counts attempt 0, which is that of a job that ended without running.
func (r attemptRange) has(attempt int) bool {
	return attempt <= r.last && (attempt > 0 || r.completed)
}

// jobs reads only columns that every format of the database has.
func (s *snapshot) jobs(ctx context.Context) (map[string]attemptRange, error) {
	rows, err := s.tx.QueryContext(ctx, `SELECT id, attempt, state = 'completed' FROM jobs`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	jobs := map[string]attemptRange{}
	for rows.Next() {
		var id string
		var r attemptRange
		if err := rows.Scan(&id, &r.last, &r.completed); err != nil {
			return nil, err
		}
		jobs[id] = r
	}
	return jobs, rows.Err()
}

// forgiveRunning has each job that was running retried, even one that had used up its retry.
func forgiveRunning(ctx context.Context, path string) error {
	db, err := openSQLite(path)
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, `UPDATE jobs SET faults = 0 WHERE state = 'running'`)
	return errors.Join(err, db.Close())
}
