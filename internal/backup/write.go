package backup

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"path/filepath"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// Write writes an archive of a single host's state, whether or not its daemon runs, and holds that up for a moment only.
//
// The database, the ledger and the key are of one moment. With an earlier database, a job would run again as an attempt that
// is sealed already; with a later one, it would know of seals that the ledger lacks. The files follow. Those of a sealed record
// never change, but retention may take them, so the removals that it has logged meanwhile come last.
func Write(ctx context.Context, c *config.Config, actor string, out io.Writer) (Summary, error) {
	if err := CheckSingle(c); err != nil {
		return Summary{}, err
	}
	if err := checkDatabase(ctx, c.StateDir); err != nil {
		return Summary{}, err
	}
	l, err := ledger.Open(ctx, c)
	if err != nil {
		return Summary{}, err
	}
	defer l.Close()
	if err := l.Act(ctx, ledger.Action{Actor: actor, Verb: verbBackup}); err != nil {
		return Summary{}, fmt.Errorf("the backup cannot be entered in the audit log: %w", err)
	}
	m := &moment{stateDir: c.StateDir, ledger: l}
	defer m.release()
	if err := m.fix(ctx); err != nil {
		return Summary{}, err
	}
	sum := sha256.New()
	zipped, err := gzip.NewWriterLevel(io.MultiWriter(out, sum), gzip.BestSpeed)
	if err != nil {
		return Summary{}, err
	}
	w := &writer{tar: tar.NewWriter(zipped), time: m.header.Created}
	if err := m.write(ctx, w); err != nil {
		return Summary{}, err
	}
	err = errors.Join(w.tar.Close(), zipped.Close())
	return Summary{m.header.Created, m.entries, digestOf(sum)}, err
}

// checkDatabase refuses one that is missing or newer. It upgrades nothing.
func checkDatabase(ctx context.Context, dir string) error {
	db, err := store.Open(ctx, config.In(dir))
	if err != nil {
		return err
	}
	return db.Close()
}

func digestOf(sum hash.Hash) record.Digest {
	return record.Digest("sha256:" + hex.EncodeToString(sum.Sum(nil)))
}

// moment is the state at one time.
type moment struct {
	stateDir string
	ledger   *ledger.Ledger

	header        header
	database, log snapshot
	key           []byte
	entries       int64
	jobs          map[string]attemptRange
	sealed        map[attempt]bool
}

type attempt struct {
	job    string
	number int
}

func (m *moment) fix(ctx context.Context) error {
	err := m.ledger.Still(ctx, func(key []byte) error {
		page, err := m.ledger.Page(ctx, 0, 0)
		m.key, m.entries = key, page.Size
		m.header = header{Format: format, Created: time.Now().UTC().Truncate(time.Second), Warning: Warning, Checkpoint: page.Checkpoint}
		return errors.Join(err, m.database.take(ctx, filepath.Join(m.stateDir, databaseName)), m.log.take(ctx, filepath.Join(m.stateDir, ledgerName)))
	})
	if err != nil {
		return err
	}
	if m.jobs, err = m.database.jobs(ctx); err != nil {
		return err
	}
	m.sealed = map[attempt]bool{}
	return m.follow(ctx, 0, func(e ledger.Entry) {
		if e.Seal != nil && e.Index < m.entries {
			m.sealed[attempt{e.Seal.Job, e.Seal.Attempt}] = true
		}
	})
}

// follow reads the live ledger up to its end.
func (m *moment) follow(ctx context.Context, from int64, each func(ledger.Entry)) error {
	const stretch = 1000
	for ; ; from += stretch {
		entries, err := m.ledger.Entries(ctx, from, stretch)
		for _, e := range entries {
			each(e)
		}
		if err != nil || len(entries) < stretch {
			return err
		}
	}
}

func (m *moment) release() {
	m.database.release()
	m.log.release()
}

func (m *moment) write(ctx context.Context, w *writer) error {
	if err := addJSON(w, headerName, m.header); err != nil {
		return err
	}
	if err := w.add(databaseName, m.database.size, func(to io.Writer) error { return m.database.writeTo(ctx, to) }); err != nil {
		return err
	}
	if err := w.add(ledgerName, m.log.size, func(to io.Writer) error { return m.log.writeTo(ctx, to) }); err != nil {
		return err
	}
	m.release()
	if err := w.addBytes(keyName, m.key); err != nil {
		return err
	}
	if err := m.writeRecords(ctx, w); err != nil {
		return err
	}
	removals := []ledger.Removal{}
	err := m.follow(ctx, m.entries, func(e ledger.Entry) {
		if r := e.Removal; r != nil && m.sealed[attempt{r.Job, r.Attempt}] {
			removals = append(removals, *r)
		}
	})
	if err != nil {
		return err
	}
	return addJSON(w, manifestName, manifest{Format: format, Files: w.files, Removals: removals})
}

// writer adds members, and notes their digests.
type writer struct {
	tar   *tar.Writer
	time  time.Time
	files []file
}

func (w *writer) add(name string, size int64, fill func(io.Writer) error) error {
	sum := sha256.New()
	err := w.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o600, ModTime: w.time})
	if err == nil {
		err = fill(io.MultiWriter(w.tar, sum))
	}
	if err == nil {
		err = w.tar.Flush() // which fails if it has had too little
	}
	if err != nil {
		return fmt.Errorf("back up %s: %w", name, err)
	}
	w.files = append(w.files, file{name, size, digestOf(sum)})
	return nil
}

func (w *writer) addBytes(name string, data []byte) error {
	return w.add(name, int64(len(data)), func(to io.Writer) error {
		_, err := to.Write(data)
		return err
	})
}

func addJSON[T header | manifest](w *writer, name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.addBytes(name, append(data, '\n'))
}
