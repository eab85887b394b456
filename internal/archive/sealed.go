package archive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/blob"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// copySealed gives a file its name in the copy only once it is known to be the one that the ledger's entry covers.
func (a *Archive) copySealed(ctx context.Context, r id, standing Standing, names []record.Name) (joblog.Dir, error) {
	return a.copies.use(a.copies.name(r, standing.Seal), a.grace, func(dir joblog.Dir) error {
		if err := dropRemoved(dir, standing); err != nil || standing.lacks(record.Events) {
			return err
		}
		statement, err := a.fetchSeal(ctx, r, dir, standing.Seal)
		if errors.Is(err, blob.ErrNoObject) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if standing.lacks(partOf(name)) || exists(dir.Path(name)) {
				continue
			}
			// If the file has arrived, a mismatch is that of another in its pack.
			if err := a.fetch(ctx, r, dir, name, standing.Seal, statement); err != nil && !exists(dir.Path(name)) {
				return err
			}
		}
		return nil
	})
}

func (a *Archive) fetch(ctx context.Context, r id, dir joblog.Dir, name record.Name, seal record.Digest, s record.Statement) error {
	f, covered := s.File(name)
	switch part := partOf(name); {
	case covered && !isPacked(f):
		return a.fetchFile(ctx, r, dir, f, a.copies.path(a.copies.name(r, "")))
	case covered && part == record.Events: // it should have come with the seal
		if _, err := a.fetchSealPack(ctx, r, dir, seal); !errors.Is(err, blob.ErrNoObject) {
			return err
		}
	case covered, name == joblog.AnnotationsFile && !exists(dir.Path(fetched(part))):
		return a.fetchPack(ctx, r, dir, part, s)
	}
	return nil
}

// fetched names the mark that a part's pack has been read, so that a note that it lacks is not sought again.
func fetched(part record.Part) record.Name { return record.Name(".fetched-" + part) }

func (a *Archive) fetchSeal(ctx context.Context, r id, dir joblog.Dir, digest record.Digest) (record.Statement, error) {
	if !exists(dir.Seal()) {
		if s, err := a.fetchSealPack(ctx, r, dir, digest); !exists(dir.Seal()) || err == nil {
			return s, err
		}
	}
	s, _, err := dir.Statement()
	return s, err
}

func (a *Archive) fetchSealPack(ctx context.Context, r id, dir joblog.Dir, digest record.Digest) (s record.Statement, err error) {
	members, err := a.getPack(ctx, r.sealKey(digest))
	if err != nil {
		return s, err
	}
	seal := contentOf(members, record.SealFile)
	if s, err = record.ReadSeal(seal); err != nil || record.DigestOf(seal) != digest {
		return s, mismatch(record.SealFile)
	}
	// The seal comes last, as the mark that the rest is there.
	damage := a.placeMembers(dir, record.Events, s, members)
	if damage != nil && !errors.Is(damage, ErrMismatch) {
		return s, damage
	}
	return s, cmp.Or(placeBytes(dir.Seal(), seal), damage)
}

func contentOf(members []member, name record.Name) []byte {
	if i := slices.IndexFunc(members, func(m member) bool { return m.name == string(name) }); i >= 0 {
		return members[i].data
	}
	return nil
}

func (a *Archive) fetchPack(ctx context.Context, r id, dir joblog.Dir, part record.Part, s record.Statement) error {
	members, err := a.getPack(ctx, r.packKey(part, s.Files))
	if err == nil {
		err = a.placeMembers(dir, part, s, members)
	}
	if err != nil && !errors.Is(err, blob.ErrNoObject) {
		return err
	}
	return placeBytes(dir.Path(fetched(part)), nil)
}

// placeMembers takes only the names that belong in the part's pack, and one damaged file holds up no other.
func (a *Archive) placeMembers(dir joblog.Dir, part record.Part, s record.Statement, members []member) (damage error) {
	for _, m := range members {
		name := record.Name(m.name)
		var err error
		if f, covered := s.File(name); covered && name.Part() == part {
			err = placeChecked(dir, f, bytes.NewReader(m.data))
		} else if name == notes[part] && name != "" {
			err = placeBytes(dir.Path(name), m.data)
		}
		if err != nil && !errors.Is(err, ErrMismatch) {
			return err
		}
		damage = cmp.Or(damage, err)
		a.copies.added(int64(len(m.data)))
	}
	return damage
}

// fetchFile gets a file that has an object of its own, unless the copy from while the job ran has all of it.
func (a *Archive) fetchFile(ctx context.Context, r id, dir joblog.Dir, f record.File, earlier joblog.Dir) error {
	if exists(dir.Path(f.Name)) {
		return nil
	}
	lock, err := filelock.Wait(ctx, dir.Path(".fetching-"+f.Name), func() {})
	if err != nil {
		return err
	}
	defer lock.Close()
	if exists(dir.Path(f.Name)) {
		return nil
	}
	a.copies.added(f.Size)
	if size, _ := sizeOf(earlier.Path(f.Name)); earlier != "" && size == f.Size {
		if file, err := os.Open(earlier.Path(f.Name)); err == nil {
			defer file.Close()
			if placeChecked(dir, f, file) == nil {
				return nil
			}
		}
	}
	content, err := a.store.Get(ctx, r.fileKey(f))
	if errors.Is(err, blob.ErrNoObject) {
		return nil
	} else if err != nil {
		return err
	}
	defer content.Close()
	return placeChecked(dir, f, content)
}
