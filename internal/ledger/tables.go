package ledger

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/firebreak-ci/firebreak/internal/record"
)

// tables is one transaction. All the ledger's queries are here.
type tables struct {
	ctx context.Context
	tx  *sql.Tx
	// known has the hashes that have been read or written, as a run of appends needs the same few again and again.
	known map[int64]tlog.Hash
}

func within(ctx context.Context, db *sql.DB, fn func(tables) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := fn(tables{ctx, tx, map[int64]tlog.Hash{}}); err != nil {
		_ = tx.Rollback()
		return err
	}
	return tx.Commit()
}

// view reads from one moment of the ledger.
func view[T any](ctx context.Context, l *Ledger, read func(tables) (T, error)) (result T, err error) {
	err = within(ctx, l.reader, func(t tables) error {
		result, err = read(t)
		return err
	})
	return result, err
}

func (t tables) exec(statement string, args ...any) error {
	_, err := t.tx.ExecContext(t.ctx, statement, args...)
	return err
}

func query[T any](t tables, read func(*sql.Rows) (T, error), statement string, args ...any) (all []T, err error) {
	rows, err := t.tx.QueryContext(t.ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		row, err := read(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// ErrDamaged says that the ledger does not agree with itself.
var ErrDamaged = errors.New("the ledger is damaged")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

func (t tables) size() (size int64, err error) {
	err = t.tx.QueryRowContext(t.ctx, `SELECT coalesce(max(position) + 1, 0) FROM entries`).Scan(&size)
	return size, err
}

// ReadHashes implements tlog.HashReader.
func (t tables) ReadHashes(positions []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(positions))
	for i, position := range positions {
		if _, known := t.known[position]; !known {
			var hash []byte
			err := t.tx.QueryRowContext(t.ctx, `SELECT hash FROM hashes WHERE position = ?`, position).Scan(&hash)
			if err != nil && !errors.Is(err, sql.ErrNoRows) {
				return nil, err
			} else if len(hash) != tlog.HashSize {
				return nil, damaged("hash %d of its tree is missing", position)
			}
			t.known[position] = tlog.Hash(hash)
		}
		hashes[i] = t.known[position]
	}
	return hashes, nil
}

// leaf is an entry with the bytes that were hashed.
type leaf struct {
	Entry
	data []byte
}

// recordOf returns the values of the columns by which an entry is found.
func recordOf(e Entry) (job sql.Null[string], attempt sql.Null[int]) {
	switch {
	case e.Seal != nil:
		return sql.Null[string]{V: e.Seal.Job, Valid: true}, sql.Null[int]{V: e.Seal.Attempt, Valid: true}
	case e.Removal != nil:
		return sql.Null[string]{V: e.Removal.Job, Valid: true}, sql.Null[int]{V: e.Removal.Attempt, Valid: true}
	}
	return job, attempt
}

func (t tables) leaves(where string, args ...any) ([]leaf, error) {
	return query(t, func(rows *sql.Rows) (l leaf, err error) {
		var position int64
		var job sql.Null[string]
		var attempt sql.Null[int]
		if err := rows.Scan(&position, &l.data, &job, &attempt); err != nil {
			return l, err
		}
		err = json.Unmarshal(l.data, &l.Entry)
		if itsJob, itsAttempt := recordOf(l.Entry); err != nil || l.Index != position || job != itsJob || attempt != itsAttempt {
			return l, damaged("entry %d has been changed", position)
		}
		return l, nil
	}, `SELECT position, leaf, job, attempt FROM entries WHERE `+where, args...)
}

func (t tables) leavesFrom(from int64, limit int) ([]leaf, error) {
	leaves, err := t.leaves(`position >= ? ORDER BY position LIMIT ?`, from, limit)
	for i, l := range leaves {
		if want := max(from, 0) + int64(i); l.Index != want {
			return nil, damaged("entry %d is missing", want)
		}
	}
	return leaves, err
}

// leavesOf returns a record's seal, if it has one, and its removals.
func (t tables) leavesOf(job string, attempt int) (seal *leaf, removals []leaf, err error) {
	leaves, err := t.leaves(`job = ? AND attempt = ? ORDER BY position`, job, attempt)
	for i, l := range leaves {
		if l.Removal != nil {
			removals = append(removals, l)
		} else if seal == nil {
			seal = &leaves[i]
		}
	}
	return seal, removals, err
}

func (t tables) leavesOfJob(job string) ([]leaf, error) {
	return t.leaves(`job = ? ORDER BY position`, job)
}

func (t tables) insert(e Entry) error {
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	hashes, err := tlog.StoredHashes(e.Index, data, t)
	if err != nil {
		return err
	}
	for i, hash := range hashes {
		position := tlog.StoredHashIndex(0, e.Index) + int64(i)
		if err := t.exec(`INSERT INTO hashes VALUES (?, ?)`, position, hash[:]); err != nil {
			return err
		}
		t.known[position] = hash
	}
	job, attempt := recordOf(e)
	return t.exec(`INSERT INTO entries VALUES (?, ?, ?, ?)`, e.Index, data, job, attempt)
}

// keys returns them all, the newest first.
func (t tables) keys() ([]Key, error) {
	keys, err := query(t, func(rows *sql.Rows) (k Key, err error) {
		var public []byte
		var created int64
		if err := rows.Scan(&public, &created, &k.Checkpoint); err != nil {
			return k, err
		}
		if k.Public.UnmarshalText(public) != nil {
			return k, damaged("one of its public keys is not well-formed")
		}
		k.ID, k.PEM, k.Created = k.Public.ID(), k.Public.PEM(), time.UnixMilli(created).UTC()
		return k, nil
	}, `SELECT public, created, checkpoint FROM keys ORDER BY number DESC`)
	if err == nil && len(keys) == 0 {
		return nil, damaged("it has no key")
	}
	for i := 1; i < len(keys); i++ {
		keys[i].Retired = keys[i-1].Created
	}
	return keys, err
}

// addKey makes a key the newest. It has yet to sign.
func (t tables) addKey(key record.PublicKey, created time.Time) error {
	public, _ := key.MarshalText()
	return t.exec(`INSERT INTO keys (public, created, checkpoint) VALUES (?, ?, '')`, string(public), created.UnixMilli())
}

func (t tables) setCheckpoint(c record.Checkpoint) error {
	return t.exec(`UPDATE keys SET checkpoint = ? WHERE number = (SELECT max(number) FROM keys)`, string(c))
}
