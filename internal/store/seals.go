package store

import "context"

// Sealed returns every attempt that has a seal. A database that has not been upgraded has none.
func (s *Store) Sealed(ctx context.Context) ([]Attempt, error) {
	tables, err := query(ctx, s.reader, column[string], `SELECT name FROM sqlite_schema WHERE name = 'attempts'`)
	if err != nil || len(tables) == 0 {
		return nil, err
	}
	return query(ctx, s.reader, scanAttempt, `SELECT `+attemptColumns+` FROM attempts WHERE seal != ''`)
}
