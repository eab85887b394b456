package store

import "context"

// UnsealedBy is Unsealed for the records that one node writes. On a single host that is all of them.
func (s *Store) UnsealedBy(ctx context.Context, node string, limit int) ([]Attempt, error) {
	if !s.postgres {
		return s.Unsealed(ctx, limit)
	}
	return query(ctx, s.reader, scanAttempt, `SELECT `+attemptColumns+` FROM attempts WHERE seal = '' AND node = ? ORDER BY unchained, rowid LIMIT ?`, node, limit)
}

// UnsealedNodes returns the nodes that owe a seal. "" stands for the records that no node has begun.
func (s *Store) UnsealedNodes(ctx context.Context) ([]string, error) {
	return query(ctx, s.reader, column[string], `SELECT DISTINCT node FROM attempts WHERE seal = ''`)
}

// Abandoned is UnsealedBy without the attempts whose leases have yet to be taken back.
func (s *Store) Abandoned(ctx context.Context, node string, limit int) ([]Attempt, error) {
	return query(ctx, s.reader, scanAttempt, `SELECT `+attemptColumns+` FROM attempts WHERE seal = '' AND node = ?
		AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = job_id AND attempt = number AND state = 'running') ORDER BY unchained, rowid LIMIT ?`, node, limit)
}

// OwesResults reports whether the Check of some completed job is behind, and could be written now.
func (s *Store) OwesResults(ctx context.Context) (bool, error) {
	found, err := query(ctx, s.reader, column[int], `SELECT 1 FROM outbox JOIN jobs ON id = job_id
		WHERE outbox.installation_id > 0 AND failures = 0 AND state = 'completed' LIMIT 1`)
	return len(found) > 0, err
}

// Reclaim makes this node the one that owes a record's seal.
func (s *Store) Reclaim(ctx context.Context, job string, number int) error {
	_, err := s.db.ExecContext(ctx, `UPDATE attempts SET node = ? WHERE job_id = ? AND number = ? AND seal = ''`, s.node, job, number)
	return err
}
