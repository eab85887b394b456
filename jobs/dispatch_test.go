package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func workerOf(name string, cpus int, labels ...string) store.Worker {
	return store.Worker{Name: name, Arch: "amd64", Labels: labels, CPUs: cpus, Memory: 64 * units.GiB}
}

func freeCPUs(cpus int) room {
	return room{busy: true, slots: 9, cpus: cpus, memory: units.TiB, disk: units.TiB}
}

// enqueue adds a job to one author's lane, without a delivery.
func (r *rig) enqueue(name string, cpus int, labels ...string) store.Job {
	j := store.Job{Name: name, Trigger: store.Trigger{Commit: store.Commit{RepositoryID: 1, HeadSHA: name}}}
	j.Plan.Rights, j.Plan.Variables = sized(cpus), map[string]string{"FIREBREAK_JOB": name}
	j.Plan.Rights.Labels = labels
	return must.Get(r.store.Revise(r.t.Context(), j.Commit, store.QueueLimits{Repository: 999, Author: 999}, func([]store.Job) store.Revision {
		return store.Revision{Add: []store.Job{j}}
	}))[0]
}

// offer returns the name of the job that a claim gets at once, or "".
func (r *rig) offer(who store.Worker, free room) string {
	ended, cancel := context.WithCancel(r.t.Context())
	cancel()
	a, err := r.claimFor(ended, who, free)
	if !errors.Is(err, store.ErrNoJob) {
		must.Do(r.t, err)
	}
	return a.spec.Variables["FIREBREAK_JOB"]
}

func (r *rig) waiting(j store.Job) string {
	return must.Get(r.store.Job(r.t.Context(), j.ID)).Waiting()
}

func (r *rig) explainer() *explainer {
	e := &explainer{Service: r.Service, unlock: func() {}}
	r.t.Cleanup(func() { e.unlock() })
	return e
}

const notItsTurn = "its turn has not come"

func TestAJobThatNoWorkerMatchesHoldsUpNobodyAndSaysWhy(t *testing.T) {
	r := newStoppedRig(t, "")
	e := r.explainer()
	gpu, second, plain := r.enqueue("gpu", 1, "gpu", "large"), r.enqueue("second", 1, "gpu", "large"), r.enqueue("plain", 1)
	must.Do(t, e.pass(t.Context()))
	must.Equal(t, "with no worker", r.waiting(plain), "no worker is connected")

	must.Equal(t, "a worker with one of the labels gets", r.offer(workerOf("a", 8, "gpu"), room{}), "plain")
	must.Equal(t, "and then", r.offer(workerOf("a", 8, "gpu"), room{}), "")
	must.Do(t, e.pass(t.Context()))
	for _, j := range []store.Job{gpu, second} {
		must.Equal(t, j.Name, r.waiting(j), "it needs a worker with the labels gpu, large, and none is connected")
	}

	must.Equal(t, "one with both gets", r.offer(workerOf("b", 8, "gpu", "large", "other"), room{}), "gpu")
	must.Do(t, e.pass(t.Context()))
	must.Contain(t, r.waiting(second), notItsTurn)
	must.Equal(t, "where it runs", fmt.Sprint(must.Get(r.store.Placements(t.Context()))[0]), fmt.Sprint(store.Placed{Job: gpu.ID, Worker: "b", Node: r.store.Node()}))
}

func TestOfWorkersThatWaitTogetherOnlyOneWithTheLabelsGetsTheJob(t *testing.T) {
	r := newStoppedRig(t, "")
	job := r.enqueue("gpu", 1, "gpu")
	m := matching{turns: &turns{}, now: time.Now(), behind: func(store.Contender) ([]store.Contender, error) { return nil, nil }}
	m.see(must.Get(r.store.Contenders(t.Context())))
	plain, labelled := &bid{member: member{Worker: workerOf("a", 8)}}, &bid{member: member{Worker: workerOf("b", 8, "gpu")}}
	m.workers = roster{plain.member, labelled.member}
	must.Do(t, m.run([]*bid{plain, labelled}))
	must.Equal(t, "what each has got", plain.job.ID+","+labelled.job.ID, ","+job.ID)
}

