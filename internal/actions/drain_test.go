package actions

import (
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// busyAndIdle starts a pool that has one runner of each kind, and fails the test if a VM goes while GitHub could give it a job.
func (w world) busyAndIdle() (job int64, working *vm) {
	w.start()
	job, working = w.queue(app, "ci"), w.alive()[0]
	w.give(job, working)
	pass(moment)
	must.Equal(w.t, "at first", w.counts(0), "healthy 0 1 1 0")
	w.with(func() {
		w.destroying = func(v *vm) {
			if _, found, _ := w.gh.Runner(w.t.Context(), w.pools.pools[0].target.Scope, v.id); found && v != working {
				w.t.Error("an idle runner is destroyed while it is registered")
			}
		}
	})
	return job, working
}

func TestADrainLetsBusyRunnersFinish(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.closing = time.Minute
		job, working := w.busyAndIdle()
		w.pools.Drain()
		w.queue(app, "ci")
		booted := w.booted()
		pass(10 * time.Minute)
		must.Equal(t, "the runner that is left", w.only(), working)
		w.finish(job, working)
		must.Equal(t, "it has returned with a record open", isClosed(w.returned), false)
		pass(2 * time.Minute)
		must.Equal(t, "it has returned", isClosed(w.returned), true)
		must.Equal(t, "boots", w.booted(), booted)
		must.Contain(t, working.summary(), "closed")
		must.Equal(t, "its state", string(w.status(0).State), "stopped")
	}, testPool("ci", 1, 4))
}

func TestAWorkerThatDrainsLosesOnlyItsIdleRunners(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		_, working := w.busyAndIdle()
		w.with(func() { w.leaving, w.room = true, 0 })
		pass(time.Minute)
		must.Equal(t, "the runner that is left", w.only(), working)
	}, testPool("ci", 1, 4))
}

func TestAControllerThatStepsDownLeavesItsSuccessorAlone(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		job, working := w.busyAndIdle()
		w.pools.StepDown()
		pass(moment)
		scope := w.pools.pools[0].target.Scope
		theirs := must.Get(w.gh.Register(t.Context(), scope, w.pools.prefix+"ci-successor", 1, []string{"ci"}))
		var writes int
		w.with(func() { writes = w.writes })
		pass(10 * time.Minute)
		must.Equal(t, "its job goes on", working.working(), true)
		w.finish(job, working)
		pass(time.Minute)
		_, found, _ := w.gh.Runner(t.Context(), scope, theirs.RunnerID)
		must.Equal(t, "it has returned, and the other's runner is registered", isClosed(w.returned) && found, true)
		must.Equal(t, "writes of the status", w.writes, writes)
		must.Do(t, w.gh.Deregister(t.Context(), scope, theirs.RunnerID))
	}, testPool("ci", 1, 4))
}

func TestAnEarlierControllersBusyRunnersCountTowardsMax(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.config.Database.URL = "postgres://db.example.test/firebreak"
		w.others = []event.Actions{{Pool: "ci", Runner: "theirs"}, {Pool: "other", Runner: "theirs too"}}
		w.start()
		w.with(func() { w.others = append(w.others, event.Actions{Pool: "ci", Runner: w.gh.runners[w.vms[0].id].Name}) })
		pass(time.Minute)
		must.Equal(t, "while it runs", w.counts(0), "healthy 0 2 1 0")
		w.with(func() { w.others = nil })
		pass(time.Minute)
		must.Equal(t, "afterwards", w.counts(0), "healthy 0 3 0 0")
	}, testPool("ci", 3, 3))
}

func TestALostWorkerDoesNotCountAgainstThePool(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.start()
		w.only().exit(runner.Lost, "silence")
		pass(moment)
		must.Equal(t, "the pool", w.counts(0), "healthy 0 1 0 0")
		must.Lack(t, w.logged(), "unhealthy")
	}, testPool("ci", 1, 1))
}

func TestAPoolStartsAgainOnceTheWorkerThatCalledItOutdatedHasLeft(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.guest = func(v *vm) {
			w.listen(v)
			v.exit(runner.Outdated, "deprecated")
		}
		w.start()
		job := w.queue(app, "ci")
		pass(time.Hour)
		must.Equal(t, "while it is there", w.counts(0), "unhealthy 0 0 0 1")
		w.with(func() { w.guest, w.departures = w.listen, 1 })
		pass(termsEvery + moment)
		w.give(job, w.only())
		must.Equal(t, "once it has left", w.counts(0), "healthy 0 0 1 0")
		must.Equal(t, "places that condemned the version", len(w.condemned), outdatedTries)
	}, testPool("ci", 0, 5))
}
