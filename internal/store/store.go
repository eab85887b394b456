// Package store is the database: deliveries, jobs with their leases, approvals,
// the outbox of Checks, and the planning tasks that River runs.
//
// A task or a letter is inserted in the transaction that makes it necessary, so no
// crash can separate a delivery from its planning, or a job's state from its Check.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/pressly/goose/v3"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/config"
)

const (
	fileName = "firebreak.db"
	readers  = 4
	// oldestOpened is the format from which on commands need no upgrade: later ones add only what the daemon uses.
	oldestOpened = 1
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store is an open database. Several processes may have it open.
type Store struct {
	// db is the one connection that writes. Readers have their own, and so never hold it up.
	db, reader *sql.DB
	tasks      *river.Client[*sql.Tx]
	now        func() time.Time
	// upgraded says that the database is known to have the latest format.
	upgraded bool
	// taskPoll is how soon a task begins that has only become due, or that another process has added.
	taskPoll time.Duration

	taskAdded, queueChanged, outboxChanged chan struct{}

	arrivalsMu sync.Mutex
	arrivals   []*arrival
	committing bool
	// uncheckpointed belongs to whoever is committing.
	uncheckpointed int
	checkpointing  sync.Mutex
}

// Create opens the database in dir, making or upgrading it as needed. It is for the daemon.
func Create(ctx context.Context, place config.Place) (*Store, error) {
	dir := place.Dir
	// SQLite gives its other files the mode of this one.
	f, err := os.OpenFile(filepath.Join(dir, fileName), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	_ = f.Close()
	return open(ctx, dir, true)
}

// Exists reports whether a daemon has made a database in dir, or may have.
func Exists(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, fileName))
	return !errors.Is(err, fs.ErrNotExist)
}

// Open opens the database that a daemon has made in dir.
func Open(ctx context.Context, place config.Place) (*Store, error) {
	dir := place.Dir
	switch err := access(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no database in %s; start `firebreak serve` first, or give the same --config that it has", dir)
	case err != nil:
		return nil, fmt.Errorf("%w; run this with sudo", err)
	}
	return open(ctx, dir, false)
}

// Writable reports whether dir has a database that this user could change.
func Writable(dir string) bool { return access(dir) == nil }

// access must not open the file: closing any descriptor of it would drop the locks that SQLite holds in this process.
func access(dir string) error {
	path := filepath.Join(dir, fileName)
	if err := unix.Access(path, unix.R_OK|unix.W_OK); err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return nil
}

func open(ctx context.Context, dir string, upgrade bool) (*Store, error) {
	dsn := url.URL{Scheme: "file", Path: filepath.Join(dir, fileName), RawQuery: url.Values{
		"_txlock": {"immediate"},
		"_pragma": {"busy_timeout(10000)", "journal_mode(WAL)", "synchronous(FULL)", "foreign_keys(ON)", "wal_autocheckpoint(8000)", "journal_size_limit(67108864)"},
	}.Encode()}
	db, err := openDB(dsn.String())
	if err != nil {
		return nil, err
	}
	reader, err := openDB(dsn.String() + "&_pragma=query_only(ON)")
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	reader.SetMaxOpenConns(readers)
	reader.SetMaxIdleConns(readers)
	// SQLite has one writer. Waiting for a connection is fairer than retrying a lock.
	db.SetMaxOpenConns(1)
	s := &Store{
		db: db, reader: reader, now: time.Now, upgraded: upgrade, taskPoll: 250 * time.Millisecond,
		taskAdded: make(chan struct{}, 1), queueChanged: make(chan struct{}, 1), outboxChanged: make(chan struct{}, 1),
	}
	if err = s.migrate(ctx, upgrade); err == nil {
		s.tasks, err = river.NewClient[*sql.Tx](s.riverDriver(), &river.Config{Logger: slog.New(slog.DiscardHandler)})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", dsn.Path, err), s.Close())
	}
	return s, nil
}

func (s *Store) migrate(ctx context.Context, upgrade bool) error {
	files, _ := fs.Sub(migrations, "migrations")
	ours, err := goose.NewProvider(goose.DialectSQLite3, s.db, files)
	if err != nil {
		return err
	}
	current, target, err := ours.GetVersions(ctx)
	switch {
	case err != nil:
		return err
	case current > target:
		return fmt.Errorf("it has format %d, and this Firebreak knows up to %d; run the newer version", current, target)
	case current < oldestOpened && !upgrade:
		return errors.New("it has an older format; start `firebreak serve` once to upgrade it")
	case !upgrade:
		return nil
	}
	rivers, err := rivermigrate.New(riversqlite.New(s.db), &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		_, err = rivers.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	if err == nil {
		_, err = ours.Up(ctx)
	}
	return err
}

// Close closes the database.
func (s *Store) Close() error { return errors.Join(s.reader.Close(), s.db.Close()) }

// Ping reports whether the database answers.
func (s *Store) Ping(ctx context.Context) error {
	var last sql.NullInt64
	return s.db.QueryRowContext(ctx, `SELECT max(seq) FROM jobs`).Scan(&last)
}
