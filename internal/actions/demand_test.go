package actions

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestRunnersAreBusyPlusQueuedPlusMinIdleUpToMax(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.start()
		job := w.queue(app, "CI", "Linux")
		must.Equal(t, "with a job queued", w.counts(0), "healthy 0 2 0 1")
		// Until GitHub answers, the job seems to be both queued and on a runner.
		w.loseDeliveries()
		w.failing(errServer, "RunJobs")
		w.give(job, w.alive()[0])
		must.Equal(t, "once it is taken", w.counts(0), "healthy 0 1 1 0")
		w.failing(nil)
		for range 5 {
			w.queue(app, "ci")
		}
		pass(time.Minute)
		must.Equal(t, "with more than fit", w.counts(0), "healthy 0 3 1 5")
	}, testPool("ci", 1, 4))
}

func TestJobsThatThePoolWillNotGetStartNoRunner(t *testing.T) {
	open := github.Repository{Installation: 1, ID: 3, FullName: "acme/open"}
	unserved := github.Repository{Installation: 1, ID: 4, FullName: "acme/x"}
	elsewhere := github.Repository{Installation: 2, ID: 5, FullName: "acme2/app"}
	inWorld(t, func(t *testing.T, w world) {
		w.config.Repositories = config.Repositories{"acme/app", "acme/lib", "acme/open", "acme2/*"}
		w.gh.repositories = append(w.gh.repositories, open, unserved)
		w.gh.public[open.ID] = true
		w.gh.groups[""] = github.Group{ID: 1, Selected: true, Repositories: []github.Listed{{ID: app.ID}, {ID: open.ID}, {ID: unserved.ID}, {ID: elsewhere.ID}}}
		w.start()
		for _, r := range []github.Repository{lib, open, unserved, elsewhere} {
			w.queue(r, "ci")
		}
		w.queue(app, "ci", "gpu")
		w.queue(app)
		pass(10 * time.Minute)
		must.Equal(t, "boots", w.booted(), 0)
		must.Equal(t, "warnings", strings.Count(w.logged(), "runner group allows none"), 1)
		w.gh.with(func() { w.gh.groups[""] = github.Group{ID: 1, AllowsPublic: true} })
		pass(2 * time.Minute)
		must.Equal(t, "once the group is for all", w.counts(0), "healthy 0 2 0 2")
	}, testPool("ci", 0, 9))
}

func TestDeliveriesInAnyOrderComeToWhatGitHubHas(t *testing.T) {
	for order, want := range map[string]struct {
		atOnce, polled int
		truth          github.JobStatus
	}{
		"queued queued":         {1, 1, github.JobQueued},
		"completed queued":      {0, 0, github.JobCompleted},
		"in_progress queued":    {0, 0, github.JobInProgress},
		"queued waiting queued": {1, 1, github.JobQueued},
		"queued queued waiting": {0, 1, github.JobQueued},
		"waiting queued":        {1, 0, github.JobWaiting},
		"queued in_progress":    {0, 1, github.JobQueued},
		"queued":                {1, 0, github.JobCompleted},
		"":                      {0, 1, github.JobQueued},
	} {
		inWorld(t, func(t *testing.T, w world) {
			w.loseDeliveries()
			w.start()
			job := w.job(w.queue(app, "ci"))
			w.move(job.ID, want.truth)
			for status := range strings.FieldsSeq(order) {
				job.Status = github.JobStatus(status)
				w.pools.Notice(job)
			}
			pass(moment)
			must.Equal(t, order+": at once", w.status(0).Queued, want.atOnce)
			pass(time.Minute)
			must.Equal(t, order+": after a poll", w.status(0).Queued, want.polled)
		}, testPool("ci", 0, 9))
	}
}

func TestAStalePollUndoesNothingAndHoldsUpNoRunner(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		var taken, cancelled int64
		w.gh.with(func() { taken, cancelled = w.gh.add(app, 0, "ci"), w.gh.add(app, 0, "ci") })
		w.gh.after = func(ctx context.Context, method string, _ int64) error {
			if method == "OpenJobs" {
				sleep(ctx, 40*time.Second)
			}
			return nil
		}
		w.start()
		must.Equal(t, "from deliveries before Run", w.counts(0), "healthy 0 2 0 2")
		w.give(taken, w.alive()[0])
		w.move(cancelled, github.JobCompleted)
		w.queue(app, "ci")
		w.queue(app, "ci")
		must.Equal(t, "during the poll", w.counts(0), "healthy 0 2 1 2")
		pass(45 * time.Second)
		must.Equal(t, "after it", w.counts(0), "healthy 0 2 1 2")
		must.Equal(t, "boots", w.booted(), 3)
	}, testPool("ci", 0, 9))
}

