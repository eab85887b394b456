package web

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/logview"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web/summary"
)

const (
	// What is kept in memory of jobs' files.
	indexMemory, summaryMemory, listingMemory = 32 << 20, 64 << 20, 32 << 20
	// To catch up with more than this of a log, or of events, takes a turn.
	smallLog, fewEvents = 4 << 20, 256 << 10
)

// file is one of a job's, as it was when it was opened. One that does not exist is empty.
type file struct {
	*os.File
	info fs.FileInfo
	size int64
}

func openFile(path string) (file, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return file{}, nil
	} else if err != nil {
		return file{}, err
	}
	info, err := f.Stat()
	if err != nil {
		return file{}, errors.Join(err, f.Close())
	}
	return file{f, info, info.Size()}, nil
}

func (f file) exists() bool { return f.File != nil }

func (f file) close() {
	if f.exists() {
		_ = f.Close()
	}
}

// continues reports whether f is an earlier file, with nothing taken away.
func (f file) continues(earlier fs.FileInfo) bool {
	return f.exists() && earlier != nil && os.SameFile(f.info, earlier) && f.size >= earlier.Size()
}

// reader gets at jobs' files through what has been kept of them, for one class of callers.
type reader struct {
	indexes   *cache[keptIndex]
	summaries *cache[keptSummary]
	backlog   turns
}

type keptIndex struct {
	of    fs.FileInfo
	index logview.Index
	// lines has the line at each step's offset.
	lines map[int64]int64
}

type keptSummary struct {
	of      fs.FileInfo
	summary *summary.Summary
}

var errBehind = errors.New("there is much to read, which takes a turn")

// enter gives use a cache's value. If use needs a turn, that is awaited with the value given
// back, since callers of every class share it, and one that waits must not hold up the others.
func enter[V any](ctx context.Context, c *cache[V], key string, backlog turns, use func(kept *V, inTurn bool) (memory int64, err error)) error {
	try := func(inTurn bool) error {
		return c.with(ctx, key, func(kept *V) (int64, error) { return use(kept, inTurn) })
	}
	if err := try(false); !errors.Is(err, errBehind) {
		return err
	}
	return backlog.do(ctx, func() error { return try(true) })
}

// log is an open log or console, with its index.
type log struct {
	file
	logview.Index
}

// openLog returns a log that the caller must close, and the line at each of the offsets, or 0.
func (r reader) openLog(ctx context.Context, path string, offsets ...int64) (l log, lines []int64, err error) {
	err = enter(ctx, r.indexes, path, r.backlog, func(kept *keptIndex, inTurn bool) (_ int64, err error) {
		if l.file, err = openFile(path); err != nil {
			return kept.index.Memory(), err
		} else if !l.continues(kept.of) {
			*kept = keptIndex{lines: map[int64]int64{}}
		}
		if kept.of = l.info; !inTurn && l.size-kept.index.Bytes() > smallLog {
			l.close()
			l.file = file{}
			return kept.index.Memory(), errBehind
		}
		err = kept.index.Extend(ctx, l.file, l.size)
		for _, offset := range offsets {
			if kept.lines[offset] == 0 && err == nil {
				kept.lines[offset], err = kept.index.LineAt(l.file, offset)
			}
			lines = append(lines, kept.lines[offset])
		}
		l.Index = kept.index
		return kept.index.Memory() + 64*int64(len(kept.lines)), err
	})
	if err != nil {
		l.close()
	}
	return l, lines, err
}

// summarise gives use the summary of all an attempt's events so far, and their file. It may keep neither.
func (r reader) summarise(ctx context.Context, job *store.Job, dir joblog.Dir, use func(*summary.Summary, file) error) error {
	path := dir.Events()
	return enter(ctx, r.summaries, path, r.backlog, func(kept *keptSummary, inTurn bool) (int64, error) {
		events, err := openFile(path)
		defer events.close()
		if !events.continues(kept.of) {
			kept.summary = summary.New(job.Plan.Work.StepNames())
		}
		if kept.of = events.info; !inTurn && events.size-kept.summary.Bytes() > fewEvents {
			err = errBehind
		} else if err == nil {
			err = kept.summary.Extend(ctx, events, events.size)
		}
		if err == nil {
			err = use(kept.summary, events)
		}
		return kept.summary.Memory(), err
	})
}
