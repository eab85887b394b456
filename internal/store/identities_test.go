package store

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestWorkersAreKept(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		list := func() (all []string) {
			for _, w := range must.Get(s.Workers(ctx)) {
				if w.InNode() {
					w.Name = "node"
				}
				all = append(all, fmt.Sprintf("%s %v %q %t %t %d %t", w.Name, w.Labels, w.Hash, w.Hash == nil, w.Revoked.IsZero(), w.Status.CPUs, w.Seen.IsZero()))
			}
			return all
		}
		must.Do(t, s.CheckWorkerTable(ctx))
		for _, id := range []Identity{{Name: "a", Hash: []byte("one"), Labels: []string{"gpu"}}, {Name: "b"}, {Name: "c"}} {
			must.Equal(t, "added", must.Get(s.AddWorker(ctx, id)), true)
		}
		must.Equal(t, "added twice", must.Get(s.AddWorker(ctx, Identity{Name: "a", Hash: []byte("other")})), false)
		must.Do(t, errors.Join(
			s.RevokeWorker(ctx, "a"), s.SetWorkerToken(ctx, "a", []byte("two"), false), s.RevokeWorker(ctx, "b"), s.SetWorkerToken(ctx, "b", nil, true),
			s.LabelWorker(ctx, "c", []string{"big"}), s.SetWorkerStatus(ctx, "c", WorkerStatus{CPUs: 4}),
			s.SetNodeStatus(ctx, []string{"own"}, WorkerStatus{CPUs: 1}), s.SetNodeStatus(ctx, []string{"own"}, WorkerStatus{CPUs: 2})))
		same(t, "workers", list(), `[a [gpu] "two" false false 0 true b [] "" true true 0 true c [big] "" true true 4 false node [own] "" true true 2 false]`)
		must.Equal(t, "those that dial in", len(must.Get(s.Identities(ctx))), 3)

		old := time.Now().Add(-time.Hour).UnixMilli()
		must.Get(s.db.ExecContext(ctx, `INSERT INTO workers (name, labels_json, created_at) VALUES (?, '[]', 0)`, NodeWorker("gone")))
		must.Get(s.db.ExecContext(ctx, `UPDATE workers SET seen_at = ?`, old))
		must.Do(t, s.SetNodeStatus(ctx, nil, WorkerStatus{}))
		must.Equal(t, "once a node has gone", len(list()), 4)
		must.Equal(t, "placements", len(must.Get(s.Placements(ctx))), 0)
		must.Equal(t, "the place of no attempt", must.Get(s.PlaceOf(ctx, Lease{"none", 1})), Placed{Job: "none"})
	})
}