func TestAFloodIsBoundedAndHidesNoOtherJob(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		for id := range int64(3 * heldEnds) {
			status := []github.JobStatus{github.JobQueued, github.JobWaiting, github.JobCompleted, github.JobCompleted}[id%4]
			w.pools.Notice(github.WorkflowJob{Repository: app, ID: 1000 + id, Labels: []string{"a"}, Status: status})
		}
		d := w.pools.demand
		must.Equal(t, "open jobs", len(d.repositories[app.ID].jobs), 2*heldJobs)
		must.Equal(t, "ended ones are bounded", len(d.ended)+len(d.endedEarlier) <= heldEnds, true)
		w.start()
		w.queue(app, "b")
		must.Equal(t, "the other pool", w.counts(1), "healthy 0 1 0 1")
		pass(namingTimeout + 2*time.Minute)
		w.stop()
		must.Equal(t, "open jobs after polls", len(d.repositories[app.ID].jobs), 1)
	}, testPool("a", 0, 2), testPool("b", 0, 2))
}

func TestAJobCountsForOnePoolAndPassesOn(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.start()
		first := w.queue(app, "linux")
		must.Equal(t, "one job", w.counts(0)+", "+w.counts(1), "healthy 0 1 0 1, healthy 0 0 0 0")
		second := w.queue(app, "linux")
		must.Equal(t, "with the first pool full", w.counts(0)+", "+w.counts(1), "healthy 0 1 0 1, healthy 0 1 0 1")
		vms := w.alive()
		w.give(first, vms[0])
		w.finish(first, vms[0])
		w.give(second, vms[1])
		must.Equal(t, "boots", w.booted(), 2)

		w.with(func() {
			w.boot = func(context.Context) (err error) {
				w.with(func() { w.boot = nil })
				return errors.New("the image is damaged")
			}
		})
		w.queue(app, "linux")
		must.Equal(t, "with it unhealthy", w.counts(0)+", "+w.counts(1), "unhealthy 0 0 0 0, healthy 0 1 1 1")
		pass(time.Minute)
		must.Equal(t, "after a probe without a job", string(w.status(0).State), "healthy")
	}, testPool("a", 0, 1), testPool("b", 0, 5))
}

func TestSpareRunnersGiveWay(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.room = 4
		w.start()
		job := w.queue(app, "b")
		pass(time.Minute)
		must.Equal(t, "to another pool's job", w.counts(0)+", "+w.counts(1), "healthy 0 3 0 0, healthy 0 1 0 1")
		must.Equal(t, "what is short", w.status(0).Lacks, "memory is short")
		w.with(func() { w.wanted, w.room = true, 1 })
		pass(time.Minute)
		must.Equal(t, "to a native job", w.counts(0)+", "+w.counts(1), "healthy 0 0 0 0, healthy 0 1 0 1")
		must.Equal(t, "boots", w.booted(), 5)
		w.give(job, w.only())
		w.with(func() { w.wanted, w.room = false, 5 })
		pass(moment)
		must.Equal(t, "afterwards", w.counts(0)+w.status(0).Lacks, "healthy 0 4 0 0")
	}, testPool("a", 4, 4), testPool("b", 0, 4))
}

func TestPollingIsThriftyAndReachesEveryRepository(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.loseDeliveries()
		asked := map[int64]int{}
		w.gh.before = func(_ context.Context, method string, id int64) error {
			if method == "OpenJobs" {
				w.gh.with(func() { asked[id]++ })
			}
			return nil
		}
		for id := int64(3); id <= 400; id++ {
			w.gh.repositories = append(w.gh.repositories, github.Repository{Installation: 1, ID: id, FullName: fmt.Sprint("acme/r", id)})
		}
		w.queue(app, "ci")
		w.queue(w.gh.repositories[399], "ci")
		w.start()
		pass(8 * time.Minute)
		must.Equal(t, "requests of nine rounds", w.gh.count("OpenJobs"), 9*roundRepositories)
		must.Equal(t, "repositories, polls of one with a job, listings", fmt.Sprint(len(asked), asked[app.ID], w.gh.count("ScopeRepositories")), "400 9 1")
		must.Equal(t, "queued", w.status(0).Queued, 2)

		w.failing(github.RateLimited{Wait: 30 * time.Minute}, "OpenJobs", "Runners", "Group")
		pass(2 * time.Minute)
		must.Equal(t, "the round is cut short", w.gh.count("OpenJobs") <= 9*roundRepositories+pollsAtOnce, true)
		must.Contain(t, w.status(0).Warning, "polling for jobs fails", "rate limit")
		requests := func() int { return w.gh.count("OpenJobs") + w.gh.count("Runners") + w.gh.count("Group") }
		before := requests()
		w.failing(nil)
		pass(27 * time.Minute)
		must.Equal(t, "requests during the hold", requests(), before)
		pass(4 * time.Minute)
		must.Equal(t, "warning after it", w.status(0).Warning, "")
	}, testPool("ci", 0, 9))
}
