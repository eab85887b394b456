package archive

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/blob"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// Remove deletes from a fleet's bucket a part whose removal the ledger has, and with the events all of the record.
// It goes by a list, and so also takes what a sealer has left that crashed or came second.
func (a *Archive) Remove(ctx context.Context, job string, attempt int, part record.Part) error {
	r := id{job, attempt}
	if err := r.check(); err != nil {
		return err
	}
	keys, err := blob.Keys(ctx, a.store, r.below(sealedFolder))
	if err == nil {
		gone := Standing{Removed: []record.Part{part}}
		err = a.store.Delete(ctx, slices.DeleteFunc(keys, func(key string) bool { return !gone.lacks(partOfKey(key)) })...)
	}
	return a.failure(err)
}

func partOfKey(key string) record.Part {
	part, _, _ := strings.Cut(path.Base(key), "-")
	return record.Part(part)
}

// dropRemoved deletes from a copy what retention has taken.
func dropRemoved(dir joblog.Dir, standing Standing) error {
	if len(standing.Removed) == 0 {
		return nil
	}
	for _, name := range append([]record.Name{record.SealFile, joblog.AnnotationsFile, joblog.NewsFile}, record.Covered...) {
		if standing.lacks(partOf(name)) {
			if err := os.Remove(dir.Path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}
