// Package database connects to a fleet's PostgreSQL, in such a way that the queries written for SQLite run there too.
package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/config"
)

const (
	// oldestServer is the first PostgreSQL that can end an idle session.
	oldestServer = 14
	// patience is how long the server gets to answer a new connection, or a session.
	patience = 5 * time.Second
	// silence is how long either end keeps a connection whose other end has vanished.
	silence = 12 * time.Second
	// poolSize is how many queries of one pool run at once.
	poolSize = 12
)

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// Connect returns a pool of connections to the PostgreSQL at place.URL, once that has answered.
//
// Its statements take ? and ?N as placeholders. In text arguments, what PostgreSQL cannot store becomes U+FFFD.
// The server ends a transaction that is idle for 12 s, so that a node which has vanished holds up no other.
func Connect(ctx context.Context, place config.Place) (*sql.DB, error) {
	c, err := settings(place)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector{stdlib.GetConnector(*c, stdlib.OptionBeforeConnect(func(_ context.Context, c *pgx.ConnConfig) error {
		return readPassword(c, place)
	}))})
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	db.SetConnMaxIdleTime(5 * time.Minute)
	var version int
	var encoding string
	err = db.QueryRowContext(ctx, `SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding')`).Scan(&version, &encoding)
	switch {
	case err != nil:
		err = fmt.Errorf("cannot connect to PostgreSQL: %w; check database and database_password_file, and that the server runs", err)
	case version < oldestServer:
		err = fmt.Errorf("the database is on PostgreSQL %d; Firebreak needs %d or later", version, oldestServer)
	case encoding != "UTF8":
		err = fmt.Errorf("the database has the encoding %s; make one with `createdb --encoding UTF8 --template template0`", encoding)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func settings(place config.Place) (*pgx.ConnConfig, error) {
	if place.URL == "" {
		return nil, errors.New("no PostgreSQL is configured; set database")
	}
	c, err := pgx.ParseConfig(place.URL)
	if err != nil {
		// The error quotes the URL, and cannot always tell which part of a broken one is a password.
		if file := new(os.PathError); errors.As(err, &file) {
			return nil, fmt.Errorf("database: %w", file)
		}
		return nil, errors.New("database: PostgreSQL's client does not accept this URL; write one like postgres://firebreak@db.example.test/firebreak?sslmode=verify-full")
	}
	if c.ConnectTimeout == 0 {
		c.ConnectTimeout = patience
	}
	c.DialFunc = (&net.Dialer{
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 4 * time.Second, Interval: 2 * time.Second, Count: 4},
		Control:         limitSilence,
	}).DialContext
	if c.ValidateConnect == nil {
		// A standby would grant locks of its own.
		c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	for name, value := range map[string]string{
		"application_name":                    "firebreak",
		"tcp_keepalives_idle":                 "4",
		"tcp_keepalives_interval":             "2",
		"tcp_keepalives_count":                "4",
		"tcp_user_timeout":                    milliseconds(silence),
		"idle_in_transaction_session_timeout": milliseconds(silence),
		// Compiling takes longer than any of these queries.
		"jit": "off",
		// A plan is kept, and the queue's tables can grow a thousandfold before PostgreSQL looks at them again.
		"enable_seqscan": "off",
	} {
		if _, set := c.RuntimeParams[name]; !set {
			c.RuntimeParams[name] = value
		}
	}
	// A statement that follows a lock must see what the lock's last holder wrote.
	c.RuntimeParams["default_transaction_isolation"] = "read committed"
	c.RuntimeParams["client_encoding"] = "UTF8"
	return c, nil
}

// limitSilence does for data that is not acknowledged what keepalives do for a quiet connection.
func limitSilence(network, _ string, raw syscall.RawConn) (err error) {
	if !strings.HasPrefix(network, "tcp") {
		return nil
	}
	failed := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silence.Milliseconds()))
	})
	return errors.Join(failed, err)
}

// readPassword is called for each connection, so a new password needs no restart.
func readPassword(c *pgx.ConnConfig, place config.Place) (err error) {
	if place.PasswordFile != "" {
		c.Password, err = place.Password()
	}
	return err
}

// Conflict reports whether PostgreSQL undid a transaction in favour of another, so that it can simply be run again.
func Conflict(err error) bool {
	const serialization, deadlock = "40001", "40P01"
	var refusal *pgconn.PgError
	return errors.As(err, &refusal) && (refusal.Code == deadlock || refusal.Code == serialization)
}
