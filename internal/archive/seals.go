package archive

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/record"
)

// Seals calls found for each seal that is stored, whether or not the ledger has it.
func (a *Archive) Seals(ctx context.Context, found func(job string, attempt int) error) error {
	if !a.Shared() {
		return a.eachOwn(func(r id) error {
			if !exists(a.Own(r.job, r.attempt).Seal()) {
				return nil
			}
			return found(r.job, r.attempt)
		})
	}
	for key, err := range a.store.List(ctx, sealedFolder) {
		if err != nil {
			return a.failure(err)
		}
		if r, ok := idOf(key); ok && partOfKey(key) == record.Events && strings.HasSuffix(key, packName) {
			if err := found(r.job, r.attempt); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *Archive) eachOwn(visit func(id) error) error {
	root := ownRoot(a.stateDir)
	jobs, err := readDir(root)
	if err != nil {
		return err
	}
	for _, job := range jobs {
		attempts, _ := os.ReadDir(filepath.Join(root, job.Name())) // it may just have gone
		for _, attempt := range attempts {
			if n, err := strconv.Atoi(attempt.Name()); err != nil {
				continue
			} else if err := visit(id{job.Name(), n}); err != nil {
				return err
			}
		}
	}
	return nil
}
