package audit

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// format must grow with any change to the tables, the terms, or what is made of a record. An index of another is rebuilt.
const format = 2

// maxBlock is beyond any ledger. It keeps a damaged number from taking all memory.
const maxBlock = 1 << 24

// A record's id is the index of its seal in the ledger.
const schema = `
CREATE TABLE progress (
    through         INTEGER NOT NULL, -- how many of the ledger's entries have been applied
    last_entry      TEXT    NOT NULL, -- the hash of the last, which tells whether this is still the same ledger
    removed         INTEGER NOT NULL,
    removed_through INTEGER NOT NULL
) STRICT;
INSERT INTO progress VALUES (0, '', 0, 0);

CREATE TABLE records (
    id      INTEGER PRIMARY KEY,
    job     TEXT    NOT NULL,
    attempt INTEGER NOT NULL,
    began   INTEGER NOT NULL,
    ended   INTEGER NOT NULL,
    sealed  INTEGER NOT NULL,
    cached  INTEGER NOT NULL, -- 1 if it restored or saved a cache
    header  BLOB    NOT NULL
) STRICT;
CREATE INDEX records_by_job ON records (job, attempt);
CREATE INDEX records_by_time ON records (began);
CREATE INDEX records_with_cache ON records (id) WHERE cached;

-- A term is true of the record 64 * block + n if bit n is set.
CREATE TABLE terms (term BLOB, block INTEGER, bits INTEGER NOT NULL, PRIMARY KEY (term, block)) STRICT, WITHOUT ROWID;

-- A record's hosts and packages.
CREATE TABLE uses (record INTEGER, key BLOB, data BLOB NOT NULL, PRIMARY KEY (record, key)) STRICT, WITHOUT ROWID;

CREATE TABLE findings (record INTEGER PRIMARY KEY, data BLOB NOT NULL) STRICT;

-- How many records of a repository have reached a host.
CREATE TABLE reached (host TEXT, repository INTEGER, records INTEGER NOT NULL, PRIMARY KEY (host, repository)) STRICT, WITHOUT ROWID;`

// The statements whose cost could grow with the index. A test checks that each has an index to go by.
const (
	selectProgress = `SELECT through, last_entry, removed, removed_through, (SELECT user_version FROM pragma_user_version) FROM progress`
	selectBlocks   = `SELECT block, bits FROM terms WHERE term >= ? AND term < ?`
	selectTerms    = `SELECT term FROM terms WHERE term >= ? AND term < ? ORDER BY term LIMIT 1`
	selectPeriod   = `SELECT 1 FROM records WHERE id = ? AND began <= ? AND ended >= ?`
	selectOldest   = `SELECT min(began) FROM records`
	selectRecord   = `SELECT id FROM records WHERE job = ? AND attempt = ?`
	selectHeader   = `SELECT header FROM records WHERE id = ?`
	selectCached   = `SELECT id, header FROM records WHERE cached`
	selectUses     = `SELECT key, data FROM uses WHERE record = ? AND key >= ? AND key < ?`
	selectFindings = `SELECT data FROM findings WHERE record = ?`
	selectReached  = `SELECT 1 FROM reached WHERE host = ? AND repository != ? LIMIT 1`

	addProgress  = `UPDATE progress SET through = ?, last_entry = ?`
	addRecord    = `INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?)`
	addBits      = `INSERT INTO terms VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET bits = bits | excluded.bits`
	addUse       = `INSERT INTO uses VALUES (?, ?, ?)`
	addFindings  = `INSERT INTO findings VALUES (?, ?)`
	addReached   = `INSERT INTO reached VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET records = records + excluded.records RETURNING records`
	setHeader    = `UPDATE records SET header = ? WHERE id = ?`
	countRemoved = `UPDATE progress SET removed = removed + 1, removed_through = max(removed_through, (SELECT sealed FROM records WHERE id = ?))`

	clearBits      = `UPDATE terms SET bits = bits & ~?3 WHERE term = ?1 AND block = ?2`
	deleteBlock    = `DELETE FROM terms WHERE term = ? AND block = ? AND bits = 0`
	deleteReached  = `DELETE FROM reached WHERE host = ? AND repository = ? AND records <= 0`
	deleteUses     = `DELETE FROM uses WHERE record = ?`
	deleteFindings = `DELETE FROM findings WHERE record = ?`
	deleteRecord   = `DELETE FROM records WHERE id = ?`
)

// tx is a transaction that compiles each statement once. After an error it does nothing more, and err has that.
type tx struct {
	ctx      context.Context
	inner    *sql.Tx
	compiled map[string]*sql.Stmt
	err      error
}

// inTx commits unless fn or any statement failed.
func inTx(ctx context.Context, db *sql.DB, fn func(*tx) error) error {
	inner, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	t := &tx{ctx: ctx, inner: inner, compiled: map[string]*sql.Stmt{}}
	if err := fn(t); t.err != nil || err != nil || ctx.Err() != nil {
		_ = inner.Rollback()
		return cmp.Or(ctx.Err(), t.err, err)
	}
	return inner.Commit()
}

