package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/blob"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// Staged is a record of which the bucket lacks only the one small object that has the seal.
type Staged struct {
	archive *Archive
	id      id
	// rest goes into that object too.
	rest []member
}

// Stage sends these files of an Own folder to a fleet's bucket, in order to seal them. It can take long, and needs no lock.
func (a *Archive) Stage(ctx context.Context, job string, attempt int, files []record.File) (Staged, error) {
	return a.stage(ctx, id{job, attempt}, a.Own(job, attempt), files, files)
}

// PutSeal completes the record in the bucket. That counts for nothing until the ledger has an entry with the seal's digest.
func (s Staged) PutSeal(ctx context.Context, seal []byte) error {
	return s.archive.putPack(ctx, s.id.sealKey(record.DigestOf(seal)), append([]member{{string(record.SealFile), seal}}, s.rest...))
}

// stage sends those of the covered files that are present.
func (a *Archive) stage(ctx context.Context, r id, dir joblog.Dir, covered, present []record.File) (s Staged, err error) {
	var there []string
	if slices.ContainsFunc(present, func(f record.File) bool { return !isPacked(f) && f.Name.Part() == record.Artifacts }) {
		if there, err = blob.Keys(ctx, a.store, r.below(sealedFolder)); err != nil {
			return s, a.failure(err)
		}
	}
	packs := map[record.Part][]member{}
	for _, f := range present {
		if isPacked(f) {
			var data []byte
			data, err = readAt(dir.Path(f.Name), 0, f.Size)
			packs[f.Name.Part()] = append(packs[f.Name.Part()], member{string(f.Name), data})
		} else if !slices.Contains(there, r.fileKey(f)) {
			err = a.putFile(ctx, r, dir, f)
		}
		if err != nil {
			return s, err
		}
	}
	for part, name := range notes {
		if data, err := os.ReadFile(dir.Path(name)); err == nil && len(data) < maxPack/2 {
			packs[part] = append(packs[part], member{string(name), data})
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return s, err
		}
	}
	for part, members := range packs {
		if part != record.Events {
			if err := a.putPack(ctx, r.packKey(part, covered), members); err != nil {
				return s, err
			}
		}
	}
	return Staged{a, r, packs[record.Events]}, nil
}

// putFile sends as much as was measured. Files only grow, so that has the digest even if a writer has outlived its lease.
func (a *Archive) putFile(ctx context.Context, r id, dir joblog.Dir, f record.File) error {
	file, err := os.Open(dir.Path(f.Name))
	if err != nil {
		return err
	}
	defer file.Close()
	return a.failure(a.store.Put(ctx, r.fileKey(f), io.NewSectionReader(file, 0, f.Size)))
}

// Settle notes that the ledger has this node's seal, so that Tidy need not ask before it removes the Own folder.
func (a *Archive) Settle(job string, attempt int) {
	_ = os.WriteFile(a.Own(job, attempt).Path(settled), nil, 0o600) // it can ask
}

const settled = ".settled"

// Upload sends a single host's folder of a record to a fleet's bucket. It changes nothing in the folder, and can be done again.
// seal is the digest in the ledger's entry, or empty if there is none: a node can then Adopt the record.
// Missing files are left out, as retention may have taken them. So is one that does not match the seal, with ErrMismatch.
func (a *Archive) Upload(ctx context.Context, dir joblog.Dir, job string, attempt int, seal record.Digest) error {
	r := id{job, attempt}
	if err := r.check(); err != nil {
		return err
	}
	var err error
	if seal == "" {
		err = a.uploadLive(ctx, r, dir)
	} else {
		err = a.uploadSealed(ctx, r, dir, seal)
	}
	if err != nil {
		return fmt.Errorf("the record of job %s, attempt %d: %w", job, attempt, err)
	}
	return nil
}

func (a *Archive) uploadLive(ctx context.Context, r id, dir joblog.Dir) error {
	// The record may have grown since an earlier try, and would then be cut in other places.
	earlier, err := blob.Keys(ctx, a.store, r.below(liveFolder))
	if err == nil {
		err = a.store.Delete(ctx, earlier...)
	}
	if err != nil {
		return a.failure(err)
	}
	f := a.newFollower(r, dir)
	f.ended.Store(true)
	return f.send(ctx)
}

func (a *Archive) uploadSealed(ctx context.Context, r id, dir joblog.Dir, digest record.Digest) error {
	seal, err := os.ReadFile(dir.Seal())
	if errors.Is(err, fs.ErrNotExist) && !exists(string(dir)) {
		return nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	statement, err := record.ReadSeal(seal)
	if err != nil || record.DigestOf(seal) != digest {
		return mismatch(record.SealFile)
	}
	var present []record.File
	var damage error
	for _, want := range statement.Files {
		switch got, err := measure(ctx, dir, want.Name); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case got != want:
			damage = errors.Join(damage, mismatch(want.Name))
		default:
			present = append(present, want)
		}
	}
	staged, err := a.stage(ctx, r, dir, statement.Files, present)
	if err == nil {
		err = staged.PutSeal(ctx, seal)
	}
	return cmp.Or(err, damage)
}