func TestTheCheckSaysWhichWorkerIsMissing(t *testing.T) {
	r := newRig(t, "worker: {labels: [Fast]}")
	other := map[jobfile.Arch]string{jobfile.AMD64: "arm64", jobfile.ARM64: "amd64"}[jobfile.HostArch]
	file := "jobs: {test: {arch: " + other + ", steps: [{run: x}]}, here: {labels: fast, steps: [{run: x}]}}"
	r.setDefault(file)
	pr := r.announce(r.push(1, file+"\n"), "opened")
	r.awaitText(pr.HeadSHA, "it needs an "+other+" worker, and none is connected")
	must.Eventually(t, "the job that has a worker", func() bool { return r.check(pr.HeadSHA, "here").Conclusion == "success" })
}

func TestAJobWaitsForAKnownWorkerThatIsLargeEnough(t *testing.T) {
	r := newStoppedRig(t, "")
	must.Get(r.store.AddWorker(t.Context(), store.Identity{Name: "large"}))
	must.Do(t, r.store.SetWorkerStatus(t.Context(), "large", store.WorkerStatus{Arch: "amd64", CPUs: 16}))
	must.Do(t, r.learnWorkers(t.Context()))
	r.enqueue("big", 8)
	r.enqueue("little", 1)
	must.Equal(t, "an idle small worker gets", r.offer(workerOf("small", 2), room{}), "little")
	must.Equal(t, "and then", r.offer(workerOf("small", 2), room{}), "")
	later := time.Now().Add(time.Hour)
	workers := roster{{Worker: workerOf("large", 16)}, {Worker: workerOf("small", 2), seen: later}}
	must.Equal(t, "while the large one is away", workers.stranded(workers.rate(demandOf(store.Contender{CPUs: 8})), later), store.WantLarger)

	must.Do(t, r.store.RevokeWorker(t.Context(), "large"))
	must.Do(t, r.learnWorkers(t.Context()))
	must.Equal(t, "once none could do better", r.offer(workerOf("small", 2), room{}), "big")
}

func TestALargeJobKeepsOneWorkerFreeAndNoMore(t *testing.T) {
	a, b := newNodes(t)
	var workers []store.Worker
	for i := range 5 {
		workers = append(workers, workerOf(fmt.Sprint("w", i), 8))
		for _, node := range []*rig{a, b} {
			node.offer(workers[i], freeCPUs(0))
			node.dispatcher.patience, node.claimWait = 0, 0
		}
	}
	large := a.enqueue("large", 8)
	for i := range 20 {
		a.enqueue(fmt.Sprint("small", i), 1)
	}
	var idle []string
	for _, node := range []*rig{a, b, a, b} {
		for _, w := range workers {
			if node.offer(w, freeCPUs(2)) == "" {
				idle = append(idle, w.Name)
			}
		}
	}
	must.Equal(t, "claims that got nothing, and the workers that made them", fmt.Sprint(len(idle), len(slices.Compact(idle))), "4 1")
	must.Contain(t, a.waiting(large), "fewer than its 8 CPUs")

	letter := func() store.Letter { return must.Get(a.store.NextLetter(t.Context(), 0, store.Progress)) }
	before := letter()
	must.Equal(t, "the first letter is for", before.Job, large.ID)
	for _, w := range workers {
		b.offer(w, room{busy: true})
	}
	must.Equal(t, "its letter, after workers that lack something else", letter(), before)
	must.Equal(t, "the kept worker gets", b.offer(workerOf(idle[0], 8), freeCPUs(8)), "large")
}

