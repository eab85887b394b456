package audit

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"slices"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/firebreak-ci/firebreak/internal/filelock"
)

const idleReaders = 4

var (
	errGarbled = errors.New("the audit index holds what was not written to it")
	// errReplaced asks the caller to start again.
	errReplaced = errors.New("the audit index was damaged, and is being rebuilt")
)

// database is the connections to one file of the index.
type database struct {
	// db is the one connection that writes.
	db, reader *sql.DB
	file       fs.FileInfo
}

func openDatabase(ctx context.Context, path string) (*database, error) {
	// SQLite gives its other files the mode of this one. Closing a file drops this process's locks on it, so one that exists is left alone.
	if f, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = f.Close()
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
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
	d := &database{}
	var err error
	if d.db, err = connect(url.Values{"_txlock": {"immediate"}, "_pragma": {"cache_size(-32768)", "wal_autocheckpoint(8000)"}}, 1); err != nil {
		return nil, err
	}
	// A search through logs keeps its connection for long, so others must not have to wait for one.
	if d.reader, err = connect(url.Values{"_pragma": {"query_only(ON)"}}, 0); err != nil {
		return nil, errors.Join(err, d.db.Close())
	}
	var found int
	if err = d.db.QueryRowContext(ctx, `PRAGMA user_version`).Scan(&found); err == nil && found != format {
		err = inTx(ctx, d.db, func(t *tx) error { t.reset(); return nil })
	}
	if err == nil {
		d.file, err = os.Stat(path)
	}
	if err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

func (d *database) close() error { return errors.Join(d.reader.Close(), d.db.Close()) }

func (d *database) isAt(path string) bool {
	now, err := os.Stat(path)
	return err == nil && os.SameFile(d.file, now)
}

// damaged goes by more than SQLite's word for it: a bad byte can also pass for a missing table, or for a file of the future.
func damaged(err error) bool {
	codes := []int{sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CONSTRAINT}
	e, is := errors.AsType[*sqlite.Error](err)
	return errors.Is(err, errGarbled) || (is && slices.Contains(codes, e.Code()&0xff))
}

func removeIndex(path string) error {
	for _, suffix := range []string{"-wal", "-shm", ""} {
		if err := os.Remove(path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// connect opens the file that is there now. With discard, it first removes the one that was open, unless another process has.
func (x *Index) connect(ctx context.Context, discard bool) error {
	path := indexPath(x.config.StateDir)
	// Two processes that turn a new file to WAL at once get an error, and not a wait.
	lock, err := filelock.Wait(ctx, path+".lock", func() {})
	if err != nil {
		return fmt.Errorf("open the audit index: %w", err)
	}
	defer lock.Close()
	var d *database
	if discard = discard && x.isAt(path); !discard {
		d, err = openDatabase(ctx, path)
	}
	if discard || damaged(err) {
		if err = removeIndex(path); err == nil {
			d, err = openDatabase(ctx, path)
		}
	}
	if err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	if x.database != nil {
		_ = x.close() // nothing in it is wanted
	}
	x.database = d
	return nil
}

// current returns the database, which is a new one if it was broken, or if another process has replaced the file.
func (x *Index) current(ctx context.Context, broken *database) (d *database, err error) {
	x.fileMu.Lock()
	defer x.fileMu.Unlock()
	if !x.closed && (x.database == broken || !x.isAt(indexPath(x.config.StateDir))) {
		err = x.connect(ctx, x.database == broken)
	}
	return x.database, err
}

func reading(d *database) *sql.DB { return d.reader }
func writing(d *database) *sql.DB { return d.db }

// transact puts an empty index in the place of one that proves to be damaged, and then returns errReplaced.
func (x *Index) transact(ctx context.Context, side func(*database) *sql.DB, fn func(*tx) error) error {
	d, err := x.current(ctx, nil)
	if err != nil {
		return err
	}
	// fn's own errors may be those of another database.
	var own error
	if err = inTx(ctx, side(d), func(t *tx) error { own = fn(t); return own }); err == nil || errors.Is(err, own) || ctx.Err() != nil {
		return err
	}
	var broken *database
	if damaged(err) {
		broken = d
	}
	if now, failed := x.current(ctx, broken); failed != nil || now == d {
		return errors.Join(err, failed)
	}
	return fmt.Errorf("%w: %w", errReplaced, err)
}

func againIfReplaced(try func() error) error {
	if err := try(); !errors.Is(err, errReplaced) {
		return err
	}
	return try()
}
