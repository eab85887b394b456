package move

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// uploads is how many records are on their way at once.
const uploads = 8

type attempt struct {
	job    string
	number int
}

// sealsOf has every record, with its seal if it has one. It stands for the fleet's ledger, which comes last.
type sealsOf map[attempt]record.Digest

// Standing tells of no removal, as a hold may have kept the files: what the host has is what the bucket is to have.
func (s sealsOf) Standing(_ context.Context, job string, number int) (archive.Standing, error) {
	return archive.Standing{Seal: s[attempt{job, number}]}, nil
}

func (s sealsOf) SealedAttempts(_ context.Context, jobs []string) (map[string][]int, error) {
	sealed := map[string][]int{}
	for a, seal := range s {
		if seal != "" && slices.Contains(jobs, a.job) {
			sealed[a.job] = append(sealed[a.job], a.number)
		}
	}
	return sealed, nil
}

func (s sealsOf) read(ctx context.Context, l *ledger.Ledger, source *sql.DB) error {
	const stretch = 1000
	err := each(ctx, source, func(rows *sql.Rows) error {
		var a attempt
		err := rows.Scan(&a.job, &a.number)
		s[a] = ""
		return err
	}, `SELECT job_id, number FROM attempts`)
	for from, more := int64(0), true; more && err == nil; from += stretch {
		var entries []ledger.Entry
		entries, err = l.Entries(ctx, from, stretch)
		for _, e := range entries {
			if e.Seal != nil {
				s[attempt{e.Seal.Job, e.Seal.Attempt}] = e.Seal.Digest
			}
		}
		more = len(entries) == stretch
	}
	return err
}

func (o Options) copyRecords(ctx context.Context, bucket *archive.Archive, seals sealsOf) (records, damaged int64, err error) {
	var mu sync.Mutex
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(uploads)
	for a, seal := range seals {
		dir := joblog.Of(o.From.StateDir, a.job, a.number)
		if running.Err() != nil {
			break
		} else if _, err := os.Stat(string(dir)); errors.Is(err, fs.ErrNotExist) {
			continue // retention has taken it, or it was never begun
		}
		group.Go(func() error {
			err := copyRecord(running, bucket, dir, a, seal)
			mu.Lock()
			defer mu.Unlock()
			if errors.Is(err, archive.ErrMismatch) {
				damaged++
				o.Say("warning: %v; that file stays behind in %s", err, dir)
			} else if err != nil {
				return err
			}
			if records++; records%10_000 == 0 {
				o.Say("%d records are copied", records)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return records, damaged, err
	}
	return records, damaged, context.Cause(ctx)
}

// copyRecord passes over a sealed record that an earlier try has brought.
func copyRecord(ctx context.Context, bucket *archive.Archive, dir joblog.Dir, a attempt, seal record.Digest) error {
	if seal != "" && compare(ctx, bucket, dir, a, seal) == nil {
		return nil
	}
	if err := bucket.Upload(ctx, dir, a.job, a.number, seal); err != nil {
		return err
	}
	if err := compare(ctx, bucket, dir, a, seal); err != nil {
		// Not wrapped, as a mismatch here is the bucket's and not the host's.
		return fmt.Errorf("read back the record of job %s, attempt %d: %s", a.job, a.number, err.Error())
	}
	return nil
}

// compare reads a record back from the bucket.
func compare(ctx context.Context, bucket *archive.Archive, dir joblog.Dir, a attempt, seal record.Digest) (err error) {
	var copied joblog.Dir
	files := record.Covered
	if seal == "" {
		if copied, err = bucket.Dir(ctx, a.job, a.number, files...); err != nil {
			return err
		}
		defer os.RemoveAll(string(copied))
	} else {
		var done func()
		files = append([]record.Name{record.SealFile}, files...)
		if copied, done, err = bucket.Unchecked(ctx, a.job, a.number, files...); err != nil {
			return err
		}
		defer done()
	}
	for _, name := range files {
		got, err := measure(copied, name)
		if err != nil {
			return err
		}
		if want, err := measure(dir, name); err != nil {
			return err
		} else if got != want && want.Size > 0 {
			return fmt.Errorf("the bucket has not kept %s as it was written", name)
		}
	}
	return nil
}

// measure takes a missing file for an empty one.
func measure(dir joblog.Dir, name record.Name) (record.File, error) {
	f, err := os.Open(dir.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return record.Measure(name, strings.NewReader(""))
	} else if err != nil {
		return record.File{}, err
	}
	defer f.Close()
	return record.Measure(name, f)
}
