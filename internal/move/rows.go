package move

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"database/sql"
	"database/sql/driver"
	"fmt"

	"github.com/firebreak-ci/firebreak/internal/database"
)

// columnType is PostgreSQL's name for one.
type columnType string

const (
	bigint  columnType = "bigint"
	integer columnType = "integer"
	boolean columnType = "boolean"
	text    columnType = "text"
	bytea   columnType = "bytea"
)

// table is what the two databases have in common.
type table struct {
	name    string
	columns []string
	types   []columnType
	// counter is the column that PostgreSQL numbers, if there is one.
	counter string
}

// cell is a value in a form that is the same from either database.
type cell struct {
	kind   columnType
	null   bool
	number int64
	data   []byte
}

// Scan implements sql.Scanner.
func (c *cell) Scan(from any) error {
	switch v := from.(type) {
	case nil:
		c.null = true
	case int64:
		c.number = v
	case bool:
		if v {
			c.number = 1
		}
	case string:
		c.data = []byte(database.Storable(v))
	case []byte:
		c.data = append([]byte{}, v...)
	default:
		return fmt.Errorf("a %T cannot be moved", from)
	}
	return nil
}

// Value implements driver.Valuer.
func (c cell) Value() (driver.Value, error) {
	switch {
	case c.null:
		return nil, nil
	case c.kind == bigint || c.kind == integer:
		return c.number, nil
	case c.kind == boolean:
		return c.number != 0, nil
	case c.kind == text:
		return string(c.data), nil
	case c.kind == bytea:
		return c.data, nil
	}
	return nil, fmt.Errorf("a column of the type %s cannot be moved", c.kind)
}

// tally sums up rows, in whatever order they come. Each has a key, so no two cancel out.
type tally struct {
	rows int64
	sum  [sha256.Size]byte
}

func (t *tally) add(cells []cell) {
	row := sha256.New()
	for _, c := range cells {
		_, _ = fmt.Fprintln(row, c.null, c.number, len(c.data))
		_, _ = row.Write(c.data)
	}
	t.rows++
	subtle.XORBytes(t.sum[:], t.sum[:], row.Sum(nil))
}

// read passes each row to use, unless that is nil.
func (t *table) read(ctx context.Context, from querier, use func([]cell) error) (all tally, err error) {
	err = each(ctx, from, func(rows *sql.Rows) error {
		cells, into := make([]cell, len(t.types)), make([]any, len(t.types))
		for i, kind := range t.types {
			cells[i].kind, into[i] = kind, &cells[i]
		}
		if err := rows.Scan(into...); err != nil {
			return err
		}
		if all.add(cells); use == nil {
			return nil
		}
		return use(cells)
	}, `SELECT `+quoteAll(t.columns)+` FROM `+quote(t.name))
	return all, err
}