// statement returns nil after an error. The end of the context rolls the transaction back, so no statement needs to watch it,
// which would cost a goroutine each time.
func (t *tx) statement(text string) *sql.Stmt {
	if t.err == nil && t.compiled[text] == nil {
		t.compiled[text], t.err = t.inner.PrepareContext(t.ctx, text) //nolint:sqlclosecheck // it ends with the transaction
	}
	if t.err != nil {
		return nil
	}
	return t.compiled[text]
}

func (t *tx) exec(text string, args ...any) {
	if s := t.statement(text); s != nil { //nolint:sqlclosecheck // it ends with the transaction
		_, t.err = s.ExecContext(context.WithoutCancel(t.ctx), args...)
	}
}

// each scans every row into columns, and calls row, until that returns false.
func (t *tx) each(text string, args, columns []any, row func() bool) {
	s := t.statement(text) //nolint:sqlclosecheck // it ends with the transaction
	if s == nil {
		return
	}
	rows, err := s.QueryContext(context.WithoutCancel(t.ctx), args...)
	if t.err = err; err != nil {
		return
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			t.err = fmt.Errorf("%w: %w", errGarbled, err)
		}
		if t.err != nil || !row() {
			break
		}
	}
	t.err = errors.Join(t.err, rows.Err())
}

// first reports whether there was a row.
func (t *tx) first(text string, args []any, columns ...any) (found bool) {
	t.each(text, args, columns, func() bool { found = true; return false })
	return found
}

// jsonColumn passes a value to and from a column of JSON.
type jsonColumn[T any] struct{ value *T }

func asJSON[T any](value *T) jsonColumn[T] { return jsonColumn[T]{value} }

func (c jsonColumn[T]) Value() (driver.Value, error) { return json.Marshal(c.value) }

func (c jsonColumn[T]) Scan(from any) error {
	data, ok := from.([]byte)
	if !ok {
		return fmt.Errorf("a column has %T in place of JSON", from)
	}
	var fresh T
	err := json.Unmarshal(data, &fresh)
	*c.value = fresh
	return err
}

type progress struct {
	through        int64
	lastEntry      string
	removed        int
	removedThrough int64
}

func (t *tx) progress() (p progress) {
	var found int
	if !t.first(selectProgress, nil, &p.through, &p.lastEntry, &p.removed, &p.removedThrough, &found) {
		t.err = cmp.Or(t.err, errGarbled)
	} else if t.err == nil && found != format {
		t.err = errors.New("another version of Firebreak has rebuilt the audit index; use the same version for the daemon and for commands, and restart the daemon")
	}
	return p
}

// reset leaves an empty index, whatever tables there were.
func (t *tx) reset() {
	var name string
	var tables []string
	t.each(`SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'`, nil, []any{&name}, func() bool {
		tables = append(tables, name)
		return true
	})
	script := ""
	for _, table := range tables {
		script += fmt.Sprintf("DROP TABLE %q;", table)
	}
	if t.err == nil {
		_, t.err = t.inner.ExecContext(t.ctx, fmt.Sprintf("%s %s PRAGMA user_version = %d", script, schema, format))
	}
}

// having returns the records with any of these terms.
func (t *tx) having(terms ...span) (records set) {
	var block, word int64
	for _, s := range terms {
		t.each(selectBlocks, []any{[]byte(s.lo), []byte(s.hi)}, []any{&block, &word}, func() bool {
			if block < 0 || block > maxBlock {
				t.err = errGarbled
				return false
			}
			records.addBlock(block, uint64(word))
			return true
		})
	}
	return records
}

// ranDuring reports whether a job ran at any time in a period.
func (t *tx) ranDuring(id int64, since, until time.Time) bool {
	return t.first(selectPeriod, []any{id, until.UnixMilli(), since.UnixMilli()}, new(int))
}

// terms seeks from each to the next, past all its blocks.
func (t *tx) terms(s span) (terms []string) {
	for term := ""; t.first(selectTerms, []any{[]byte(s.lo), []byte(s.hi)}, &term); s.lo = exactly(term).hi {
		terms = append(terms, term)
	}
	return terms
}

// oldest is zero for an empty index.
func (t *tx) oldest() time.Time {
	var began sql.NullInt64
	if t.first(selectOldest, nil, &began); !began.Valid {
		return time.Time{}
	}
	return time.UnixMilli(began.Int64).UTC()
}

func (t *tx) eachCached(visit func(int64, header)) {
	var id int64
	var h header
	t.each(selectCached, nil, []any{&id, asJSON(&h)}, func() bool {
		visit(id, h)
		return true
	})
}

func (t *tx) header(id int64) (h header) {
	t.first(selectHeader, []any{id}, asJSON(&h))
	return h
}

func (t *tx) find(r Ref) (id int64, found bool) {
	found = t.first(selectRecord, []any{r.Job, r.Attempt}, &id)
	return id, found
}

func (t *tx) findings(id int64) (all []Finding) {
	t.first(selectFindings, []any{id}, asJSON(&all))
	return all
}

// storedUses yields a record's hosts or packages in the order of their keys.
func storedUses[T HostUse | PackageUse](t *tx, id int64, keys span, yield func(string, T) bool) {
	var key []byte
	var use T
	t.each(selectUses, []any{id, []byte(keys.lo), []byte(keys.hi)}, []any{&key, asJSON(&use)}, func() bool { return yield(string(key), use) })
}
