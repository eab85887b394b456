package jobs

import (
	"bytes"
	"fmt"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	benchClients      = 50
	benchRepositories = 100
	benchDepth        = 100_000
)

// BenchmarkDeliveries sends signed "pull_request" events over HTTP while the daemon plans them with real git. The clients
// and the stand-in GitHub share its CPUs. The deep queue has 100,000 each of unplanned deliveries, queued jobs and unsent Checks.
func BenchmarkDeliveries(b *testing.B) {
	var empty float64
	b.Run("empty", func(b *testing.B) { empty = benchDeliveries(b, 0) })
	b.Run("deep", func(b *testing.B) { b.ReportMetric(benchDeliveries(b, benchDepth)/empty, "x-empty") })
}

// fromClients has the clients share n calls.
func fromClients(n int, call func(i int)) {
	var next atomic.Int64
	var clients sync.WaitGroup
	for range benchClients {
		clients.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				call(i)
			}
		})
	}
	clients.Wait()
}

func benchDeliveries(b *testing.B, depth int) (perSecond float64) {
	if b.N == 1 {
		return 0 // Go's trial run is not worth filling a queue for
	}
	hub := must.Get(fakegithub.Start(b.TempDir()))
	defer hub.Close()
	s := openSite(configure(b, hub, "  requests_per_hour: 3600"), must.Get(os.Create(b.TempDir()+"/log")))
	defer s.store.Close()

	var templates [][]byte
	for i := range benchRepositories {
		repo, content := must.Get(hub.AddRepository(fmt.Sprint("acme/app", i))), files{jobfile.Name: job("wait")}
		pr := must.Get(repo.Push(1, must.Get(repo.Commit("refs/heads/main", "", content)), content))
		pr.Title = "TITLE"
		templates = append(templates, repo.Payload(pr))
		queue(b, s, repo, pr.BaseSHA, depth/benchRepositories)
	}
	payload := func(i int) []byte {
		return bytes.Replace(templates[i%benchRepositories], []byte("TITLE"), fmt.Append(nil, "Change ", i), 1)
	}
	fromClients(depth, func(i int) {
		must.Get(s.store.AddDelivery(b.Context(), store.Delivery{GUID: "old", Event: "pull_request", Payload: payload(b.N + i)}, store.Plan))
	})
	hook := httptest.NewServer(s.hook)
	defer hook.Close()
	s.start()
	defer s.stop()

	waits := make([]time.Duration, b.N)
	b.ResetTimer()
	fromClients(b.N, func(i int) {
		body, start := payload(i), time.Now()
		if err := fakegithub.Deliver(b.Context(), hook.URL, "pull_request", body); err != nil {
			b.Error(err)
		}
		waits[i] = time.Since(start)
	})
	b.StopTimer()

	tasks, jobs, _, err := s.store.Pending(b.Context())
	must.Do(b, err)
	must.Equal(b, "the last delivery is stored", len(must.Get(s.store.Delivery(b.Context(), int64(depth+b.N))).Payload) > 20_000, true)
	must.Equal(b, "planning has made jobs", jobs > depth, true)
	slices.Sort(waits)
	perSecond = float64(b.N) / b.Elapsed().Seconds()
	b.ReportMetric(perSecond, "deliveries/s")
	b.ReportMetric(waits[b.N/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(waits[b.N*99/100].Seconds()*1000, "p99-ms")
	b.ReportMetric(float64(depth+b.N-tasks)/b.Elapsed().Seconds(), "planned/s")
	b.ReportMetric(float64(len(templates[0])), "B/delivery")
	return perSecond
}

func queue(b *testing.B, s *site, repo *fakegithub.Repository, sha string, count int) {
	jobs := make([]store.Job, count)
	trigger := store.Trigger{Commit: store.Commit{RepositoryID: repo.ID, HeadSHA: sha}, Installation: repo.Installation, Repository: repo.FullName, Trust: store.Trusted}
	planned := decideOn(job("wait"), job("wait"))[0]
	for i := range jobs {
		jobs[i] = planned
		jobs[i].Trigger, jobs[i].Name = trigger, fmt.Sprint("job ", i)
	}
	must.Get(s.store.Revise(b.Context(), trigger.Commit, store.QueueLimits{Repository: count, Author: count}, func([]store.Job) store.Revision { return store.Revision{Add: jobs} }))
}
