package audit

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const idleReaders = 4

// entrySource is what the index needs of the ledger.
type entrySource interface {
	Entries(ctx context.Context, from int64, limit int) ([]ledger.Entry, error)
	EntriesOf(ctx context.Context, job string) ([]ledger.Entry, error)
}

// Index is the open index. It is safe for concurrent use, and several processes may have it open.
type Index struct {
	config *config.Config
	ledger entrySource
	// db is the one connection that writes.
	db, reader *sql.DB
	// catching has a value while this process catches up.
	catching chan struct{}

	jobsMu sync.Mutex
	jobs   *store.Store
}

func indexPath(stateDir string) string { return filepath.Join(stateDir, "audit", "index.db") }

// Open opens the index of c's state folder. One that is missing, of another format, or no database at all, starts empty.
func Open(ctx context.Context, c *config.Config, l *ledger.Ledger) (*Index, error) {
	path := indexPath(c.StateDir)
	// Two processes that turn a new file to WAL at once get an error, and not a wait.
	lock, err := filelock.Wait(ctx, path+".lock", func() {})
	if err != nil {
		return nil, fmt.Errorf("open the audit index: %w", err)
	}
	defer lock.Close()
	x := &Index{config: c, ledger: l, catching: make(chan struct{}, 1)}
	if err = x.open(ctx, path); damaged(err) {
		if err = removeIndex(path); err == nil {
			err = x.open(ctx, path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return x, nil
}

func (x *Index) open(ctx context.Context, path string) error {
	// SQLite gives its other files the mode of this one. Closing a file drops this process's locks on it, so one that exists is left alone.
	if f, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = f.Close()
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	connect := func(values url.Values, connections int) (*sql.DB, error) {
		// What a power cut undoes is indexed again.
		values["_pragma"] = append([]string{"busy_timeout(60000)", "journal_mode(WAL)", "synchronous(NORMAL)", "journal_size_limit(67108864)"}, values["_pragma"]...)
		connector, err := sqlite.NewConnector((&url.URL{Scheme: "file", Path: path, RawQuery: values.Encode()}).String())
		if err != nil {
			return nil, err
		}
		db := sql.OpenDB(connector)
		db.SetMaxOpenConns(connections)
		db.SetMaxIdleConns(idleReaders)
		return db, nil
	}
	var err error
	if x.db, err = connect(url.Values{"_txlock": {"immediate"}, "_pragma": {"cache_size(-32768)", "wal_autocheckpoint(8000)"}}, 1); err != nil {
		return err
	}
	// A search through logs keeps its connection for long, so others must not have to wait for one.
	if x.reader, err = connect(url.Values{"_pragma": {"query_only(ON)"}}, 0); err != nil {
		return errors.Join(err, x.db.Close())
	}
	var found int
	if err = x.db.QueryRowContext(ctx, `PRAGMA user_version`).Scan(&found); err == nil && found != format {
		err = x.clear(ctx)
	}
	if err != nil {
		return errors.Join(err, x.Close())
	}
	return nil
}

func damaged(err error) bool {
	e, is := errors.AsType[*sqlite.Error](err)
	return is && (e.Code()&0xff == sqlite3.SQLITE_CORRUPT || e.Code()&0xff == sqlite3.SQLITE_NOTADB)
}

func removeIndex(path string) error {
	for _, suffix := range []string{"-wal", "-shm", ""} {
		if err := os.Remove(path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Close leaves the ledger open.
func (x *Index) Close() error {
	x.jobsMu.Lock()
	defer x.jobsMu.Unlock()
	err := errors.Join(x.reader.Close(), x.db.Close())
	if x.jobs != nil {
		err = errors.Join(err, x.jobs.Close())
	}
	return err
}

func (x *Index) clear(ctx context.Context) error {
	return x.transact(ctx, x.db, func(t *tx) error { t.reset(); return nil })
}

// transact says how to mend an index that proves to be damaged.
func (x *Index) transact(ctx context.Context, db *sql.DB, fn func(*tx) error) error {
	err := inTx(ctx, db, fn)
	if damaged(err) {
		return fmt.Errorf("%w; stop the daemon and remove %s*, which is then made again from the records", err, indexPath(x.config.StateDir))
	}
	return err
}

// Reindex throws the index away and reads every record again. Searches go on meanwhile, and say what they lack.
func (x *Index) Reindex(ctx context.Context) error {
	if err := x.clear(ctx); err != nil {
		return err
	}
	return x.CatchUp(ctx)
}

// Through returns how many of the ledger's entries are in the index. It falls while that is rebuilt.
func (x *Index) Through(ctx context.Context) (int64, error) {
	p, err := x.progress(ctx)
	return p.through, err
}

func (x *Index) progress(ctx context.Context) (p progress, err error) {
	err = x.transact(ctx, x.reader, func(t *tx) error { p = t.progress(); return nil })
	return p, err
}
