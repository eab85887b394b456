// Package store is the database: deliveries, jobs with their leases, approvals,
// the outbox of Checks, and the planning tasks that River runs.
//
// A task or a letter is inserted in the transaction that makes it necessary, so no
// crash can separate a delivery from its planning, or a job's state from its Check.
package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pressly/goose/v3"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivermigrate"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/database"
)

const (
	fileName = "firebreak.db"
	readers  = 4
	// oldestOpened is the format from which on commands need no upgrade: later ones add only what the daemon uses.
	oldestOpened = 1
)

//go:embed migrations/*.sql migrations/postgres/*.sql
var migrations embed.FS

// Store is an open database. Several processes may have it open.
type Store struct {
	// db writes, and on SQLite is one connection. Readers have their own, and so never hold it up.
	db, reader *sql.DB
	postgres   bool
	tasks      *river.Client[*sql.Tx]
	now        func() time.Time
	node       string
	// upgraded says that the database is known to have the latest format.
	upgraded bool
	// taskPoll is how soon a task begins that has only become due, or that another process has added.
	taskPoll time.Duration
	// rescuePoll is how often the tasks of dead nodes are looked for.
	rescuePoll time.Duration

	taskAdded, queueChanged, outboxChanged chan struct{}

	// These are for PostgreSQL. untold has the topics that other nodes have yet to hear of.
	session    *database.Session
	disconnect func()
	untold     atomic.Uint32
	toTell     chan struct{}

	// locks has those that this Store holds. Each channel is closed when its lock is freed.
	locksMu sync.Mutex
	locks   map[string]chan struct{}

	arrivalsMu sync.Mutex
	arrivals   []*arrival
	committing bool
	// uncheckpointed belongs to whoever is committing.
	uncheckpointed int
	checkpointing  sync.Mutex
}

func newStore(daemon bool) *Store {
	s := &Store{
		now: time.Now, upgraded: daemon, taskPoll: 250 * time.Millisecond, rescuePoll: 3 * time.Second,
		taskAdded: make(chan struct{}, 1), queueChanged: make(chan struct{}, 1), outboxChanged: make(chan struct{}, 1),
		toTell: make(chan struct{}, 1), locks: map[string]chan struct{}{}, disconnect: func() {},
	}
	if daemon {
		s.node = strings.ToLower(rand.Text()[:16])
	}
	return s
}

// Create opens the database, making or upgrading it as needed. It is for the daemon.
func Create(ctx context.Context, place config.Place) (*Store, error) {
	if place.URL != "" {
		return openPostgres(ctx, place, true)
	}
	dir := place.Dir
	// SQLite gives its other files the mode of this one.
	f, err := os.OpenFile(filepath.Join(dir, fileName), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	_ = f.Close()
	return open(ctx, dir, true)
}

// Exists reports whether a daemon has made a database, or may have.
func Exists(place config.Place) bool {
	_, err := os.Stat(filepath.Join(place.Dir, fileName))
	return place.URL != "" || !errors.Is(err, fs.ErrNotExist)
}

// Open opens the database that a daemon has made.
func Open(ctx context.Context, place config.Place) (*Store, error) {
	if place.URL != "" {
		return openPostgres(ctx, place, false)
	}
	dir := place.Dir
	switch err := access(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no database in %s; start `firebreak serve` first, or give the same --config that it has", dir)
	case err != nil:
		return nil, fmt.Errorf("%w; run this with sudo", err)
	}
	return open(ctx, dir, false)
}

// Writable reports whether there is a database that this user could change. For PostgreSQL only a password that is out of reach says no.
func Writable(place config.Place) bool {
	if place.URL == "" {
		return access(place.Dir) == nil
	}
	return place.PasswordFile == "" || !errors.Is(unix.Access(place.PasswordFile, unix.R_OK), fs.ErrPermission)
}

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
	s := newStore(upgrade)
	s.db, s.reader = db, reader
	if err := s.prepare(ctx, upgrade); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", dsn.Path, err), s.Close())
	}
	return s, nil
}

func (s *Store) prepare(ctx context.Context, upgrade bool) (err error) {
	if err = s.migrate(ctx, upgrade); err == nil {
		s.tasks, err = river.NewClient[*sql.Tx](s.riverDriver(), &river.Config{Logger: slog.New(slog.DiscardHandler)})
	}
	return err
}

func (s *Store) migrate(ctx context.Context, upgrade bool) error {
	dialect, folder := goose.DialectSQLite3, "migrations"
	if s.postgres {
		dialect, folder = goose.DialectPostgres, "migrations/postgres"
	}
	files, _ := fs.Sub(migrations, folder)
	ours, err := goose.NewProvider(dialect, s.db, files)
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
	rivers, err := rivermigrate.New(s.plainDriver(), &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		_, err = rivers.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	if err == nil {
		_, err = ours.Up(ctx)
	}
	return err
}

// Close closes the database.
func (s *Store) Close() error {
	s.disconnect()
	return errors.Join(s.reader.Close(), s.db.Close())
}

// Ping reports whether the database answers.
func (s *Store) Ping(ctx context.Context) error {
	var last sql.NullInt64
	return s.db.QueryRowContext(ctx, `SELECT max(seq) FROM jobs`).Scan(&last)
}
