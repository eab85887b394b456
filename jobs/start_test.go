package jobs

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func (f *fakeMachines) Expect(s machine.Shape) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.expected = append(f.expected, s.CPUs)
}

// expectedCPUs has an entry for each VM that was expected.
func (f *fakeMachines) expectedCPUs() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return fmt.Sprint(f.expected)
}

// hold keeps back the answers to requests whose paths have this in them.
func (r *rig) hold(part string) (release func()) {
	held := make(chan struct{})
	r.hub.SetFault(func(req *http.Request) (fault fakegithub.Fault) {
		if strings.Contains(req.URL.Path, part) {
			fault.Until = held
		}
		return fault
	})
	release = sync.OnceFunc(func() { close(held) })
	r.t.Cleanup(release)
	return release
}

func (r *rig) requests(part string) int {
	return len(slices.DeleteFunc(r.hub.Requests(), func(request string) bool { return !strings.Contains(request, part) }))
}

const threeSizes = `jobs:
  a: {cpus: 1, steps: [{run: x}]}
  later: {cpus: 2, needs: [a], steps: [{run: x}]}
  b: {cpus: 3, steps: [{run: x}]}
  c: {cpus: 4, steps: [{run: x}]}`

func TestVMsAreExpectedDuringTheFetchAsFarAsThereIsRoom(t *testing.T) {
	r := newStoppedRig(t, "jobs: {max_running: 2}")
	r.setDefault(threeSizes)
	r.start()
	r.send("push", r.repo.PushPayload("refs/heads/main", "", maintainer))
	r.settle()
	must.Equal(t, "expected of an unknown repository", r.machines.expectedCPUs(), "[]")

	release := r.hold(".git/")
	must.Do(t, r.hub.Send("pull_request", r.repo.Payload(r.push(1, strings.ReplaceAll(threeSizes, "cpus: 1", "cpus: 8")))))
	must.Eventually(t, "VMs of the default branch's sizes", func() bool { return r.machines.expectedCPUs() == "[1 3]" })
	release()
	r.settle()
	must.Equal(t, "in all", r.machines.expectedCPUs(), "[1 3]")
}

func TestNoVMIsExpectedForWhatWillNotRunNow(t *testing.T) {
	r := newStoppedRig(t, "approval: forks")
	stop := must.Get(r.Start(t.Context()))
	defer stop()
	expects := func(what string, want int, name string, payload []byte) {
		t.Helper()
		r.send(name, payload)
		must.Equal(t, "expectations from "+what, len(r.expectations), want)
		for len(r.expectations) > 0 {
			<-r.expectations
		}
	}
	push := func() []byte { return r.repo.PushPayload("refs/heads/main", "", maintainer) }
	r.send("push", push())
	expects("a fork that waits for approval", 0, "pull_request", r.repo.Payload(r.push(1, job("x"))))
	expects("a commit that has its jobs", 0, "push", push())
	r.setDefault(job("new"))
	expects("a new commit", 1, "push", push())

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := r.claim(ended, room{busy: true})
	must.Fail(t, err, "no such job that fits")
	r.setDefault(job("newer"))
	expects("a commit behind a job that waits for room", 0, "push", push())
}

func TestAPullRequestIsFetchedWhileGitHubIsAskedAboutIt(t *testing.T) {
	r := newRig(t, "")
	r.expect(r.open(1, "x").HeadSHA, "test=success")
	pr, before, release := r.push(2, job("y")), r.requests(".git/"), r.hold("/pulls/")
	must.Do(t, r.hub.Send("pull_request", r.repo.Payload(pr)))
	must.Eventually(t, "the commit", func() bool { return r.mirrors.Of(r.repo.ID).Has(t.Context(), pr.HeadSHA) })
	must.Equal(t, "jobs before the answer", len(r.jobs()), 1)
	release()
	r.expect(pr.HeadSHA, "test=success")
	must.Equal(t, "requests to git, for the refs and for the commit", r.requests(".git/")-before, 2)
}

func TestAWorkerIsWokenByAJobAndByRoom(t *testing.T) {
	r := newStoppedRig(t, "jobs: {max_running: 1}")
	r.claimWait = time.Hour
	r.start()
	r.await(r.open(1, "wait"), "in_progress")
	second := r.open(2, "x")
	r.awaitText(second.HeadSHA, "jobs.max_running")
	r.machines.release <- struct{}{}
	r.expect(second.HeadSHA, "test=success")
}

func TestTheOutboxWaitsForTheFirstCommand(t *testing.T) {
	r := newStoppedRig(t, "")
	r.rush.limit, r.progressEvery = time.Hour, 0
	defer must.Get(r.Start(t.Context()))()
	pr := r.open(1, "x")
	lease := must.Get(r.claim(t.Context(), room{})).lease
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := r.claim(ended, room{})
	must.Fail(t, err, store.ErrNoJob.Error())

	letter := func() store.Letter {
		return must.Get(r.store.NextLetter(t.Context(), r.repo.Installation, store.Progress))
	}
	before := letter()
	must.Do(t, r.events(t.Context(), lease, event.Event{StepStarted: &event.StepStarted{Name: jobfile.Name}}))
	time.Sleep(2 * outboxPoll) // a chance to go wrong
	must.Equal(t, "the letter, which no write has touched", letter(), before)
	must.Equal(t, "requests about Checks", r.requests("check-runs"), 0)
	must.Do(t, r.events(t.Context(), lease, event.Event{Output: &event.Output{Data: []byte("x")}}))
	r.await(pr, "in_progress")
}

func TestASilentFirstStepIsShownToo(t *testing.T) {
	r := newStoppedRig(t, "")
	r.rush.limit, r.progressEvery = 0, 0
	defer must.Get(r.Start(t.Context()))()
	pr := r.open(1, "silent")
	lease := must.Get(r.claim(t.Context(), room{})).lease
	r.await(pr, "in_progress")
	must.Eventually(t, "an empty outbox", func() bool {
		_, _, letters, err := r.store.Pending(t.Context())
		return err == nil && letters == 0
	})
	before := r.requests("check-runs")
	must.Do(t, r.events(t.Context(), lease, event.Event{StepStarted: &event.StepStarted{}}))
	must.Get(r.renew(t.Context(), lease))
	must.Eventually(t, "an update", func() bool { return r.requests("check-runs") > before })
}

func TestJobsThatKeepStartingStarveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rush{limit: rushTime}
		waited := func() time.Duration {
			start := time.Now()
			r.giveWay(t.Context())
			return time.Since(start)
		}
		must.Equal(t, "with none", waited(), 0)
		r.begin(unclaimed)
		time.AfterFunc(rushTime/2, func() { r.begin(store.Lease{Job: "next"}) })
		must.Equal(t, "with one after another", waited(), rushTime)
		time.Sleep(rushTime)
		must.Equal(t, "with those that never reported", waited(), 0)
	})
}

// fullControl has a job that waits for room.
type fullControl struct{ control }

func (fullControl) claim(ctx context.Context, _ room) (assignment, error) {
	sleep(ctx, claimWait)
	return assignment{}, errNoRoom
}

func TestRoomThatIsFreedEndsTheWaitOfAClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, start := &worker{control: fullControl{}, machines: newFakeMachines(), slots: 1}, time.Now()
		w.take(1, 0, 0, 0)
		time.AfterFunc(claimWait/4, func() { w.take(-1, 0, 0, 0) })
		_, err := w.claim(t.Context())
		must.Fail(t, err, "that fits")
		must.Equal(t, "the wait", time.Since(start), claimWait/4)
	})
}
