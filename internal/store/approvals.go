package store

import "context"

// Approval lets one commit have one policy.
type Approval struct {
	PolicyHash string
	// UserID is 0 for the operator.
	UserID int64
	Login  string
}

// Approve records an approval. The first for a commit and policy stands.
func (s *Store) Approve(ctx context.Context, c Commit, a Approval) error {
	_, err := s.db.ExecContext(ctx, `INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
		c.RepositoryID, c.HeadSHA, a.PolicyHash, a.UserID, a.Login, s.now().UnixMilli())
	return err
}

// Approvals returns those of a commit.
func (s *Store) Approvals(ctx context.Context, c Commit) ([]Approval, error) {
	return query(ctx, s.reader, func(scan scanner) (a Approval, err error) {
		err = scan(&a.PolicyHash, &a.UserID, &a.Login)
		return a, err
	}, `SELECT policy_hash, user_id, login FROM approvals WHERE repository_id = ? AND head_sha = ? ORDER BY policy_hash`, c.RepositoryID, c.HeadSHA)
}

// AddContributor records that an account has had a pull request merged.
func (s *Store) AddContributor(ctx context.Context, repository, user int64) error {
	_, err := s.db.ExecContext(ctx, `INSERT INTO contributors VALUES (?, ?) ON CONFLICT DO NOTHING`, repository, user)
	return err
}

// IsContributor reports whether that has been recorded.
func (s *Store) IsContributor(ctx context.Context, repository, user int64) (is bool, err error) {
	err = s.reader.QueryRowContext(ctx, `SELECT count(*) FROM contributors WHERE repository_id = ? AND user_id = ?`, repository, user).Scan(&is)
	return is, err
}
