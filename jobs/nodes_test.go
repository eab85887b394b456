package jobs

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// newNodes returns two control nodes of one fleet, neither of them started. Deliveries go to the first.
func newNodes(t *testing.T) (a, b *rig) {
	shared := fmt.Sprintf("database: %q\nstorage: {dir: %q}\naudit: {key_secret_file: %q}\n",
		postgres.New(t), t.TempDir(), records.KeySecretFile(t))
	a = newStoppedRig(t, shared)
	b = &rig{site: openSite(configure(t, a.hub, shared), t.Output()), t: t, hub: a.hub, repo: a.repo, base: a.base}
	t.Cleanup(func() {
		b.stop()
		must.Do(t, b.store.Close())
	})
	a.orphanAfter, b.orphanAfter = 0, 0
	return a, b
}

// startControl starts a node without a worker.
func (r *rig) startControl() { r.stop = sync.OnceFunc(must.Get(r.Start(context.Background()))) }

// awaitLeaders goes by the first thing that each does, which is to ask for missed deliveries.
func (r *rig) awaitLeaders(count int) {
	must.Eventually(r.t, "a node to lead", func() bool { return strings.Count(fmt.Sprint(r.hub.Requests()), "hook/deliveries") >= count })
}

func (r *rig) mustClaim() (a assignment) {
	must.Eventually(r.t, "a job", func() bool {
		var err error
		a, err = r.claim(r.t.Context(), room{})
		return err == nil
	})
	return a
}

// runOut has a lease end as if nobody had renewed it, and another node take it back.
func runOut(owner, other *rig, l store.Lease) {
	held := must.Get(owner.attempt(l))
	held.renewed.set(time.Now().Add(-store.LeaseTime))
	held.heard.set(time.Now().Add(-store.LeaseTime))
	must.Do(other.t, other.store.Finish(other.t.Context(), l, event.Fault(event.CauseInterrupted, "taken back")))
}

// expectVerdict is for the first attempt.
func (r *rig) expectVerdict(job string, want record.Status) {
	r.t.Helper()
	must.Eventually(r.t, "a seal", func() bool {
		attempts := must.Get(r.store.Attempts(r.t.Context(), job))
		return attempts[0].Seal != ""
	})
	verdict := must.Get(r.sealer.ledger.Verify(r.t.Context(), job, 1))
	must.Equal(r.t, fmt.Sprintf("the verdict %+v", verdict), verdict.Status, want)
}

func TestTwoNodesRunEachJobOnceAndWriteOneCheck(t *testing.T) {
	a, b := newNodes(t)
	var turn atomic.Int32
	balancer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { []*rig{a, b}[turn.Add(1)%2].hook.ServeHTTP(w, r) }))
	defer balancer.Close()
	a.hub.SetHook(balancer.URL)
	a.start()
	b.start()
	var prs []pullRequest
	for number := range 8 {
		pr := a.push(number+1, job("nap", fmt.Sprint("echo ", number)))
		pr.Action = "opened"
		prs = append(prs, a.repo.Update(pr))
		for range 2 { // each node gets it
			must.Do(t, a.hub.Send("pull_request", a.repo.Payload(prs[number])))
		}
	}
	a.settle()
	for _, pr := range prs {
		check := a.await(pr, "completed")
		must.Contain(t, check.Conclusion+check.Output.Summary, "success", "sealed as")
		b.expectVerdict(check.ExternalID, record.Valid)
	}
	must.Equal(t, "runs", len(a.machines.specs())+len(b.machines.specs()), len(prs))
}

func TestANodeFetchesWhatAnotherHasPlanned(t *testing.T) {
	for name, checkout := range map[string]string{"one commit": "{}", "a history": "{depth: 2}", "a merge": "{merge: true}"} {
		t.Run(name, func(t *testing.T) {
			a, b := newNodes(t)
			a.startControl()
			pr := a.announce(a.push(1, "jobs: {test: {checkout: "+checkout+", steps: [{run: make}]}}"), "opened")
			planned := a.lastJob()
			var want, got strings.Builder
			must.Do(t, a.pack(t.Context(), planned, &want))
			if name == "a history" { // without which the pack would lack the parent, and nothing say so
				must.Do(t, b.refill(t.Context(), planned.Trigger, nil))
			}
			must.Do(t, b.pack(t.Context(), planned, &got))
			must.Equal(t, "the number of objects", got.String()[8:12], want.String()[8:12])

			must.Do(t, os.RemoveAll(b.mirrors.Dir))
			planned.HeadSHA = strings.Repeat("1", len(pr.HeadSHA))
			must.Fail(t, b.pack(t.Context(), planned, io.Discard), "fetch the commit again")
		})
	}
}

func TestALeaseThatAnotherNodeTookBackCannotReport(t *testing.T) {
	a, b := newNodes(t)
	a.startControl()
	a.open(1, "make")
	lease := a.mustClaim().lease
	must.Do(t, a.events(t.Context(), lease, event.Event{Output: &event.Output{Data: []byte("before\n")}}))
	runOut(a, b, lease)
	must.Fail(t, a.finish(t.Context(), lease, event.Outcome{Conclusion: event.Success}), "no longer held")
	must.Fail(t, a.release(t.Context(), lease, event.Teardown{Confirmed: true}), "no longer held")
	a.expectVerdict(lease.Job, record.Incomplete)
	must.Lack(t, string(must.Get(os.ReadFile(must.Get(a.archive.Dir(t.Context(), lease.Job, 1, record.EventsFile)).Events()))), "success")
}

