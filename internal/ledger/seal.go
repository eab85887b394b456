package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
)

const (
	// batch is how many seals share a commit. It bounds how long they hold the write lock.
	batch = 64
	// sealsTime is how long the write lock waits for a bucket. PostgreSQL ends a transaction that is idle for much longer.
	sealsTime = 8 * time.Second
	// syncs is how many waits for the disk overlap, so that the file system can serve them together.
	syncs = 16
)

// Unsealed is a record that nothing writes to any more.
type Unsealed struct {
	// Job names the attempt, and goes into the seal if the events do not begin with it.
	Job event.Job
	// Incomplete is the reason to give if the record turns out not to be whole.
	Incomplete string
}

// Seal seals an attempt's record over the bytes that are there, even none, and returns its entry once that is durable.
// In a fleet, those of a record that another node wrote are what the bucket has.
// If it has been sealed before, it returns that entry. incomplete is the reason to give if the record is not whole.
func (l *Ledger) Seal(ctx context.Context, job event.Job, incomplete string) (Entry, error) {
	entries, err := l.sealBatch(ctx, []Unsealed{{job, incomplete}})
	if err != nil {
		return Entry{}, err
	}
	return entries[0], nil
}

// SealAll is Seal for many records, and much quicker. One that cannot be sealed holds up no other:
// beside an error it still returns the entries of all that were, in order.
func (l *Ledger) SealAll(ctx context.Context, records []Unsealed) (entries []Entry, failed error) {
	for some := range slices.Chunk(records, batch) {
		if sealed, err := l.sealBatch(ctx, some); err == nil {
			entries = append(entries, sealed...)
			continue
		}
		if err := errors.Join(l.Ready(ctx), l.archive.Check(ctx)); err != nil {
			return entries, err
		}
		for _, r := range some {
			if e, err := l.Seal(ctx, r.Job, r.Incomplete); err != nil {
				failed = cmp.Or(failed, err)
			} else {
				entries = append(entries, e)
			}
		}
	}
	return entries, failed
}

// sealBatch makes each seal.json durable before its entry. So an entry always has its seal, and a seal
// without an entry is one that a crash left and nobody was told of: it is made again.
// In a fleet the same goes for all of a record's files, of which only the smallest are sent under the lock.
func (l *Ledger) sealBatch(ctx context.Context, records []Unsealed) ([]Entry, error) {
	entries := make([]Entry, len(records))
	err := within(ctx, l.reader, func(t tables) error {
		if err := t.foresee(records); err != nil {
			return err
		}
		for i, r := range records {
			if seal, _, err := t.leavesOf(r.Job.ID, r.Job.Attempt); err != nil {
				return err
			} else if seal != nil {
				entries[i] = seal.Entry
			}
		}
		return nil
	})
	if err != nil || !slices.ContainsFunc(entries, func(e Entry) bool { return e.Seal == nil }) {
		return entries, err
	}
	statements, staged := make([]record.Statement, len(records)), make([]archive.Staged, len(records))
	var reading errgroup.Group
	reading.SetLimit(syncs)
	for i, r := range records {
		if entries[i].Seal == nil {
			reading.Go(func() (err error) {
				if statements[i], err = l.describe(ctx, r); err == nil && l.archive.Shared() {
					staged[i], err = l.archive.Stage(ctx, r.Job.ID, r.Job.Attempt, statements[i].Files)
				}
				if err != nil {
					return fmt.Errorf("seal job %s: %w", r.Job.ID, err)
				}
				return nil
			})
		}
	}
	if err := reading.Wait(); err != nil {
		return nil, err
	}
	var made []Seal
	err = l.write(ctx, func(a *appender) error {
		if err := a.foresee(records); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, sealsTime)
		defer cancel()
		var writing errgroup.Group
		if made = nil; !l.archive.Shared() {
			writing.SetLimit(syncs)
		}
		for i, s := range statements {
			if entries[i].Seal != nil {
				continue
			}
			var seal []byte
			if entries[i], seal, err = a.seal(s); err != nil {
				return errors.Join(err, writing.Wait())
			} else if seal != nil && l.archive.Shared() {
				made = append(made, *entries[i].Seal)
				writing.Go(func() error { return staged[i].PutSeal(ctx, seal) })
			} else if seal != nil {
				dir := l.archive.Own(s.Predicate.Job.ID, s.Predicate.Job.Attempt)
				writing.Go(func() error { return replaceFile(dir.Seal(), seal) })
			}
		}
		return writing.Wait()
	})
	if err == nil {
		for _, s := range made {
			l.archive.Settle(s.Job, s.Attempt)
		}
	}
	return entries, err
}

