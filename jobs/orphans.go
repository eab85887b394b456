package jobs

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"
)

// orphanAfter is how long a node must have been gone before another seals its records. One that only reconnects is back sooner.
const orphanAfter = 15 * time.Second

// sealOrphans seals, until ctx ends, the records of a fleet that are no living node's: those of dead ones, and those of jobs that never ran.
func (s *Service) sealOrphans(ctx context.Context) {
	gone := map[string]time.Time{}
	s.keepSealing(ctx, nil, func() (sealed int, err error) {
		nodes, err := s.store.UnsealedNodes(ctx)
		maps.DeleteFunc(gone, func(node string, _ time.Time) bool { return !slices.Contains(nodes, node) })
		for _, node := range nodes {
			if node != "" {
				if alive, failed := s.store.NodeAlive(ctx, node); alive || failed != nil {
					delete(gone, node)
					err = errors.Join(err, failed)
					continue
				} else if gone[node].IsZero() {
					gone[node] = time.Now()
				}
				if time.Since(gone[node]) < s.orphanAfter {
					continue
				}
			}
			abandoned, failed := s.store.Abandoned(ctx, node, sealBatch)
			n, unsealed := s.seal(ctx, abandoned...)
			sealed, err = sealed+n, errors.Join(err, failed, unsealed)
		}
		return sealed, err
	})
}

// reclaim has this node seal the records in its folder that it began under an earlier id. The bucket may have less of them.
func (s *Service) reclaim(ctx context.Context) error {
	if !s.config.Fleet() {
		return nil
	}
	unsealed, err := s.store.Unsealed(ctx, -1)
	for _, a := range unsealed {
		if _, missing := os.Stat(s.archive.Own(a.Job, a.Number).Events()); missing == nil {
			err = errors.Join(err, s.store.Reclaim(ctx, a.Job, a.Number))
		}
	}
	return err
}
