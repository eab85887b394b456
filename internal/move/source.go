package move

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"path/filepath"

	"modernc.org/sqlite"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const databaseName = "firebreak.db"

func openSQLite(dir string) (*sql.DB, error) {
	path, err := filepath.Abs(filepath.Join(dir, databaseName))
	if err != nil {
		return nil, err
	}
	dsn := url.URL{Scheme: "file", Path: path, RawQuery: "mode=rw&_pragma=busy_timeout(30000)"}
	connector, err := sqlite.NewConnector(dsn.String())
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// upgradedCopy has the tables of the fleet's format, and leaves the host's own to the version that it had.
func upgradedCopy(ctx context.Context, stateDir, scratch string) (*sql.DB, error) {
	db, err := openSQLite(stateDir)
	if err != nil {
		return nil, err
	}
	_, err = db.ExecContext(ctx, `VACUUM INTO ?`, filepath.Join(scratch, databaseName))
	if err := errors.Join(err, db.Close()); err != nil {
		return nil, err
	}
	upgraded, err := store.Create(ctx, config.In(scratch))
	if err != nil {
		return nil, err
	}
	if err := upgraded.Close(); err != nil {
		return nil, err
	}
	return openSQLite(scratch)
}

type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// each calls read for every row.
func each(ctx context.Context, q querier, read func(*sql.Rows) error, statement string, args ...any) error {
	rows, err := q.QueryContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := read(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func names(ctx context.Context, q querier, statement string, args ...any) (all []string, err error) {
	err = each(ctx, q, func(rows *sql.Rows) error {
		all = append(all, "")
		return rows.Scan(&all[len(all)-1])
	}, statement, args...)
	return all, err
}