// seal appends a statement's seal, and returns none if another caller has been quicker.
func (a *appender) seal(s record.Statement) (e Entry, seal []byte, err error) {
	job := s.Predicate.Job
	if earlier, _, err := a.leavesOf(job.ID, job.Attempt); err != nil {
		return e, nil, err
	} else if earlier != nil {
		return earlier.Entry, nil, nil
	}
	s.Predicate.Ledger, s.Predicate.Sealed = a.tree, a.now
	if seal, err = s.Sign(a.key); err != nil {
		return e, nil, err
	}
	e, err = a.add(Entry{Seal: &Seal{Job: job.ID, Attempt: job.Attempt, Digest: record.DigestOf(seal)}})
	return e, seal, err
}

func (l *Ledger) folderOf(job string, attempt int) (joblog.Dir, error) {
	if !filepath.IsLocal(job) || job == "." || strings.ContainsAny(job, "/\x00") || attempt < 0 {
		return "", fmt.Errorf("there can be no attempt %d of a job %q", attempt, job)
	}
	return l.archive.Own(job, attempt), nil
}

// describe hashes a record's files, without any lock. It makes them durable too: a crash leaves bytes that are not.
func (l *Ledger) describe(ctx context.Context, r Unsealed) (s record.Statement, err error) {
	sync := (*os.File).Sync
	if l.archive.Shared() { // that is for the bucket
		sync = func(*os.File) error { return nil }
	}
	dir, err := l.folderOf(r.Job.ID, r.Job.Attempt)
	if err != nil {
		return s, err
	}
	if err := l.archive.Adopt(ctx, r.Job.ID, r.Job.Attempt); err != nil {
		return s, err
	}
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return s, err
	}
	// A statement needs a subject, so a record has at least an empty file of events.
	f, err := os.OpenFile(dir.Events(), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return s, err
	}
	events, err := record.Scan(cancellable{ctx, f})
	if err := errors.Join(err, sync(f), f.Close()); err != nil {
		return s, err
	}
	var others []record.File
	for _, name := range record.Covered[1:] {
		f, _, err := openRegular(dir.Path(name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return s, err
		}
		file, err := record.Measure(name, cancellable{ctx, f})
		if err := errors.Join(err, sync(f), f.Close()); err != nil {
			return s, err
		}
		others = append(others, file)
	}
	if job := filepath.Dir(string(dir)); !l.archive.Shared() {
		err = errors.Join(syncPath(job), syncPath(filepath.Dir(job)))
	}
	return events.Statement(r.Job, others, r.Incomplete), err
}

// openRegular takes anything but a regular file for none.
func openRegular(path string) (*os.File, int64, error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() || errors.Is(err, syscall.ENOTDIR) {
		err = &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	if err != nil {
		return nil, 0, err
	}
	f, err := os.Open(path)
	return f, info.Size(), err
}

type cancellable struct {
	ctx context.Context
	r   io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}

// replaceFile is for the holder of the write lock, who needs no unique name.
func replaceFile(path string, data []byte) error {
	partial := path + ".partial"
	err := os.WriteFile(partial, data, 0o600)
	if err == nil {
		err = syncPath(partial)
	}
	if err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		_ = os.Remove(partial)
		return err
	}
	return syncPath(filepath.Dir(path))
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
