package jobs

import (
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestADrainFinishesWhatRunsAndStartsNothing(t *testing.T) {
	r := newRig(t, "")
	running := r.open(1, "wait")
	r.await(running, "in_progress")
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		r.Drain(t.Context())
	}()
	<-r.admitting.Done()
	later := r.open(2, "make")
	r.await(later, "queued")
	_, err := r.claimFor(t.Context(), store.Worker{Name: "remote"}, room{})
	must.Fail(t, err, "no such job")
	select {
	case <-drained:
		t.Fatal("the drain did not wait for the job")
	case <-time.After(2 * drainPoll):
	}
	close(r.machines.release)
	<-drained
	check := r.check(running.HeadSHA, "test")
	must.Contain(t, check.Conclusion+check.Output.Summary, "success", "sealed as")
	must.Equal(t, "jobs that ran", len(r.machines.specs()), 1)
}

func TestAReloadedPolicyHoldsForTheNextDelivery(t *testing.T) {
	r := newStoppedRig(t, "")
	r.config.AllowReloads()
	r.start()
	r.await(r.open(1, "make"), "completed")
	next := must.Get(config.Load(configure(t, r.hub, "approval: forks")))
	must.Get(r.config.Prepare(next, config.Both)).Apply()
	gated := r.open(2, "make", "again")
	r.settle()
	must.Equal(t, "the gate", r.check(gated.HeadSHA, gateName).Conclusion, "action_required")

	next.Repositories = config.Repositories{"other/*"}
	must.Get(r.config.Prepare(next, config.Both)).Apply()
	unserved := r.open(3, "make", "thrice")
	r.settle()
	must.Equal(t, "Checks in a repository that is no longer served", len(r.hub.Checks(unserved.HeadSHA)), 0)
}