// Its repository's other jobs start while it waits, so by the count of running jobs its turn would not come again.
func TestAJobThatWasOvertakenStaysNext(t *testing.T) {
	r := newStoppedRig(t, "")
	workers := []store.Worker{workerOf("a", 8), workerOf("b", 8)}
	for _, w := range workers {
		r.offer(w, freeCPUs(0))
	}
	r.enqueue("large", 8)
	r.enqueue("small", 1)
	kept := slices.DeleteFunc(workers, func(w store.Worker) bool { return r.offer(w, freeCPUs(1)) == "small" })[0]
	other := store.Job{Name: "other", Trigger: store.Trigger{Commit: store.Commit{RepositoryID: 2}}}
	other.Plan.Rights, other.Plan.Variables = sized(1), map[string]string{"FIREBREAK_JOB": "other"}
	must.Get(r.store.Revise(t.Context(), other.Commit, store.QueueLimits{Repository: 1, Author: 1}, func([]store.Job) store.Revision {
		return store.Revision{Add: []store.Job{other}}
	}))
	must.Equal(t, "the kept worker, with room for another repository's job, gets", r.offer(kept, freeCPUs(1)), "")
}

func TestAWorkerThatCanNeverMakeRoomIsNotTheOneKept(t *testing.T) {
	now, l := time.Now(), &line{Contender: store.Contender{CPUs: 2, Disk: units.GiB}}
	l.demand = demandOf(l.Contender)
	for full := range 2 {
		workers := roster{{Worker: workerOf("a", 8), claimed: now, free: freeCPUs(1)}, {Worker: workerOf("b", 8), claimed: now, free: freeCPUs(1)}}
		workers[full].free = room{busy: true, slots: 1, cpus: 8}
		kept, _ := workers.keptFor(l, now)
		must.Equal(t, "kept", kept, workers[1-full].Name)
	}
}

func TestARetryPrefersAnotherWorker(t *testing.T) {
	r := newStoppedRig(t, "")
	r.claimWait = time.Hour
	r.enqueue("job", 1)
	first := must.Get(r.claimFor(t.Context(), workerOf("a", 8), room{}))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var claiming sync.WaitGroup
	for _, name := range []string{"a", "b"} {
		claiming.Go(func() {
			_, _ = r.claimFor(ctx, workerOf(name, 8), room{})
			cancel()
		})
	}
	r.awaitClaims(2)
	must.Do(t, r.store.Finish(t.Context(), first.lease, event.Fault(event.CauseVMLost, "")))
	claiming.Wait()
	must.Equal(t, "the second attempt's worker", must.Get(r.store.Placements(t.Context()))[0].Worker, "b")
}

func (r *rig) awaitClaims(count int) {
	must.Eventually(r.t, "claims to wait", func() bool {
		r.dispatcher.mu.Lock()
		defer r.dispatcher.mu.Unlock()
		return len(r.dispatcher.claims) == count && !slices.ContainsFunc(r.dispatcher.claims, func(c *waitingClaim) bool { return !c.tried || c.busy })
	})
}

func TestWaitingClaimsShareOneReadingOfTheQueue(t *testing.T) {
	const workers = 50
	r := newStoppedRig(t, "")
	r.claimWait = time.Hour
	r.refuseClaims("a test")
	for i := range workers {
		r.enqueue(fmt.Sprint(i), 1)
	}
	var claiming sync.WaitGroup
	for i := range workers {
		claiming.Go(func() { must.Get(r.claimFor(t.Context(), workerOf(fmt.Sprint(i), 8), room{})) })
	}
	r.awaitClaims(workers)
	r.refuseClaims("")
	claiming.Wait()
	starts := map[time.Time]bool{}
	for _, j := range r.jobs() {
		starts[j.Started] = true
	}
	must.Equal(t, "readings and transactions", fmt.Sprint(r.dispatcher.reads, len(starts)), "1 1")
}

