package archive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/blob"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// maxAhead is how many pieces a reader that is far behind asks for at once.
const maxAhead = 16

// copyLive brings the copy of a record without a seal up to date. Its files only grow, as the writer's do.
func (a *Archive) copyLive(ctx context.Context, r id, names []record.Name) (joblog.Dir, error) {
	began := time.Now().UnixNano()
	return a.copies.use(a.copies.name(r, ""), a.grace, func(dir joblog.Dir) error {
		if err := a.catchUp(ctx, r, dir, began); err != nil {
			return err
		}
		for _, name := range collected {
			if slices.Contains(names, name) {
				if err := a.fetchDescribed(ctx, r, dir, name); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// catchUp asks nothing if another reader has begun to since this one came, so a crowd costs no more than one.
func (a *Archive) catchUp(ctx context.Context, r id, dir joblog.Dir, came int64) error {
	progress, err := filelock.Wait(ctx, dir.Path(".progress"), func() {})
	if err != nil {
		return err
	}
	defer progress.Close()
	var next int
	var asked int64
	_, _ = fmt.Fscan(progress, &next, &asked) // a new file is empty
	now := time.Now().UnixNano()
	if came < asked && asked <= now {
		return nil
	}
	if next, err = a.applyPieces(ctx, r, dir, next); err != nil {
		now = 0
	}
	_, unsaved := progress.WriteAt(fmt.Appendf(nil, "%20d %20d\n", next, now), 0)
	return errors.Join(err, unsaved)
}

// applyPieces returns the number of the first piece that it has not applied.
func (a *Archive) applyPieces(ctx context.Context, r id, dir joblog.Dir, next int) (int, error) {
	for first := next; ; {
		ahead := min(max(next-first, 1), maxAhead)
		pieces, errs := make([][]member, ahead), make([]error, ahead)
		var fetching sync.WaitGroup
		for i := range ahead {
			fetching.Go(func() { pieces[i], errs[i] = a.getPack(ctx, r.pieceKey(next+i)) })
		}
		fetching.Wait()
		for i, err := range errs {
			if errors.Is(err, blob.ErrNoObject) {
				return next, nil
			} else if err == nil {
				err = a.apply(dir, pieces[i])
			}
			if err != nil {
				return next, err
			}
			next++
		}
	}
}

// apply can be done again, after a crash halfway.
func (a *Archive) apply(dir joblog.Dir, piece []member) error {
	for _, m := range piece {
		before, at, grows := strings.Cut(m.name, "@")
		name, whole := record.Name(before), record.Name(strings.TrimSuffix(m.name, elsewhere))
		var err error
		switch offset, bad := strconv.ParseInt(at, 10, 64); {
		case grows && bad == nil && slices.Contains(growing, name):
			err = extend(dir, name, offset, m.data)
		case !grows && (slices.Contains(collected, whole) || name == notes[partOf(name)] && name != ""):
			err = placeBytes(dir.Path(name), m.data)
		default:
			err = mismatch(fmt.Sprintf("a piece's %.40q", m.name))
		}
		if err != nil {
			return err
		}
		a.copies.added(int64(len(m.data)))
	}
	return nil
}

func extend(dir joblog.Dir, name record.Name, offset int64, data []byte) error {
	if size, err := sizeOf(dir.Path(name)); err != nil {
		return err
	} else if offset < 0 || offset > max(size, 0) {
		return mismatch("a piece of " + name)
	}
	f, err := os.OpenFile(dir.Path(name), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, offset)
	return errors.Join(err, f.Close())
}

// fetchDescribed gets a large collected file, if a piece has told of one.
func (a *Archive) fetchDescribed(ctx context.Context, r id, dir joblog.Dir, name record.Name) error {
	description, err := os.ReadFile(dir.Path(name + elsewhere))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var f record.File
	err = json.Unmarshal(description, &f)
	if digest, bad := record.ParseDigest(string(f.Digest)); err != nil || bad != nil || digest != f.Digest || f.Name != name {
		return mismatch(name)
	}
	return a.fetchFile(ctx, r, dir, f, "")
}

// Adopt makes a record's Own folder out of what the bucket has of it, so that this node can seal a dead one's record.
// That may be nothing, and ends before any damaged piece. If there is an own folder, it has all that the bucket has.
func (a *Archive) Adopt(ctx context.Context, job string, attempt int) error {
	if !a.Shared() {
		return nil
	}
	r := id{job, attempt}
	if err := r.check(); err != nil {
		return err
	}
	return a.failure(a.adopt(ctx, r))
}

func (a *Archive) adopt(ctx context.Context, r id) error {
	if own, err := a.owns(r); own || err != nil {
		return err
	}
	// Beside the own folders, as they may have a file system to themselves.
	jobs := ownRoot(a.stateDir)
	if err := os.MkdirAll(jobs, 0o700); err != nil {
		return err
	}
	made, err := os.MkdirTemp(jobs, adopting)
	if err != nil {
		return err
	}
	defer os.RemoveAll(made)
	dir := joblog.Dir(made)
	pieces, err := a.applyPieces(ctx, r, dir, 0)
	if err != nil && !errors.Is(err, ErrMismatch) || pieces == 0 && err == nil {
		return err
	}
	for _, name := range collected {
		if err := a.fetchDescribed(ctx, r, dir, name); err != nil && !errors.Is(err, ErrMismatch) {
			return err
		}
	}
	own := string(a.Own(r.job, r.attempt))
	if err := os.MkdirAll(filepath.Dir(own), 0o700); err != nil {
		return err
	}
	if err := os.Rename(made, own); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// adopting starts the name of a folder that is not yet an own one.
const adopting = ".adopting-"

func ownRoot(stateDir string) string {
	return filepath.Dir(filepath.Dir(string(joblog.Of(stateDir, "job", 0))))
}
