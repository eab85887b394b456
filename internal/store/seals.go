package store

import "context"

// Sealed returns every attempt that has a seal. A database that has not been upgraded has none.
func (s *Store) Sealed(ctx context.Context) ([]Attempt, error) {
	if has, err := s.hasTable(ctx, s.reader, "attempts"); !has {
		return nil, err
	}
	return query(ctx, s.reader, scanAttempt, `SELECT `+attemptColumns+` FROM attempts WHERE seal != '' ORDER BY rowid`)
}
