package store

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"time"
)

// KnownRepository is one that has had a job.
type KnownRepository struct {
	ID, Installation int64
	FullName         string
}

const selectKnown = `SELECT id, installation_id, full_name FROM known_repositories`

func scanKnown(scan scanner) (r KnownRepository, err error) {
	err = scan(&r.ID, &r.Installation, &r.FullName)
	return r, err
}

// KnownRepositories returns them all, by id. The 0 of a record that belongs to none is not among them.
func (s *Store) KnownRepositories(ctx context.Context) ([]KnownRepository, error) {
	return query(ctx, s.reader, scanKnown, selectKnown+` WHERE id != 0 ORDER BY id`)
}

// KnownRepository says where a job's repository is now.
func (s *Store) KnownRepository(ctx context.Context, id int64) (KnownRepository, error) {
	return scanKnown(s.reader.QueryRowContext(ctx, selectKnown+` WHERE id = ?`, id).Scan)
}

// CheckAccessTables says so if the daemon has yet to add the tables of tokens and sessions.
func (s *Store) CheckAccessTables(ctx context.Context) error {
	has, err := s.hasTable(ctx, s.reader, "tokens")
	if err == nil && !has {
		return errors.New("the database has an older format; start `firebreak serve` once to upgrade it")
	}
	return err
}

// Role is what a token, or an account that the configuration names, may do.
type Role string

// The roles.
const (
	Operator Role = "operator"
	Auditor  Role = "auditor"
	Reader   Role = "reader"
)

// Scope is a repository that a reader is kept to. Only the ID identifies it.
type Scope struct {
	ID   int64  `json:"id"`
	Name string `json:"name"`
}

// Token is an API token, without its secret.
type Token struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Repositories is empty for all.
	Repositories []Scope   `json:"repositories"`
	CreatedBy    string    `json:"created_by"`
	Created      time.Time `json:"created"`
	Expires      time.Time `json:"expires,omitzero"`
	Revoked      time.Time `json:"revoked,omitzero"`
	Used         time.Time `json:"last_used,omitzero"`
}

// Works reports whether the token is neither revoked nor expired.
func (t Token) Works(now time.Time) bool {
	return t.Revoked.IsZero() && (t.Expires.IsZero() || now.Before(t.Expires))
}

// Errors about tokens and sessions.
var (
	ErrNoToken   = errors.New("no such token")
	ErrNameTaken = errors.New("a token has or had that name")
	ErrNoSession = errors.New("no such session")
)

const selectTokens = `SELECT name, role, repositories_json, created_by, created_at, expires_at, revoked_at, used_at FROM tokens`

// tokenNamed finds a name that has been folded, whatever its case was.
func (s *Store) tokenNamed() string { return s.either(` name = ?`, ` lower(name) = ?`) }

func scanToken(scan scanner) (t Token, err error) {
	var created, expires, revoked, used sql.NullInt64
	err = scan(&t.Name, &t.Role, asJSON(&t.Repositories), &t.CreatedBy, &created, &expires, &revoked, &used)
	if errors.Is(err, sql.ErrNoRows) {
		return t, ErrNoToken
	}
	t.Created, t.Expires, t.Revoked, t.Used = timeOf(created), timeOf(expires), timeOf(revoked), timeOf(used)
	return t, err
}

// AddToken stores a token under the hash of its secret.
func (s *Store) AddToken(ctx context.Context, t Token, hash []byte) error {
	added, err := query(ctx, s.db, column[string], `
		INSERT INTO tokens (name, hash, role, repositories_json, created_by, created_at, expires_at) VALUES (?, ?, ?, ?, ?, ?, ?)
		ON CONFLICT DO NOTHING RETURNING name`,
		t.Name, hash, t.Role, asJSON(&t.Repositories), t.CreatedBy, t.Created.UnixMilli(), sql.NullInt64{Int64: t.Expires.UnixMilli(), Valid: !t.Expires.IsZero()})
	if err == nil && len(added) == 0 {
		return ErrNameTaken
	}
	return err
}

// Tokens returns all, oldest first.
func (s *Store) Tokens(ctx context.Context) ([]Token, error) {
	return query(ctx, s.reader, scanToken, selectTokens+` ORDER BY rowid`)
}

// TokenNamed returns a token, whether it works or not.
func (s *Store) TokenNamed(ctx context.Context, name string) (Token, error) {
	return scanToken(s.reader.QueryRowContext(ctx, selectTokens+` WHERE`+s.tokenNamed(), folded(name)).Scan)
}

// TokenByHash returns a token, whether it works or not.
func (s *Store) TokenByHash(ctx context.Context, hash []byte) (Token, error) {
	return scanToken(s.reader.QueryRowContext(ctx, selectTokens+` WHERE hash = ?`, hash).Scan)
}

// RevokeToken ends a token, and with it the sessions made from it.
func (s *Store) RevokeToken(ctx context.Context, name string, at time.Time) error {
	_, err := s.db.ExecContext(ctx, `UPDATE tokens SET revoked_at = ? WHERE revoked_at IS NULL AND`+s.tokenNamed(), at.UnixMilli(), folded(name))
	return err
}

// TouchToken notes that a token has been used.
func (s *Store) TouchToken(ctx context.Context, name string, at time.Time) error {
	_, err := s.db.ExecContext(repeatable(ctx, true), `UPDATE tokens SET used_at = ? WHERE`+s.tokenNamed(), at.UnixMilli(), folded(name))
	return err
}

// Session is a browser that has signed in, as a GitHub account or with the token named Token.
type Session struct {
	Hash   []byte
	UserID int64
	Login  string
	Token  string
	// Sealed is the account's GitHub token, which the database alone cannot open.
	Sealed  []byte
	Expires time.Time
}

// AddSession stores one. It drops all that have expired, and all but its owner's newest few.
func (s *Store) AddSession(ctx context.Context, n Session, keep int, now time.Time) error {
	return s.inTx(ctx, func(tx *sql.Tx) error {
		if err := s.serialize(ctx, tx, "sessions"); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?)`, n.Hash, n.UserID, n.Login, n.Token, n.Sealed, n.Expires.UnixMilli())
		if err == nil {
			_, err = tx.ExecContext(ctx, `
				DELETE FROM sessions WHERE expires_at <= ?
				OR rowid IN (SELECT rowid FROM sessions WHERE user_id = ? AND token_name = ? ORDER BY rowid DESC LIMIT ? OFFSET ?)`,
				now.UnixMilli(), n.UserID, n.Token, math.MaxInt32, keep)
		}
		return err
	})
}

// Session returns one that has not expired.
func (s *Store) Session(ctx context.Context, hash []byte, now time.Time) (Session, error) {
	n := Session{Hash: hash}
	var expires sql.NullInt64
	err := s.reader.QueryRowContext(ctx, `SELECT user_id, login, token_name, sealed, expires_at FROM sessions WHERE hash = ? AND expires_at > ?`, hash, now.UnixMilli()).
		Scan(&n.UserID, &n.Login, &n.Token, &n.Sealed, &expires)
	if errors.Is(err, sql.ErrNoRows) {
		return n, ErrNoSession
	}
	n.Expires = timeOf(expires)
	return n, err
}

// EndSession drops one.
func (s *Store) EndSession(ctx context.Context, hash []byte) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM sessions WHERE hash = ?`, hash)
	return err
}
