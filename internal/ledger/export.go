package ledger

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// Export and Verify return these before anything is written.
var (
	ErrNotSealed = errors.New("the record is not sealed")
	ErrRemoved   = errors.New("the record has been removed")
)

// Export writes an attempt's record as one file, with its artifacts by their digest alone.
// It exports what is there: whether that is what was sealed is for a verifier to say.
func (l *Ledger) Export(ctx context.Context, w io.Writer, job string, attempt int) error {
	return l.ExportWith(ctx, w, job, attempt, ExportOptions{})
}

// ExportOptions add to an export.
type ExportOptions struct {
	// Artifacts adds the artifacts and the JUnit files.
	Artifacts bool
	// Unsealed exports a record even if it has no seal. That verifies as incomplete.
	Unsealed bool

	// afresh lets no copy stand in for a fleet's bucket.
	afresh bool
}

// ExportWith is Export with options.
func (l *Ledger) ExportWith(ctx context.Context, w io.Writer, job string, attempt int, o ExportOptions) error {
	b, err := l.gather(ctx, job, attempt, o)
	if err != nil {
		return err
	}
	defer b.close()
	return record.WriteArchive(w, b.sealed, b.members...)
}

// Verify checks an attempt's record where it lies, artifacts included, against the ledger's own keys.
func (l *Ledger) Verify(ctx context.Context, job string, attempt int) (record.Verdict, error) {
	return l.verify(ctx, job, attempt, false)
}

func (l *Ledger) verify(ctx context.Context, job string, attempt int, afresh bool) (record.Verdict, error) {
	b, err := l.gather(ctx, job, attempt, ExportOptions{Artifacts: true, afresh: afresh})
	if err != nil {
		return record.Verdict{}, err
	}
	defer b.close()
	v, err := record.VerifyMembers(b.members, trustIn(b.keys))
	for _, f := range v.Files {
		if f.State == record.LeftOut {
			v.Status, v.Problem = record.Invalid, fmt.Sprintf("%s is missing, and the ledger shows no removal of it", f.Name)
		}
	}
	return v, err
}

// bundle is a record's files, open, and its proofs.
type bundle struct {
	members []record.Member
	files   []*os.File
	keys    []Key
	sealed  time.Time
}

func (b *bundle) close() {
	for _, f := range b.files {
		_ = f.Close()
	}
}

// gather opens the files before it asks the ledger. A removal is logged before they go, so none can be missed.
func (l *Ledger) gather(ctx context.Context, job string, attempt int, o ExportOptions) (_ *bundle, err error) {
	if _, err := l.folderOf(job, attempt); err != nil {
		return nil, err
	}
	// Files that were opened before the seal was made might not be the ones that it covers.
	seal, err := view(ctx, l, func(t tables) (*leaf, error) {
		seal, _, err := t.leavesOf(job, attempt)
		return seal, err
	})
	if err != nil {
		return nil, err
	} else if seal == nil && !o.Unsealed {
		return nil, ErrNotSealed
	}
	b := &bundle{sealed: l.now()}
	defer func() {
		if err != nil {
			b.close()
		}
	}()
	names := slices.DeleteFunc(append([]record.Name{record.SealFile}, record.Covered...), func(name record.Name) bool {
		return name == record.SealFile && seal == nil || name.Part() == Artifacts && !o.Artifacts
	})
	dir, done, err := l.filesOf(ctx, job, attempt, names, o.afresh)
	if err != nil {
		return nil, err
	}
	defer done()
	if err := b.open(ctx, dir, names, seal != nil); err != nil {
		return nil, err
	}
	manifest := record.Manifest{Format: record.Format, Job: job, Attempt: attempt, Proofs: []record.Proof{}}
	if seal != nil {
		b.sealed = seal.Time
		if manifest.Proofs, err = view(ctx, l, func(t tables) ([]record.Proof, error) { return b.prove(t, *seal) }); err != nil {
			return nil, err
		}
	}
	first, err := manifest.Member()
	b.members = slices.Insert(b.members, 0, first)
	return b, err
}

// filesOf takes the bucket's own bytes if they do not match, so that a verifier can say what is wrong with them.
func (l *Ledger) filesOf(ctx context.Context, job string, attempt int, names []record.Name, afresh bool) (_ joblog.Dir, done func(), _ error) {
	if !afresh {
		dir, err := l.archive.Dir(ctx, job, attempt, names...)
		if !errors.Is(err, archive.ErrMismatch) || !slices.Contains(names, record.SealFile) {
			return dir, func() {}, err
		}
	}
	return l.archive.Unchecked(ctx, job, attempt, names...)
}

func (b *bundle) open(ctx context.Context, dir joblog.Dir, names []record.Name, sealed bool) error {
	for _, name := range names {
		switch f, size, err := openRegular(dir.Path(name)); {
		case err == nil:
			b.files = append(b.files, f)
			b.members = append(b.members, record.Member{Name: name, Size: size, Reader: cancellable{ctx, f}})
		case !errors.Is(err, fs.ErrNotExist):
			return err
		case name == record.EventsFile && !sealed:
			b.members = append(b.members, record.MemberOf(name, nil))
		}
	}
	return nil
}

// prove returns the proofs of a seal and its removals, and drops the files that those have taken.
func (b *bundle) prove(t tables, seal leaf) (proofs []record.Proof, err error) {
	_, removals, err := t.leavesOf(seal.Seal.Job, seal.Seal.Attempt)
	if err != nil {
		return nil, err
	}
	if e := record.RemovalOf(record.EventsFile, entriesOf(removals)); e != nil {
		return nil, fmt.Errorf("%w, on %s (%s); entries %d and %d of the ledger show its seal and its removal",
			ErrRemoved, e.Time.Format(time.DateOnly), e.Removal.Reason, seal.Index, e.Index)
	}
	b.members = slices.DeleteFunc(b.members, func(m record.Member) bool { return record.RemovalOf(m.Name, entriesOf(removals)) != nil })
	if b.keys, err = t.keys(); err != nil {
		return nil, err
	}
	for _, key := range slices.Backward(b.keys) {
		tree, err := key.Checkpoint.Tree()
		if err != nil {
			return nil, damaged("%v", err)
		}
		proof := record.Proof{Key: key.Public, Checkpoint: key.Checkpoint}
		for _, l := range append([]leaf{seal}, removals...) {
			if l.Index >= tree.Size {
				break
			}
			path, err := tlog.ProveRecord(tree.Size, l.Index, t)
			if err != nil {
				return nil, err
			}
			proof.Entries = append(proof.Entries, record.Inclusion{Leaf: string(l.data), Path: append(tlog.RecordProof{}, path...)})
		}
		if proof.Entries != nil {
			proofs = append(proofs, proof)
		}
	}
	return proofs, nil
}
