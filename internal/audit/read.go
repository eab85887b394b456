package audit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// fault is why a record's file cannot be used.
type fault struct {
	reason GapReason
	detail string
}

func (f *fault) Error() string { return f.detail }

// Passing reports an error that is not a file's doing, and that may be gone at the next try.
func Passing(err error) bool {
	return slices.ContainsFunc([]error{archive.ErrUnavailable, context.Canceled, context.DeadlineExceeded, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM},
		func(kind error) bool { return errors.Is(err, kind) })
}

func faultOf(err error) *fault {
	if f, is := errors.AsType[*fault](err); is {
		return f
	} else if errors.Is(err, archive.ErrMismatch) {
		return &fault{GapMismatch, err.Error()}
	}
	return &fault{GapUnreadable, err.Error()}
}

// files reads an attempt's folder. What it reads of a sealed one, it checks against the seal.
type files struct {
	dir joblog.Dir
	// sealed is nil for a record without a seal.
	sealed *record.Statement
}

// filesOf needs no key: the digest that the ledger has for a seal vouches for it.
func (x *Index) filesOf(ctx context.Context, r Ref, seal record.Digest, name record.Name) (f files, err error) {
	if f.dir, err = x.ledger.Archive().Dir(ctx, r.Job, r.Attempt, record.SealFile, name); err != nil || seal == "" {
		return f, err
	}
	statement, digest, err := f.dir.Statement()
	if _, unread := errors.AsType[*fs.PathError](err); unread {
		return f, err
	} else if err != nil || digest != seal {
		return f, &fault{GapMismatch, "seal.json is not the seal that the ledger has"}
	}
	f.sealed = &statement
	return f, nil
}

// read calls use with one of the files, if the record has it. If use reads to the end, the error says whether that was the sealed file.
func (f files) read(name record.Name, use func(io.Reader) (whole bool, err error)) error {
	var want record.File
	if f.sealed != nil {
		var covered bool
		if want, covered = f.sealed.File(name); !covered {
			return nil
		}
	}
	file, err := os.Open(f.dir.Path(name))
	if f.sealed == nil && errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	if whole, err := use(io.TeeReader(file, sum)); err != nil || !whole || f.sealed == nil || isDigest(sum, want.Digest) {
		return err
	}
	return &fault{GapMismatch, string(name) + " is not the file that was sealed"}
}

func isDigest(sum hash.Hash, d record.Digest) bool { return fmt.Sprintf("%x", sum.Sum(nil)) == d.Hex() }

// events passes over lines that are no events, and returns what was wrong with the first.
func (f files) events(ctx context.Context, visit func(record.Line)) (skipped string, err error) {
	err = f.read(record.EventsFile, func(r io.Reader) (bool, error) {
		for line, err := range record.Lines(r) {
			if _, unread := errors.AsType[*fs.PathError](err); unread || ctx.Err() != nil {
				return false, cmp.Or(ctx.Err(), err)
			} else if err != nil {
				skipped = cmp.Or(skipped, err.Error())
			} else {
				visit(line)
			}
		}
		return true, nil
	})
	return skipped, err
}

// blankFor turns a record's fault into its summary.
func blankFor(h header, err error) (*summary, error) {
	if Passing(err) {
		return nil, err
	}
	f := faultOf(err)
	return blank(h, f.reason, f.detail), nil
}

func (x *Index) summariseSealed(ctx context.Context, e ledger.Entry) (*summary, error) {
	unknown := nameless(e)
	f, err := x.filesOf(ctx, unknown.ref(), e.Seal.Digest, record.EventsFile)
	if err != nil {
		return blankFor(unknown, err)
	}
	p := f.sealed.Predicate
	a := attemptOf(p.Job)
	if a.Began, a.Ended, a.Seal = p.Began, p.Ended, e.Seal.Digest; p.Outcome != nil {
		a.Conclusion = p.Outcome.Conclusion
	}
	s := newSummariser(a, x.config.Audit.Findings)
	skipped, err := f.events(ctx, s.add)
	if err != nil {
		return blankFor(s.header, err)
	}
	if s.Detail = cmp.Or(p.Incomplete, skipped); s.Detail != "" {
		s.gap(GapIncomplete)
	}
	return s.finish(), nil
}

// nameless is all that the ledger tells of a record.
func nameless(e ledger.Entry) header {
	return header{Anonymous: true, Attempt: Attempt{Job: e.Seal.Job, Attempt: e.Seal.Attempt, Began: e.Time, Ended: e.Time, Seal: e.Seal.Digest}}
}

// summariseUnsealed takes the job to be running up to a.Ended, unless its events say otherwise.
func (x *Index) summariseUnsealed(ctx context.Context, a Attempt) (*summary, error) {
	s := newSummariser(a, x.config.Audit.Findings)
	f, err := x.filesOf(ctx, a.ref(), "", record.EventsFile)
	if err != nil {
		return blankFor(s.header, err)
	}
	skipped, err := f.events(ctx, func(l record.Line) {
		if s.add(l); l.Seq == 1 {
			s.Began = l.Time
		}
		if l.Finished != nil {
			s.Conclusion, s.Ended = l.Finished.Conclusion, l.Time
		}
	})
	if err != nil {
		return blankFor(s.header, err)
	}
	s.Detail = skipped
	s.gap(GapUnsealed)
	return s.finish(), nil
}
