package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/firebreak-ci/firebreak/internal/blob"
	"github.com/firebreak-ci/firebreak/internal/record"
)

const (
	// Rounds are tidyEvery apart, or tidyRest times as long as the last took, up to longestRest. So a burst's backlog is not listed again and again.
	tidyEvery, tidyRest, longestRest = 30 * time.Second, 30, 5 * time.Minute
	// copiesRounds makes the look at each copy rarer, as it takes a query. Dir never serves a stale one meanwhile.
	copiesRounds = 10
	// deleteAtOnce is the most that S3 takes in a request.
	deleteAtOnce = 1000
	// abandoned is the age at which a folder that is still being adopted is a dead process's.
	abandoned = time.Hour
)

// Keep removes, until ctx ends, what sealing and retention have made needless. Every control node runs it.
func (a *Archive) Keep(ctx context.Context, warn func(error)) {
	for round := 0; a.Shared(); round++ {
		began := time.Now()
		if err := a.tidy(ctx, a.grace, round%copiesRounds == 0); err != nil && ctx.Err() == nil {
			warn(err)
		}
		if !sleep(ctx, min(max(tidyEvery, tidyRest*time.Since(began)), longestRest)) {
			return
		}
	}
}

// Tidy is one whole round of Keep. It leaves a folder that Dir may have returned within the grace.
func (a *Archive) Tidy(ctx context.Context, grace time.Duration) error {
	if !a.Shared() {
		return nil
	}
	return a.tidy(ctx, grace, true)
}

func (a *Archive) tidy(ctx context.Context, grace time.Duration, eachCopy bool) error {
	err := errors.Join(a.tidyOwn(ctx, grace), a.tidyPieces(ctx), a.copies.trim(grace))
	if eachCopy {
		err = errors.Join(err, a.copies.dropEarlier(), a.tidyCopies(ctx, grace))
	}
	return a.failure(err)
}

// tidyPieces deletes those of all sealed records, whoever sent them: that node may be dead.
func (a *Archive) tidyPieces(ctx context.Context) error {
	keys, err := blob.Keys(ctx, a.store, liveFolder)
	if err != nil {
		return err
	}
	pieces := map[id][]string{}
	for _, key := range keys {
		if r, ok := idOf(key); ok {
			pieces[r] = append(pieces[r], key)
		}
	}
	sealed, err := a.sealedAmong(ctx, slices.Collect(maps.Keys(pieces)))
	if err != nil {
		return err
	}
	var doomed []string
	for _, r := range sealed {
		doomed = append(doomed, pieces[r]...)
	}
	// Only now, since some servers lose their place in a list whose last key has gone.
	for some := range slices.Chunk(doomed, deleteAtOnce) {
		if err := a.store.Delete(ctx, some...); err != nil {
			return err
		}
	}
	return nil
}

func (a *Archive) tidyOwn(ctx context.Context, grace time.Duration) error {
	root := ownRoot(a.stateDir)
	folders, failed := readDir(root)
	for _, folder := range folders {
		if !strings.HasPrefix(folder.Name(), adopting) {
			continue
		}
		if info, err := folder.Info(); err == nil && time.Since(info.ModTime()) > abandoned {
			failed = cmp.Or(failed, os.RemoveAll(filepath.Join(root, folder.Name())))
		}
	}
	var unsettled []id
	err := a.eachOwn(func(r id) error {
		if exists(a.Own(r.job, r.attempt).Path(settled)) {
			failed = cmp.Or(failed, a.dropOwn(ctx, r, grace))
		} else {
			unsettled = append(unsettled, r)
		}
		return ctx.Err()
	})
	sealed, unknown := a.sealedAmong(ctx, unsettled)
	for _, r := range sealed {
		failed = cmp.Or(failed, a.dropOwn(ctx, r, grace))
	}
	return cmp.Or(err, unknown, failed)
}

// sealedAmong takes one query for a thousand, since after a burst most records are still waiting for their seals.
func (a *Archive) sealedAmong(ctx context.Context, records []id) (sealed []id, _ error) {
	for some := range slices.Chunk(records, 1000) {
		jobs := make([]string, len(some))
		for i, r := range some {
			jobs[i] = r.job
		}
		attempts, err := a.ledger.SealedAttempts(ctx, jobs)
		if err != nil {
			return nil, err
		}
		sealed = append(sealed, slices.DeleteFunc(some, func(r id) bool { return !slices.Contains(attempts[r.job], r.attempt) })...)
	}
	return sealed, nil
}

// dropOwn removes an own folder once the ledger has an entry for the record, and so the bucket has the files.
func (a *Archive) dropOwn(ctx context.Context, r id, grace time.Duration) error {
	own := a.Own(r.job, r.attempt)
	if info, err := os.Stat(own.Path(settled)); err == nil {
		if time.Since(info.ModTime()).Abs() < grace {
			return nil
		}
	} else if exists(own.Seal()) {
		return nil // only a single host writes that, and what a move into a fleet has left is the operator's to remove
	} else if done, err := a.supersede(ctx, r, grace); !done || err != nil {
		return err
	}
	if err := os.RemoveAll(string(own)); err != nil {
		return err
	}
	_ = syscall.Rmdir(filepath.Dir(string(own))) // it may have another attempt
	return nil
}

// supersede reports whether an own folder that this node is not known to have sealed can go. It deletes from the bucket
// what no entry covers, which is there if this node came second, perhaps after retention had been.
func (a *Archive) supersede(ctx context.Context, r id, grace time.Duration) (bool, error) {
	standing, err := a.ledger.Standing(ctx, r.job, r.attempt)
	if err != nil || standing.Seal == "" || time.Since(standing.Sealed).Abs() < grace {
		return false, err
	}
	a.Unfollow(r.job, r.attempt)
	members, err := a.getPack(ctx, r.sealKey(standing.Seal))
	if err != nil && !errors.Is(err, blob.ErrNoObject) && !errors.Is(err, ErrMismatch) {
		return false, err
	}
	// What the seal covers stays even after a removal, which a hold may have stopped.
	var covered []string
	seal := contentOf(members, record.SealFile)
	if statement, err := record.ReadSeal(seal); err == nil && record.DigestOf(seal) == standing.Seal {
		covered = append(covered, r.sealKey(standing.Seal))
		for _, f := range statement.Files {
			covered = append(covered, r.fileKey(f), r.packKey(f.Name.Part(), statement.Files))
		}
	} else if !standing.lacks(record.Events) {
		// The folder may be all that is left of the record.
		return false, fmt.Errorf("%s is kept, since the bucket lacks its seal or %w", a.Own(r.job, r.attempt), ErrMismatch)
	}
	keys, err := blob.Keys(ctx, a.store, r.below(sealedFolder))
	if err != nil {
		return false, err
	}
	return true, a.store.Delete(ctx, slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(covered, key) })...)
}

func (a *Archive) tidyCopies(ctx context.Context, grace time.Duration) error {
	all, failed := a.copies.list()
	for _, one := range all {
		r, seal, ok := parseName(one.name)
		var standing Standing
		var err error
		if ok {
			if standing, err = a.ledger.Standing(ctx, r.job, r.attempt); err != nil {
				return err
			}
		}
		if !ok || standing.Seal != seal || standing.lacks(record.Events) {
			_, err = a.copies.drop(one.name, grace)
		} else {
			err = dropRemoved(a.copies.path(one.name), standing)
		}
		failed = cmp.Or(failed, err)
	}
	return failed
}