func TestTwoNodesGiveEachJobToOneWorker(t *testing.T) {
	const jobs = 30
	a, b := newNodes(t)
	for i := range jobs {
		a.enqueue(fmt.Sprint(i), 1+i%3)
	}
	var claiming sync.WaitGroup
	got := make([][]string, 8)
	for i := range got {
		claiming.Go(func() {
			for len(must.Get(a.store.Ready(t.Context(), store.Contender{}, 1))) > 0 {
				got[i] = append(got[i], strings.Fields([]*rig{a, b}[i%2].offer(workerOf(fmt.Sprint(i), 8), room{}))...)
			}
		})
	}
	claiming.Wait()
	all := slices.Sorted(slices.Values(slices.Concat(got...)))
	must.Equal(t, "claims, and jobs among them", fmt.Sprint(len(all), len(slices.Compact(all))), fmt.Sprint(jobs, jobs))
}

func TestRefusedClaimsSayWhyUntilEveryReasonIsLifted(t *testing.T) {
	r := newStoppedRig(t, "")
	e, j := r.explainer(), r.enqueue("job", 1)
	r.refuseClaims("it is stopping")
	r.refuseClaimsAt(diskBar, "its disk is full")
	r.refuseClaims("")
	must.Equal(t, "a claim gets", r.offer(workerOf("a", 8), room{}), "")
	must.Do(t, e.pass(t.Context()))
	must.Equal(t, "why", r.waiting(j), "no job starts for now: its disk is full")
	r.refuseClaimsAt(diskBar, "")
	must.Do(t, e.pass(t.Context()))
	must.Contain(t, r.waiting(j), notItsTurn)
	must.Equal(t, "afterwards", r.offer(workerOf("a", 8), room{}), "job")
}

func TestANodeSpeaksForTheQueueOnlyAsTheWholeFleetIs(t *testing.T) {
	a, b := newNodes(t)
	inside := store.Identity{Name: "node:" + b.store.Node(), Labels: []string{"gpu"}}
	must.Get(b.store.AddWorker(t.Context(), inside))
	must.Do(t, b.store.SetWorkerStatus(t.Context(), inside.Name, store.WorkerStatus{}))
	a.offer(workerOf("plain", 8), room{})
	b.dispatcher.own.Labels = inside.Labels
	b.offer(b.dispatcher.ownWorker(), room{})
	j, ofA, ofB := a.enqueue("job", 1, "gpu"), a.explainer(), b.explainer()
	passes := func() {
		for range 2 * gathering {
			must.Do(t, errors.Join(ofA.pass(t.Context()), ofB.pass(t.Context())))
		}
	}
	passes()
	must.Contain(t, a.waiting(j), notItsTurn) // its worker is inside the other node
	a.refuseClaims("it is stopping")
	for range 2 * gathering {
		must.Do(t, ofA.pass(t.Context()))
		must.Contain(t, a.waiting(j), notItsTurn)
		must.Do(t, ofB.pass(t.Context()))
	}
	b.refuseClaims("its disk is full")
	passes()
	must.Contain(t, a.waiting(j), "no job starts for now")
}

func TestAVMIsExpectedWhereItsJobCouldRun(t *testing.T) {
	r := newStoppedRig(t, "")
	r.offer(workerOf("a small", 2), room{})
	r.offer(workerOf("b full", 8), freeCPUs(0))
	r.offer(workerOf("c gpu", 8, "gpu"), room{})
	jobs := []jobfile.Spec{{Rights: sized(1)}, {Rights: sized(4)}, {Rights: sized(2)}, {Rights: sized(3)}}
	jobs[2].Rights.Labels, jobs[3].Rights.Arch = []string{"gpu"}, jobfile.ARM64
	got := map[string][]int{}
	for worker, shapes := range r.dispatcher.shareOut(jobs) {
		for _, s := range shapes {
			got[worker] = append(got[worker], s.CPUs)
		}
	}
	must.Equal(t, "CPUs by worker", fmt.Sprint(got), "map[a small:[1] c gpu:[4 2]]")
}