func TestAWorkerThatGoesSilentAfterItsOutcomeLeavesAnIncompleteRecord(t *testing.T) {
	r := newStoppedRig(t, "")
	r.startControl()
	r.open(1, "make")
	lease := r.mustClaim().lease
	must.Do(t, r.finish(t.Context(), lease, event.Outcome{Conclusion: event.Success}))
	must.Do(t, r.expireLeases(t.Context(), false))
	must.Get(r.attempt(lease)).heard.set(time.Now().Add(-store.LeaseTime))
	must.Do(t, r.expireLeases(t.Context(), false))
	r.expectVerdict(lease.Job, record.Incomplete)
}

func TestTheRecordOfADeadNodeIsSealedByAnother(t *testing.T) {
	a, b := newNodes(t)
	b.startControl()
	b.awaitLeaders(1)
	a.startControl()
	pr := a.open(1, "make")
	lease := a.mustClaim().lease
	must.Do(t, a.events(t.Context(), lease, event.Event{Output: &event.Output{Data: []byte("its last words\n")}}))
	a.flush(t.Context(), lease)
	must.Do(t, b.store.Finish(t.Context(), lease, event.Fault(event.CauseInterrupted, "taken back")))
	time.Sleep(2 * sealPoll)
	must.Equal(t, "the seal while its node lives", must.Get(b.store.Attempts(t.Context(), lease.Job))[0].Seal, "")

	a.stop()
	must.Do(t, a.store.Close())
	b.expectVerdict(lease.Job, record.Incomplete)
	must.Contain(t, must.Get(b.archive.Dir(t.Context(), lease.Job, 1, record.LogFile)).Tail(100), "its last words")
	must.Equal(t, "the attempt that follows", b.mustClaim().lease, store.Lease{Job: lease.Job, Attempt: 2})
	b.await(pr, "in_progress")
}

func TestOfTwoSendersThatOverlapOnlyOneCreatesTheCheck(t *testing.T) {
	r := newStoppedRig(t, "")
	r.hub.SetFault(func(request *http.Request) (f fakegithub.Fault) {
		if strings.Contains(request.URL.Path, "check-runs") {
			f.Status = http.StatusBadGateway
		}
		return f
	})
	r.startControl()
	pr := r.open(1, "make")
	r.stop()
	r.hub.SetFault(nil)
	stale := r.lastJob()
	stale.Check = store.Check{}
	must.Do(t, r.store.SetCheck(t.Context(), stale.ID, stale.Check))
	var errs []error
	for range 2 {
		s, job := &sender{Service: r.Service, budget: rate.NewLimiter(rate.Inf, burst)}, stale
		job.Check.Name = job.Name
		errs = append(errs, s.write(t.Context(), &job, r.checkOf(job, r.archive.Own(job.ID, 0), "", 0)))
	}
	must.Do(t, errs[0])
	must.Fail(t, errs[1], "no longer held")
	must.Equal(t, "Checks", len(r.hub.Checks(pr.HeadSHA)), 1)
}

func TestANodeThatRestartsSealsWhatItHasWhole(t *testing.T) {
	a, b := newNodes(t)
	a.startControl()
	a.open(1, "make")
	lease := a.mustClaim().lease
	must.Do(t, a.finish(t.Context(), lease, event.Outcome{Conclusion: event.Success}))
	a.stop() // and so nothing seals it
	must.Do(t, a.release(t.Context(), lease, event.Teardown{Confirmed: true}))
	must.Do(t, a.store.Close())

	b.orphanAfter = time.Hour
	b.config.StateDir = a.config.StateDir
	b.startControl()
	b.expectVerdict(lease.Job, record.Valid)
}

func TestALeaderThatCannotReadRecordsStandsAside(t *testing.T) {
	a, b := newNodes(t)
	a.fitEvery, a.config.Limits.FreeDisk = time.Second, 1024*units.TiB
	a.startControl()
	a.awaitLeaders(1)
	b.startControl()
	a.awaitLeaders(2)
}

func TestAnEventThatIsDroppedWhileTheDatabaseIsAwayIsMissed(t *testing.T) {
	r := newStoppedRig(t, "")
	r.startControl()
	r.open(1, "make")
	lease := r.mustClaim().lease
	must.Get(r.attempt(lease)).renewed.set(time.Now().Add(-store.LeaseTime))
	away, cancel := context.WithCancel(t.Context())
	cancel()
	must.Fail(t, r.events(away, lease, event.Event{Output: &event.Output{Data: []byte("lost")}}), "canceled")
	// A caller whose time has run out must still get its outcome stored.
	must.Get(r.renew(t.Context(), lease))
	must.Do(t, r.events(t.Context(), lease, event.Event{Output: &event.Output{Data: []byte("kept")}}))
	must.Do(t, r.finish(away, lease, event.Outcome{Conclusion: event.Failure}))
	must.Do(t, r.release(t.Context(), lease, event.Teardown{Confirmed: true}))
	r.expectVerdict(lease.Job, record.Incomplete)
}
