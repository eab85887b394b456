package database

import (
	"context"
	"database/sql/driver"
	"errors"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/stdlib"
)

type connector struct{ driver.Connector }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	opened, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	inner, ok := opened.(*stdlib.Conn)
	if !ok {
		return nil, errors.Join(errors.New("the PostgreSQL driver is not pgx"), opened.Close())
	}
	return conn{inner, map[string]string{}}, nil
}

// conn takes the placeholders and the arguments that SQLite does.
type conn struct {
	*stdlib.Conn
	translated map[string]string
}

func (c conn) PrepareContext(ctx context.Context, text string) (driver.Stmt, error) {
	return c.Conn.PrepareContext(ctx, numbered(text))
}

func (c conn) ExecContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	if len(args) > 0 {
		text = c.translate(text)
	}
	return c.Conn.ExecContext(ctx, text, args)
}

func (c conn) QueryContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Rows, error) {
	if len(args) > 0 {
		text = c.translate(text)
	}
	return c.Conn.QueryContext(ctx, text, args)
}

func (c conn) translate(text string) string {
	const most = 512 // as many as pgx keeps prepared
	if _, known := c.translated[text]; !known {
		if len(c.translated) == most {
			clear(c.translated)
		}
		c.translated[text] = numbered(text)
	}
	return c.translated[text]
}

// CheckNamedValue leaves to pgx only what database/sql has no rule for, such as a slice. It would store some numbers by their String method.
func (conn) CheckNamedValue(arg *driver.NamedValue) error {
	value, err := driver.DefaultParameterConverter.ConvertValue(arg.Value)
	if _, own := arg.Value.(driver.Valuer); err != nil && own {
		return err
	}
	if text, ok := value.(string); ok {
		arg.Value = Storable(text)
	} else if err == nil {
		arg.Value = value
	}
	return nil
}

// Storable replaces what PostgreSQL refuses in text: NUL, and bytes that are not UTF-8.
func Storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

// numbered turns SQLite's placeholders into PostgreSQL's. A bare ? is one more than the highest so far.
func numbered(statement string) string {
	if !strings.Contains(statement, "?") {
		return statement
	}
	var out strings.Builder
	out.Grow(len(statement) + 32)
	for rest, highest := statement, 0; rest != ""; {
		n := 1
		switch {
		case rest[0] == '\'' || rest[0] == '"':
			n = through(rest, 1, rest[:1])
		case strings.HasPrefix(rest, "--"):
			n = through(rest, 2, "\n")
		case strings.HasPrefix(rest, "/*"):
			n = through(rest, 2, "*/")
		case rest[0] == '$' && len(rest) > 1 && '1' <= rest[1] && rest[1] <= '9':
			return statement // written for PostgreSQL, where ? is an operator
		case rest[0] == '?':
			after := strings.TrimLeft(rest[1:], "0123456789")
			number, err := strconv.Atoi(rest[1 : len(rest)-len(after)])
			if err != nil {
				number = highest + 1
			}
			out.WriteString("$" + strconv.Itoa(number))
			rest, highest = after, max(highest, number)
			continue
		}
		out.WriteString(rest[:n])
		rest = rest[n:]
	}
	return out.String()
}

// through returns the length of text up to and with the first end after from, or all of it.
func through(text string, from int, end string) int {
	if i := strings.Index(text[from:], end); i >= 0 {
		return from + i + len(end)
	}
	return len(text)
}
