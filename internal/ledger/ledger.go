// Package ledger is the append-only Merkle log of seals, and of what operators have done.
//
// On a single host it is one SQLite file and one private key, in state_dir/audit. A fleet has both in PostgreSQL.
// Each append ends by signing the new tree in the same transaction,
// so reading and exporting need no key, and a log that has been cut is never signed again by mistake.
package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"time"

	"modernc.org/sqlite"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/filelock"
)

const (
	folder   = "audit"
	fileName = "ledger.db"
	readers  = 4

	// format is the version of schema.
	format = 1
	schema = `
		CREATE TABLE entries (
			position INTEGER PRIMARY KEY,
			leaf     BLOB NOT NULL,
			-- These repeat what the leaf of a seal or a removal says, to find it by.
			job      TEXT,
			attempt  INTEGER
		) STRICT;
		CREATE INDEX entries_by_record ON entries (job, attempt) WHERE job IS NOT NULL;
		CREATE TABLE hashes (position INTEGER PRIMARY KEY, hash BLOB NOT NULL) STRICT;
		CREATE TABLE keys (
			number     INTEGER PRIMARY KEY,
			public     TEXT NOT NULL,
			created    INTEGER NOT NULL,
			-- The last that this key has signed.
			checkpoint TEXT NOT NULL
		) STRICT;`
)

// Ledger is an open ledger. Several processes may have it open.
type Ledger struct {
	stateDir, dir string
	// db is the one connection that writes.
	db, reader pool
	ring       keyring
	now        func() time.Time
	archive    *archive.Archive
}

// Open opens the ledger. If there is none it makes one, and its first key.
func Open(ctx context.Context, c *config.Config) (*Ledger, error) {
	l := &Ledger{stateDir: c.StateDir, dir: filepath.Join(c.StateDir, folder), now: func() time.Time { return time.Now().UTC() }}
	var err error
	if l.archive, err = archive.Open(c, l); err != nil {
		return nil, err
	}
	if c.Fleet() {
		if err := l.openFleet(ctx, c); err != nil {
			return nil, err
		}
	} else if err := l.open(ctx); errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run this with sudo", err)
	} else if err != nil {
		return nil, fmt.Errorf("open %s: %w", l.path(fileName), err)
	}
	return l, nil
}

// Exists reports whether there is a ledger, or may be one that cannot be seen.
func Exists(c *config.Config) bool {
	if c.Fleet() {
		return existsInFleet(c)
	}
	return existsIn(c.StateDir)
}

func existsIn(stateDir string) bool {
	_, err := os.Stat(filepath.Join(stateDir, folder, fileName))
	return !errors.Is(err, fs.ErrNotExist)
}

func (l *Ledger) path(name string) string { return filepath.Join(l.dir, name) }

// place names what holds the ledger.
func (l *Ledger) place() string {
	if l.db.fleet {
		return "the database"
	}
	return l.dir
}

func (l *Ledger) open(ctx context.Context) error {
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return err
	}
	// SQLite does not wait for another process while it turns a new file to WAL.
	lock, err := filelock.Wait(ctx, l.path("ledger.lock"), func() {})
	if err != nil {
		return err
	}
	defer lock.Close()
	// SQLite gives its other files the mode of this one. An existing one is not touched: closing it would drop this process's locks.
	if f, err := os.OpenFile(l.path(fileName), os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = f.Close()
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	path, err := filepath.Abs(l.path(fileName))
	if err != nil {
		return err
	}
	dsn := url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"}
	writes, err := sqlite.NewConnector(dsn.String() + "&_txlock=immediate")
	if err != nil {
		return err
	}
	reads, err := sqlite.NewConnector(dsn.String() + "&_pragma=query_only(ON)")
	if err != nil {
		return err
	}
	l.ring = keyFiles(l.dir)
	l.use(sql.OpenDB(writes), sql.OpenDB(reads), false)
	if err := l.migrate(ctx); err != nil {
		return errors.Join(err, l.Close())
	}
	return nil
}

func (l *Ledger) use(writes, reads *sql.DB, fleet bool) {
	l.db, l.reader = pool{writes, fleet, true}, pool{reads, fleet, false}
	l.db.SetMaxOpenConns(1)
	l.reader.SetMaxOpenConns(readers)
	l.reader.SetMaxIdleConns(readers)
}

func (l *Ledger) migrate(ctx context.Context) error {
	var found int
	switch err := l.db.QueryRowContext(ctx, `PRAGMA user_version`).Scan(&found); {
	case err != nil || found == format:
		return err
	case found > format:
		return fmt.Errorf("it has format %d, and this Firebreak knows up to %d; run the newer version", found, format)
	}
	if err := keyFiles(l.dir).moved(); err != nil {
		return err
	}
	if _, err := os.Stat(l.path(keyFile)); err == nil {
		return fmt.Errorf("it is missing or empty, although its key is there; restore it from a backup, or move %s away to begin a new ledger", l.dir)
	}
	err := within(ctx, l.db, func(t tables) error {
		if err := t.exec(schema + `PRAGMA user_version = ` + strconv.Itoa(format)); err != nil {
			return err
		}
		return l.addFirstKey(t)
	})
	if err != nil {
		return err
	}
	return errors.Join(syncPath(l.stateDir), l.Ready(ctx))
}

// Close closes the ledger.
func (l *Ledger) Close() error {
	l.archive.Close()
	return errors.Join(l.reader.Close(), l.db.Close())
}

// LocalActor names whoever runs this process, or ran sudo to do so.
func LocalActor() string {
	if name := os.Getenv("SUDO_USER"); name != "" && os.Getuid() == 0 {
		return "unix:" + name
	}
	if u, err := user.Current(); err == nil {
		return "unix:" + u.Username
	}
	return "unix:" + strconv.Itoa(os.Getuid())
}
