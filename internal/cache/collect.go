package cache

import (
	"cmp"
	"context"

	"github.com/firebreak-ci/firebreak/internal/disk"
)

// Shelf offers the caches that no unfinished job would start from.
func (s Store) Shelf() disk.Shelf { return disk.Shelf{Kind: disk.Caches, Dir: s.Dir, List: s.list} }

func (s Store) list(needs []disk.Need) (items []disk.Item, err error) {
	needed := map[Key]bool{}
	for _, need := range needs {
		needed[Key{RepositoryID: need.Repository, Job: need.Job}] = true
	}
	entries, err := s.List()
	for _, e := range entries {
		item := disk.Item{Name: cmp.Or(e.Checkout, e.Repository) + " " + e.Job, Bytes: e.Bytes, Used: e.Used}
		if !needed[e.Key] {
			item.Remove = func(ctx context.Context) (bool, error) {
				removed, err := s.Remove(ctx, func(stored Entry) bool { return stored.drive == e.drive && stored.Used.Equal(e.Used) })
				return len(removed) > 0, err
			}
		}
		items = append(items, item)
	}
	return items, err
}
