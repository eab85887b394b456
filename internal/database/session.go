package database

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/firebreak-ci/firebreak/internal/config"
)

// pulse is how often a session makes sure of its connection, or tries for a new one.
const pulse = 500 * time.Millisecond

// ErrLost is the cause with which a lock's context ends when the lock may have gone to another.
var ErrLost = errors.New("the connection to PostgreSQL was lost, and with it the lock")

// Session is the one connection on which a process holds its advisory locks, and reads the database's clock.
//
// It gives up its locks when the server has not answered for 5 s, and the server takes them back after 12 s.
type Session struct {
	place config.Place
	// name, if not empty, is held for as long as the session is connected.
	name string
	stop func()

	// turn is held while conn is in use.
	turn sync.Mutex
	conn *pgx.Conn
	// connected ends with conn.
	connected context.Context
	lose      context.CancelCauseFunc

	// The database's clock is ahead of opened, plus the time that has passed since, by skew.
	opened time.Time
	skew   atomic.Int64
	// booted is when the server started, and returned when this session last came back, in Unix milliseconds.
	booted, returned atomic.Int64
	away             atomic.Bool
}

// OpenSession connects, and connects again whenever that is needed. Others can ask whether its name is Present.
func OpenSession(ctx context.Context, place config.Place, name string) (*Session, error) {
	s := &Session{place: place, name: name, opened: time.Now()}
	if err := s.connect(ctx); err != nil {
		return nil, fmt.Errorf("cannot connect to PostgreSQL: %w", err)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var keeping sync.WaitGroup
	keeping.Go(func() { s.keep(ctx) })
	s.stop = func() { cancel(); keeping.Wait() }
	return s, nil
}

// Close gives up every lock.
func (s *Session) Close() {
	s.stop()
	// Merely closing would free them a moment later.
	_ = s.use(func(ctx context.Context) error {
		s.lose(ErrLost)
		_, err := s.conn.Exec(ctx, `SELECT pg_advisory_unlock_all()`)
		return errors.Join(err, ErrLost)
	})
}

func dial(ctx context.Context, place config.Place) (*pgx.Conn, error) {
	c, err := settings(place)
	if err == nil {
		err = readPassword(c, place)
	}
	if err != nil {
		return nil, err
	}
	// Keepalives would miss a process that is stopped, and one behind a proxy.
	c.RuntimeParams["idle_session_timeout"] = milliseconds(silence)
	return pgx.ConnectConfig(ctx, c)
}

func hangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx)
}

func (s *Session) connect(ctx context.Context) error {
	conn, err := dial(ctx, s.place)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if s.name != "" {
		// Shared, as the server may not yet have noticed that the last connection is gone.
		_, err = conn.Exec(ctx, `SELECT pg_advisory_lock_shared($1)`, key(s.name))
	}
	if err == nil {
		err = s.readClock(ctx, conn)
	}
	if err != nil {
		hangUp(conn)
		return err
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	s.conn = conn
	s.connected, s.lose = context.WithCancelCause(context.Background())
	if s.away.Load() {
		s.returned.Store(s.Now().UnixMilli())
		s.away.Store(false)
	}
	return nil
}

func (s *Session) keep(ctx context.Context) {
	tick := time.NewTicker(pulse)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		if s.use(func(ctx context.Context) error { return s.readClock(ctx, s.conn) }) != nil {
			_ = s.connect(ctx)
		}
	}
}

// use runs fn on the connection, which any error ends. The context is no caller's, as cancelling that would cost everyone their locks.
func (s *Session) use(fn func(context.Context) error) error {
	s.turn.Lock()
	defer s.turn.Unlock()
	if s.conn == nil {
		return errAway
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := fn(ctx)
	if err != nil {
		s.away.Store(true)
		s.lose(ErrLost)
		hangUp(s.conn)
		s.conn = nil
	}
	return err
}

var errAway = errors.New("there is no connection to PostgreSQL just now")

// readClock moves Now only as far as it must, so that it does not jitter.
func (s *Session) readClock(ctx context.Context, conn *pgx.Conn) error {
	var theirs, booted time.Time
	before := s.Now()
	if err := conn.QueryRow(ctx, `SELECT clock_timestamp(), pg_postmaster_start_time()`).Scan(&theirs, &booted); err != nil {
		return err
	}
	if after := s.Now(); theirs.After(after) {
		s.skew.Add(int64(theirs.Sub(after)))
	} else if theirs.Before(before) {
		s.skew.Add(int64(theirs.Sub(before)))
	}
	s.booted.Store(booted.UnixMilli())
	return nil
}

// Now is the time by the database's clock, whatever is done to this host's.
func (s *Session) Now() time.Time {
	return s.opened.Round(0).Add(time.Since(s.opened) + time.Duration(s.skew.Load()))
}

// Steady returns when the server started, and when this session last came back after losing it. While it is lost, ok is false.
func (s *Session) Steady() (booted, returned time.Time, ok bool) {
	ok = !s.away.Load()
	return time.UnixMilli(s.booted.Load()), time.UnixMilli(s.returned.Load()), ok
}

func key(name string) int64 {
	sum := sha256.Sum256([]byte(name))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1)
}

// TryLock takes a lock unless another session has it. The same session would get it twice.
// The context held ends with ctx, when the lock is lost, and at unlock, which must be called once.
func (s *Session) TryLock(ctx context.Context, name string) (held context.Context, unlock func(), ok bool, err error) {
	var connected context.Context
	err = s.use(func(ctx context.Context) error {
		connected = s.connected
		return s.conn.QueryRow(ctx, `SELECT pg_try_advisory_lock($1)`, key(name)).Scan(&ok)
	})
	if err != nil || !ok {
		return nil, nil, false, err
	}
	held, cancel := context.WithCancelCause(ctx)
	forget := context.AfterFunc(connected, func() { cancel(ErrLost) })
	return held, func() {
		forget()
		cancel(nil)
		_ = s.use(func(ctx context.Context) (err error) {
			if s.connected == connected {
				_, err = s.conn.Exec(ctx, `SELECT pg_advisory_unlock($1)`, key(name))
			}
			return err
		})
	}, true, nil
}

// Present reports whether a session of this name is connected.
func Present(ctx context.Context, db *sql.DB, name string) (present bool, err error) {
	err = db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND (classid::bigint << 32 | objid::bigint) = ?)`, key(name)).Scan(&present)
	return present, err
}
