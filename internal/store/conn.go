package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"strings"

	"modernc.org/sqlite"
)

// maxStatements bounds those that a connection keeps compiled. The store and River together have fewer.
const maxStatements = 256

type repeatableKey struct{}

// repeatable marks writes that are simply made again if a power cut undoes them, so their commits do not wait for the disk.
// They outlast the process all the same, and the next commit that does wait makes them durable too.
func repeatable(ctx context.Context, is bool) context.Context {
	return context.WithValue(ctx, repeatableKey{}, is)
}

func isRepeatable(ctx context.Context) bool {
	is, _ := ctx.Value(repeatableKey{}).(bool)
	return is
}

func openDB(dsn string) (*sql.DB, error) {
	inner, err := sqlite.NewConnector(dsn)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector{inner}), nil
}

type connector struct{ driver.Connector }

type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.SessionResetter
	driver.Validator
}

type sqliteStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

var errDriver = errors.New("the SQLite driver lacks a method")

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	opened, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	inner, ok := opened.(sqliteConn)
	if !ok {
		return nil, errors.Join(errDriver, opened.Close())
	}
	return &conn{sqliteConn: inner, compiled: map[string]sqliteStmt{}}, nil
}

// conn keeps its statements compiled, River's too, since compiling one takes longer than running it.
type conn struct {
	sqliteConn
	// compiled lacks a statement while that is in use.
	compiled map[string]sqliteStmt
	// unsynced says that commits do not wait for the disk just now.
	inTx, unsynced bool
}

// setSync has the next commit wait for the disk, unless ctx is repeatable. For a transaction, its own context counts.
func (c *conn) setSync(ctx context.Context) error {
	unsynced := isRepeatable(ctx)
	if c.inTx || unsynced == c.unsynced {
		return nil
	}
	pragma := "PRAGMA synchronous = FULL"
	if unsynced {
		pragma = "PRAGMA synchronous = NORMAL"
	}
	_, err := c.sqliteConn.ExecContext(context.WithoutCancel(ctx), pragma, nil)
	if err == nil {
		c.unsynced = unsynced
	}
	return err
}

func (c *conn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	if err := c.setSync(ctx); err != nil {
		return nil, err
	}
	inner, err := c.sqliteConn.BeginTx(ctx, options)
	if err != nil {
		return nil, err
	}
	c.inTx = true
	return transaction{inner, c}, nil
}

type transaction struct {
	driver.Tx
	conn *conn
}

func (t transaction) Commit() error {
	t.conn.inTx = false
	return t.Tx.Commit()
}

func (t transaction) Rollback() error {
	t.conn.inTx = false
	return t.Tx.Rollback()
}

func (c *conn) PrepareContext(ctx context.Context, text string) (driver.Stmt, error) {
	if err := c.setSync(ctx); err != nil {
		return nil, err
	}
	return c.sqliteConn.PrepareContext(ctx, text)
}

func (c *conn) take(ctx context.Context, text string) (sqliteStmt, error) {
	if s, ok := c.compiled[text]; ok {
		delete(c.compiled, text)
		return s, nil
	}
	prepared, err := c.sqliteConn.PrepareContext(ctx, text)
	if err != nil {
		return nil, err
	}
	s, ok := prepared.(sqliteStmt)
	if !ok {
		return nil, errors.Join(errDriver, prepared.Close())
	}
	return s, nil
}

// put keeps no pragma, as some take effect when they are compiled.
func (c *conn) put(text string, s sqliteStmt, err error) {
	if _, twin := c.compiled[text]; err != nil || twin || len(c.compiled) >= maxStatements || strings.HasPrefix(text, "PRAGMA") {
		_ = s.Close()
	} else {
		c.compiled[text] = s
	}
}

func (c *conn) ExecContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	if err := c.setSync(ctx); err != nil {
		return nil, err
	}
	s, err := c.take(ctx, text)
	if err != nil {
		return nil, err
	}
	result, err := s.ExecContext(ctx, args)
	c.put(text, s, err)
	return result, err
}

func (c *conn) QueryContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.setSync(ctx); err != nil {
		return nil, err
	}
	s, err := c.take(ctx, text)
	if err != nil {
		return nil, err
	}
	found, err := s.QueryContext(ctx, args)
	if err != nil {
		c.put(text, s, err)
		return nil, err
	}
	return rows{found, func(err error) { c.put(text, s, err) }}, nil
}

type rows struct {
	driver.Rows
	closed func(error)
}

func (r rows) Close() error {
	err := r.Rows.Close()
	r.closed(err)
	return err
}

func (c *conn) Close() error {
	for _, s := range c.compiled {
		_ = s.Close()
	}
	clear(c.compiled)
	return c.sqliteConn.Close()
}
