package store

import (
	"fmt"
	"slices"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func enqueue(t testing.TB, s *Store, jobs []Job) []Job {
	return must.Get(s.Revise(t.Context(), Commit{}, QueueLimits{1 << 20, 1 << 20}, func([]Job) Revision { return Revision{Add: jobs} }))
}

func TestEachDemandOfALaneIsALine(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		const lines = 64
		ctx, jobs := t.Context(), make([]Job, 3*lines)
		for i := range jobs {
			j, r := &jobs[i], &jobs[i].Plan.Rights
			j.Name, j.RepositoryID, j.Author = fmt.Sprint(i), int64(i&1), int64(i&2)
			r.CPUs, r.Memory, r.Disk, r.Labels = i&4, units.Size(i&8), units.Size(i>>4&1), slices.Repeat([]string{"gpu"}, i>>5&1)
		}
		jobs = enqueue(t, s, jobs)
		ids := func(cs []Contender) (ids []string) {
			for _, c := range cs {
				ids = append(ids, c.ID)
			}
			return ids
		}
		firsts := must.Get(s.Contenders(ctx))
		must.Equal(t, "lines", len(firsts), lines)
		for _, c := range firsts {
			i := slices.IndexFunc(jobs[:lines], func(j Job) bool { return j.ID == c.ID })
			must.Equal(t, "those behind", fmt.Sprint(ids(must.Get(s.Behind(ctx, c, 9)))), fmt.Sprint([]string{jobs[i+lines].ID, jobs[i+2*lines].ID}))
		}
		var all []string
		for page := must.Get(s.Ready(ctx, Contender{}, 50)); len(page) > 0; page = must.Get(s.Ready(ctx, page[len(page)-1], 50)) {
			all = append(all, ids(page)...)
		}
		slices.Sort(all)
		must.Equal(t, "all, page by page", fmt.Sprint(len(all), len(slices.Compact(all))), fmt.Sprint(len(jobs), len(jobs)))
	})
}

func TestAWantChangesOnlyFromWhatWasRead(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		jobs := enqueue(t, s, []Job{{Name: "a"}, {Name: "b", Needs: []string{"a"}}, {Name: "c"}})
		must.Do(t, s.ChangeWants(t.Context(), []WantChange{{jobs[0].ID, "", WantMatch}, {jobs[1].ID, "", WantMatch}}))
		must.Do(t, s.SetWant(t.Context(), jobs[2].ID, WantSlot))
		for i, want := range []Want{WantMatch, WantNeeds, WantSlot} {
			must.Equal(t, jobs[i].Name, must.Get(s.Job(t.Context(), jobs[i].ID)).WaitsFor, want)
		}
	})
}

func TestABatchPassesOverWhatAnotherNodeHasOrIsTaking(t *testing.T) {
	place, ctx := placeAt(t, postgres.New(t)), t.Context()
	a, b := daemonAt(t, place), daemonAt(t, place)
	jobs := enqueue(t, a, []Job{{Name: "taken"}, {Name: "locked"}, {Name: "free"}})
	must.Get(a.Claim(ctx, jobs[0].ID))
	tx := must.Get(a.db.BeginTx(ctx, nil))
	defer func() { _ = tx.Rollback() }()
	must.Get(tx.ExecContext(ctx, `UPDATE jobs SET state = 'running' WHERE id = ?`, jobs[1].ID))
	must.Equal(t, "claimed", len(must.Get(b.ClaimAll(ctx, map[string]string{jobs[0].ID: "x", jobs[1].ID: "y", jobs[2].ID: "z"}))), 1)
	must.Equal(t, "placements", fmt.Sprint(must.Get(a.Placements(ctx))), fmt.Sprint([]Placed{{jobs[0].ID, "", a.Node()}, {jobs[2].ID, "z", b.Node()}}))
}

// BenchmarkContenders shows what a reading of the queue costs, by its lines and its depth.
func BenchmarkContenders(b *testing.B) {
	for _, size := range []struct{ lines, depth int }{{1000, 1000}, {1000, 100_000}, {1, 100_000}} {
		for name, url := range map[string]func(testing.TB) string{"sqlite": func(testing.TB) string { return "" }, "postgres": postgres.New} {
			b.Run(fmt.Sprintf("%s/lines=%d/jobs=%d", name, size.lines, size.depth), func(b *testing.B) {
				s := must.Get(Create(b.Context(), config.Place{Dir: b.TempDir(), Database: config.Database{URL: url(b)}}))
				defer s.Close()
				must.Get(s.db.ExecContext(b.Context(), fmt.Sprintf(`WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < %d)
					INSERT INTO jobs (id, origin, installation_id, repository_id, author_id, head_sha, name, trust, policy_hash, cpus, memory, disk,
						state, waits_for, created_at, needs_json, trigger_json, plan_json)
					SELECT 'j' || n, '', 1, n %% %d / 10, n %% %[2]d, 'c' || n, '', '', '', 2, 2, 2, 'queued', '', 0, '[]', '{"repository": "a/b"}', '{}' FROM up`, size.depth, size.lines)))
				for b.Loop() {
					must.Equal(b, "lines", len(must.Get(s.Contenders(b.Context()))), size.lines)
				}
			})
		}
	}
}
