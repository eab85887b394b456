package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/ledger"
)

const (
	// stagingFolder has the database until all else is in place, so one rename ends a restore.
	// The rest is written where it belongs, which may be on another disk.
	stagingFolder = "restoring"
	// syncs is how many waits for the disk overlap.
	syncs = 16
)

// target is the state folder that is restored into.
type target string

func (t target) path(names ...string) string {
	return filepath.Join(append([]string{string(t)}, names...)...)
}

func (t target) has(name string) bool {
	_, err := os.Lstat(t.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (t target) halfRestored() bool { return t.has(stagingFolder) && !t.has(databaseName) }

// CheckWhole refuses a state folder in which a restore was killed. It needs the daemon's lock.
//
// It removes the staging folder that a finished one has left. Were the database lost, that would pass live records off as a restore's.
func CheckWhole(c *config.Config) error {
	t := target(c.StateDir)
	if t.halfRestored() {
		return fmt.Errorf("a restore into %s was cut short; run `firebreak restore` again", c.StateDir)
	} else if !t.has(stagingFolder) {
		return nil
	}
	if err := errors.Join(os.RemoveAll(t.path(stagingFolder)), syncPath(c.StateDir)); err != nil {
		return fmt.Errorf("remove what a finished restore has left: %w", err)
	}
	return nil
}

// Restore fills a state folder that has no database, ledger or record. If it fails, the folder still has none.
func Restore(ctx context.Context, c *config.Config, actor string, in io.Reader) (Summary, error) {
	if err := CheckSingle(c); err != nil {
		return Summary{}, err
	}
	r, err := newReader(cancellable{ctx, in})
	if err != nil {
		return Summary{}, err
	}
	t := target(c.StateDir)
	if err := os.MkdirAll(c.StateDir, 0o700); err != nil {
		return Summary{}, err
	}
	lock, err := filelock.Try(t.path("daemon.lock"))
	if errors.Is(err, filelock.ErrHeld) {
		return Summary{}, fmt.Errorf("a daemon is using %s; stop it first", c.StateDir)
	} else if err != nil {
		return Summary{}, err
	}
	defer lock.Close()
	if t.halfRestored() {
		if err := t.undo(); err != nil {
			return Summary{}, err
		}
	}
	if err := t.checkEmpty(); err != nil {
		return Summary{}, err
	}
	s, err := t.fill(ctx, c, actor, r)
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx) // and not that the archive seems cut short
		}
		return s, errors.Join(err, t.undo())
	}
	return s, errors.Join(os.RemoveAll(t.path(stagingFolder)), syncPath(c.StateDir))
}

// contents leaves out what a file system has of its own at its top.
func (t target) contents(folder string) (paths []string, err error) {
	entries, err := os.ReadDir(t.path(folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if e.Name() != "lost+found" {
			paths = append(paths, t.path(folder, e.Name()))
		}
	}
	return paths, err
}

func (t target) checkEmpty() error {
	taken := func(name string) error {
		return fmt.Errorf("%s has %s already, and a restore replaces nothing; move firebreak.db*, audit and jobs away, or name another state_dir", t, name)
	}
	// SQLite would apply another database's WAL to this one.
	for _, name := range []string{databaseName, databaseName + "-wal"} {
		if t.has(name) {
			return taken(name)
		}
	}
	for _, folder := range []string{auditFolder, recordsFolder} {
		if paths, err := t.contents(folder); err != nil {
			return err
		} else if len(paths) > 0 {
			return taken(folder)
		}
	}
	return nil
}

// undo removes the staging folder last, as that shows the rest to be a restore's.
func (t target) undo() error {
	for _, folder := range []string{auditFolder, recordsFolder} {
		paths, err := t.contents(folder)
		for _, path := range paths {
			err = errors.Join(err, os.RemoveAll(path))
		}
		if err != nil {
			return err
		}
	}
	return os.RemoveAll(t.path(stagingFolder))
}

func (t target) fill(ctx context.Context, c *config.Config, actor string, r *reader) (s Summary, err error) {
	if err := errors.Join(os.Mkdir(t.path(stagingFolder), 0o700), syncPath(string(t))); err != nil {
		return s, err
	}
	m, err := r.unpack(t.keep)
	if err != nil {
		return s, err
	}
	staged := t.path(stagingFolder, databaseName)
	if err := checkDatabase(ctx, filepath.Dir(staged)); err != nil {
		return s, fmt.Errorf("the backup's database: %w", err)
	}
	if err := forgiveRunning(ctx, staged); err != nil {
		return s, err
	}
	s = Summary{Created: r.header.Created, Digest: digestOf(r.sum)}
	if err := logRestore(ctx, c, actor, m, &s); err != nil {
		return s, fmt.Errorf("the backup's ledger: %w", err)
	}
	if err := t.sync(r.files); err != nil {
		return s, err
	}
	return s, os.Rename(staged, t.path(databaseName))
}

func (t target) pathOf(member string) string {
	if member == databaseName {
		return t.path(stagingFolder, member)
	}
	return t.path(member)
}

func (t target) keep(name string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(t.pathOf(name)), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(t.pathOf(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

// logRestore also shows that the key is the ledger's, and that the ledger is as it was signed.
func logRestore(ctx context.Context, c *config.Config, actor string, m manifest, s *Summary) error {
	l, err := ledger.Open(ctx, c)
	if err != nil {
		return err
	}
	if s.Entries, err = l.Size(ctx); err == nil {
		err = l.Act(ctx, ledger.Action{Actor: actor, Verb: verbRestore, Target: string(s.Digest), Detail: "from the backup " + s.String()})
	}
	if err == nil {
		err = l.LogRemovals(ctx, m.Removals)
	}
	return errors.Join(err, l.Close())
}

// sync makes the files durable, and every folder on the way to them.
func (t target) sync(files []file) error {
	var group errgroup.Group
	group.SetLimit(syncs)
	begun := map[string]bool{filepath.Dir(t.path()): true}
	for _, f := range files[1:] { // the header is not kept
		for path := t.pathOf(f.Name); !begun[path]; path = filepath.Dir(path) {
			begun[path] = true
			group.Go(func() error { return syncPath(path) })
		}
	}
	return group.Wait()
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
