package archive

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/blob"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// Unchecked returns a new folder with the named files of a sealed record as the bucket has them now, for a verifier to judge.
// No copy stands in for what the bucket has lost. done removes the folder.
func (a *Archive) Unchecked(ctx context.Context, job string, attempt int, names ...record.Name) (_ joblog.Dir, done func(), _ error) {
	if !a.Shared() {
		return a.Own(job, attempt), func() {}, nil
	}
	r := id{job, attempt}
	if err := r.check(); err != nil {
		return "", nil, err
	}
	dir, err := a.copies.use(a.copies.scratch(), a.grace, func(dir joblog.Dir) error {
		standing, err := a.ledger.Standing(ctx, job, attempt)
		if err != nil || standing.Seal == "" || standing.lacks(record.Events) {
			return err
		}
		return a.fetchUnchecked(ctx, r, dir, standing, names)
	})
	done = func() { _ = os.RemoveAll(string(dir)) }
	if err != nil {
		done()
		return "", nil, a.failure(err)
	}
	return dir, done, nil
}

func (a *Archive) fetchUnchecked(ctx context.Context, r id, dir joblog.Dir, standing Standing, names []record.Name) error {
	packs := map[string][]member{}
	unpack := func(key string, name record.Name) (err error) {
		if _, read := packs[key]; !read {
			packs[key], err = a.getPack(ctx, key)
		}
		if data := contentOf(packs[key], name); data != nil {
			return placeBytes(dir.Path(name), data)
		}
		return err
	}
	// What is lost or no pack is left out, which the verifier reports.
	failed := func(err error) bool {
		return err != nil && !errors.Is(err, blob.ErrNoObject) && !errors.Is(err, ErrMismatch)
	}
	if err := unpack(r.sealKey(standing.Seal), record.SealFile); failed(err) {
		return err
	}
	statement, _ := record.ReadSeal(contentOf(packs[r.sealKey(standing.Seal)], record.SealFile))
	for _, f := range statement.Files {
		var err error
		switch _, bad := record.ParseDigest(string(f.Digest)); {
		case !slices.Contains(names, f.Name) || standing.lacks(f.Name.Part()) || bad != nil:
		case !isPacked(f):
			err = a.download(ctx, r.fileKey(f), dir.Path(f.Name), f.Size+1)
		case f.Name.Part() == record.Events:
			err = unpack(r.sealKey(standing.Seal), f.Name)
		default:
			err = unpack(r.packKey(f.Name.Part(), statement.Files), f.Name)
		}
		if failed(err) {
			return err
		}
	}
	return nil
}

func (a *Archive) download(ctx context.Context, key, path string, limit int64) error {
	content, err := a.store.Get(ctx, key)
	if err != nil {
		return err
	}
	defer content.Close()
	return place(path, func(w io.Writer) error {
		_, err := io.Copy(w, io.LimitReader(content, limit))
		return err
	})
}
