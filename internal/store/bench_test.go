package store

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
)

// BenchmarkLeases claims, renews and finishes the jobs of one repository, four to a commit, with commits that wait for the disk.
func BenchmarkLeases(b *testing.B) {
	b.Run("sqlite", func(b *testing.B) { benchmarkLeases(b, daemonAt(b, config.In(b.TempDir()))) })
	b.Run("postgres", func(b *testing.B) {
		place := placeAt(b, postgres.NewServer(b, postgres.Options{Listen: "127.0.0.1:0", Durable: true}).Database(b))
		benchmarkLeases(b, daemonAt(b, place), daemonAt(b, place))
	})
}

func benchmarkLeases(b *testing.B, nodes ...*Store) {
	ctx, jobs := b.Context(), make([]Job, b.N)
	for i := range jobs {
		jobs[i] = queued(fmt.Sprint(i % 4))
		jobs[i].HeadSHA = fmt.Sprintf("%040x", i/4)
	}
	jobs = must.Get(nodes[0].Revise(ctx, commit, QueueLimits{b.N, b.N}, func([]Job) Revision { return Revision{Add: jobs} }))
	b.ResetTimer()
	var next atomic.Int64
	var workers sync.WaitGroup
	for w := range 32 {
		workers.Go(func() {
			for s, i := nodes[w%len(nodes)], next.Add(1)-1; int(i) < b.N; i = next.Add(1) - 1 {
				l := Lease{jobs[i].ID, 1}
				if err := errors.Join(errOf(s.Claim(ctx, l.Job)), errOf(s.Renew(ctx, l)), s.Finish(ctx, l, passed)); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
}
