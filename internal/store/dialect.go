package store

import (
	"context"
	"database/sql"
	"strings"
)

// rowState is the column state, for a query that finds its job by id. PostgreSQL
// would otherwise pass over all of a partial index that was empty when it last looked.
const rowState = ` state || '' `

// either chooses between two ways to say one thing.
func (s *Store) either(sqlite, postgres string) string {
	if s.postgres {
		return postgres
	}
	return sqlite
}

// indexedBy tells SQLite which index to use. PostgreSQL has statistics to go by.
func (s *Store) indexedBy(index string) string { return s.either(` INDEXED BY `+index+` `, ` `) }

// forUpdate ends a SELECT whose rows nobody else may change before the transaction ends.
func (s *Store) forUpdate() string { return s.either(``, ` FOR NO KEY UPDATE`) }

// hasTable is for commands, which may meet an older format. PostgreSQL has had these tables from the start.
func (s *Store) hasTable(ctx context.Context, q querier, name string) (bool, error) {
	if s.postgres || s.upgraded {
		return true, nil
	}
	found, err := query(ctx, q, column[string], `SELECT name FROM sqlite_schema WHERE name = ?`, name)
	return len(found) > 0, err
}

// folded is what lower() makes of a column in either database: it changes only ASCII.
func folded(text string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, text)
}

// SQLite runs one transaction at a time. On PostgreSQL, one that decides by what it has read first takes one of the
// locks below, which last until it ends. Keys that collide only wait for each other.

// lockRepository keeps out every other transaction that adds, ends or cancels jobs of the repository, or moves its heads.
func (s *Store) lockRepository(ctx context.Context, tx *sql.Tx, repository int64) error {
	return s.onPostgres(ctx, tx, `SELECT pg_advisory_xact_lock(1, hashint8(?))`, repository)
}

// lockJob does the same for the jobs of one job's commit. Other commits go on, so they share the wait for the disk.
func (s *Store) lockJob(ctx context.Context, tx *sql.Tx, id string) error {
	return s.onPostgres(ctx, tx, `SELECT pg_advisory_xact_lock_shared(1, hashint8(repository_id)), pg_advisory_xact_lock(2, hashtext(repository_id || ' ' || head_sha))
		FROM jobs WHERE id = ?`, id)
}

// serialize keeps out the transactions that give the same name.
func (s *Store) serialize(ctx context.Context, tx *sql.Tx, name string) error {
	return s.onPostgres(ctx, tx, `SELECT pg_advisory_xact_lock(3, hashtext(?))`, name)
}

func (s *Store) onPostgres(ctx context.Context, tx *sql.Tx, statement string, args ...any) (err error) {
	if s.postgres {
		_, err = tx.ExecContext(ctx, statement, args...)
	}
	return err
}
