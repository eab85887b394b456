package ledger

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/firebreak-ci/firebreak/internal/record"
)

// pool is some connections to the ledger's database.
type pool struct {
	*sql.DB
	// fleet says that it is PostgreSQL, and writes that a transaction takes the write lock.
	fleet, writes bool
}

// tables is one transaction. Its statements put @ before the name of a table, which has a prefix in a fleet.
type tables struct {
	ctx   context.Context
	tx    *sql.Tx
	fleet bool
	// known has the hashes that have been read or written, as a run of appends needs the same few again and again.
	known map[int64]tlog.Hash
	// foreseen has all the leaves of some jobs.
	foreseen map[string][]leaf
	unsent   *rows
}

// rows are entries and hashes, by column.
type rows struct {
	positions     []int64
	leaves        [][]byte
	jobs          []sql.Null[string]
	attempts      []sql.Null[int]
	hashPositions []int64
	hashes        [][]byte
}

// within runs fn on one moment of the ledger: under the write lock, if the pool is the one that writes.
func within(ctx context.Context, db pool, fn func(tables) error) error {
	return transact(ctx, db, func(t tables) error {
		if db.fleet && db.writes {
			if err := t.lockFleet(); err != nil {
				return err
			}
		}
		return fn(t)
	})
}

func transact(ctx context.Context, db pool, fn func(tables) error) error {
	var options sql.TxOptions
	if db.fleet && !db.writes {
		options = sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true}
	}
	tx, err := db.BeginTx(ctx, &options)
	if err != nil {
		return err
	}
	if err := fn(tables{ctx, tx, db.fleet, map[int64]tlog.Hash{}, map[string][]leaf{}, &rows{}}); err != nil {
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

func (t tables) named(statement string) string {
	if t.fleet {
		return strings.ReplaceAll(statement, "@", "ledger_")
	}
	return strings.ReplaceAll(statement, "@", "")
}

func (t tables) row(statement string, args ...any) *sql.Row {
	return t.tx.QueryRowContext(t.ctx, t.named(statement), args...)
}

func (t tables) exec(statement string, args ...any) error {
	_, err := t.tx.ExecContext(t.ctx, t.named(statement), args...)
	return err
}

func query[T any](t tables, read func(*sql.Rows) (T, error), statement string, args ...any) (all []T, err error) {
	rows, err := t.tx.QueryContext(t.ctx, t.named(statement), args...)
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
	err = t.row(`SELECT coalesce(max(position) + 1, 0) FROM @entries`).Scan(&size)
	return size, err
}

// ReadHashes implements tlog.HashReader.
func (t tables) ReadHashes(positions []int64) ([]tlog.Hash, error) {
	unknown := slices.DeleteFunc(slices.Clone(positions), func(p int64) bool { _, known := t.known[p]; return known })
	err := byEach(t, "position", unknown, func(where string, arg any) error {
		_, err := query(t, func(rows *sql.Rows) (position int64, err error) {
			var hash []byte
			if err = rows.Scan(&position, &hash); len(hash) == tlog.HashSize {
				t.known[position] = tlog.Hash(hash)
			}
			return position, err
		}, `SELECT position, hash FROM @hashes WHERE `+where, arg)
		return err
	})
	if err != nil {
		return nil, err
	}
	hashes := make([]tlog.Hash, len(positions))
	for i, position := range positions {
		var known bool
		if hashes[i], known = t.known[position]; !known {
			return nil, damaged("hash %d of its tree is missing", position)
		}
	}
	return hashes, nil
}

// byEach has read find the rows that have any of these values: all at once where each query is a round trip.
func byEach[T int64 | string](t tables, column string, values []T, read func(where string, arg any) error) error {
	if t.fleet && len(values) > 0 {
		return read(column+` = ANY(?)`, values)
	}
	for _, value := range values {
		if err := read(column+` = ?`, value); err != nil {
			return err
		}
	}
	return nil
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
	if err := t.send(); err != nil {
		return nil, err
	}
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
	}, `SELECT position, leaf, job, attempt FROM @entries WHERE `+where, args...)
}

func (t tables) leavesFrom(from int64, limit int) ([]leaf, error) {
	if limit < 0 {
		limit = math.MaxInt
	}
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
	leaves, seen := t.foreseen[job]
	if !seen {
		leaves, err = t.leaves(`job = ? AND attempt = ? ORDER BY position`, job, attempt)
	}
	for i, l := range leaves {
		if _, its := recordOf(l.Entry); its.V != attempt {
			continue
		}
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

// foresee reads the leaves of many records together, so that asking for each costs no round trip.
func (t tables) foresee(records []Unsealed) error {
	if !t.fleet {
		return nil
	}
	var jobs []string
	for _, r := range records {
		if _, seen := t.foreseen[r.Job.ID]; !seen {
			jobs, t.foreseen[r.Job.ID] = append(jobs, r.Job.ID), nil
		}
	}
	return byEach(t, "job", jobs, func(where string, arg any) error {
		leaves, err := t.leaves(where+` ORDER BY position`, arg)
		for _, l := range leaves {
			t.note(l)
		}
		return err
	})
}

// note keeps what has been foreseen up to date.
func (t tables) note(l leaf) {
	job, _ := recordOf(l.Entry)
	if leaves, seen := t.foreseen[job.V]; seen && job.Valid {
		t.foreseen[job.V] = append(leaves, l)
	}
}

// insert leaves the rows for send.
func (t tables) insert(e Entry) error {
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return t.insertLeaf(leaf{e, data})
}

func (t tables) insertLeaf(l leaf) error {
	hashes, err := tlog.StoredHashes(l.Index, l.data, t)
	if err != nil {
		return err
	}
	r := t.unsent
	for i, hash := range hashes {
		position := tlog.StoredHashIndex(0, l.Index) + int64(i)
		r.hashPositions, r.hashes, t.known[position] = append(r.hashPositions, position), append(r.hashes, hash[:]), hash
	}
	job, attempt := recordOf(l.Entry)
	r.positions, r.leaves, r.jobs, r.attempts = append(r.positions, l.Index), append(r.leaves, l.data), append(r.jobs, job), append(r.attempts, attempt)
	t.note(l)
	return nil
}

func (t tables) send() error {
	r := *t.unsent
	*t.unsent = rows{}
	if t.fleet && len(r.positions) > 0 {
		return t.sendToFleet(r)
	}
	for i, position := range r.hashPositions {
		if err := t.exec(`INSERT INTO @hashes VALUES (?, ?)`, position, r.hashes[i]); err != nil {
			return err
		}
	}
	for i, position := range r.positions {
		if err := t.exec(`INSERT INTO @entries VALUES (?, ?, ?, ?)`, position, r.leaves[i], r.jobs[i], r.attempts[i]); err != nil {
			return err
		}
	}
	return nil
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
	}, `SELECT public, created, checkpoint FROM @keys ORDER BY number DESC`)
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
	return t.exec(`INSERT INTO @keys (number, public, created, checkpoint) VALUES ((SELECT coalesce(max(number), 0) + 1 FROM @keys), ?, ?, '')`, string(public), created.UnixMilli())
}

func (t tables) setCheckpoint(c record.Checkpoint) error {
	if err := t.send(); err != nil {
		return err
	}
	return t.exec(`UPDATE @keys SET checkpoint = ? WHERE number = (SELECT max(number) FROM @keys)`, string(c))
}
