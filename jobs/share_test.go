package jobs

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func sized(cpus int) jobfile.Rights {
	return jobfile.Rights{CPUs: cpus, Memory: units.GiB, Disk: 10 * units.GiB}
}

// queueOf is a control with jobs of these many CPUs, whose claims do not wait.
type queueOf struct {
	control
	cpus []int
}

func (q *queueOf) claim(_ context.Context, free room) (assignment, error) {
	if len(q.cpus) == 0 {
		return assignment{}, store.ErrNoJob
	}
	r := sized(q.cpus[0])
	if free.lacks(store.Contender{CPUs: r.CPUs, Memory: r.Memory, Disk: r.Disk}) != "" {
		return assignment{}, errNoRoom
	}
	q.cpus = q.cpus[1:]
	return assignment{spec: jobfile.Spec{Rights: r}}, nil
}

// table is a host of 16 CPUs on which a test makes each move.
type table struct {
	sharedRoom
	t     *testing.T
	queue *queueOf
}

func newTable(t *testing.T, slots int, queued ...int) table {
	q := &queueOf{cpus: queued}
	return table{sharedRoom{worker: &worker{control: q, machines: newFakeMachines(), slots: slots, recordSize: units.GiB}}, t, q}
}

// native returns nil if no native job starts.
func (h table) native() (release func()) {
	a, err := h.claim(h.t.Context())
	if r := a.spec.Rights; err == nil {
		return func() { h.take(-1, -r.CPUs, -r.Memory, -r.Disk-h.recordSize) }
	}
	return nil
}

func (h table) grants(r jobfile.Rights, spare bool) func() {
	h.t.Helper()
	release, lacks := h.Reserve(r, spare)
	must.Equal(h.t, "what it lacks", lacks, "")
	return release
}

func (h table) refuses(r jobfile.Rights, spare bool, why string) {
	h.t.Helper()
	release, lacks := h.Reserve(r, spare)
	must.Equal(h.t, "it is refused", release == nil, true)
	must.Contain(h.t, lacks, why)
}

func TestNativeJobsAndRunnersTakeTurnsWhoeverAsksFirst(t *testing.T) {
	for _, first := range []string{"native", "runner"} {
		h, order := newTable(t, 1, 1, 1, 1, 1), ""
		moves := map[string]func() func(){"native": h.native, "runner": func() func() { release, _ := h.Reserve(sized(1), false); return release }}
		for range 6 {
			var release func()
			for _, who := range []string{first, "native", "runner", "native"} {
				if got := moves[who](); got != nil {
					release, order = got, order+who[:1]
				}
			}
			release()
		}
		must.Equal(t, "the order when the first to ask is "+first, order, "nrnrnr")
	}
}

func TestSmallOnesStarveNoLargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newTable(t, 8, 4, 4, 4)
		release := h.native()
		h.refuses(sized(16), false, "fewer than its 16 CPUs")
		must.Equal(t, "a native job goes ahead of a large runner", h.native() != nil, false)
		h.refuses(sized(1), false, "another pool's runner")
		release()
		release = h.grants(sized(16), false)
		release()
		release() // which does nothing

		h = newTable(t, 8, 1, 16)
		release = h.native()
		h.grants(sized(1), false)()
		must.Equal(t, "the large native job fits", h.native() != nil, false)
		h.refuses(sized(1), false, "turn of a native job")
		release()
		must.Equal(t, "it fits now", h.native() != nil, true)

		// A pool that has stopped asking holds up nobody.
		h = newTable(t, 8, 4, 4)
		h.native()
		h.refuses(sized(16), false, "CPUs")
		time.Sleep(placeKept + time.Second)
		must.Equal(t, "the next native job starts", h.native() != nil, true)
	})
}

func TestASpareRunnerGoesAfterAllElse(t *testing.T) {
	h := newTable(t, 8, 8, 16)
	release := h.native()
	h.native()
	h.refuses(sized(1), true, "a spare runner goes after")
	h.queue.cpus = nil
	h.native()
	h.grants(sized(1), true)()
	h.refuses(sized(12), false, "CPUs")
	h.refuses(sized(1), true, "a spare runner goes after")
	release()
	h.grants(sized(12), false)
	h.grants(sized(1), true)
}

func TestAnEmptyHostTakesAnyRunnerThatFitsInMemory(t *testing.T) {
	h := newTable(t, 2)
	h.native()
	h.grants(jobfile.Rights{CPUs: 99, Memory: 64 * units.GiB, Disk: 2 * units.TiB}, false)()
	h.refuses(jobfile.Rights{CPUs: 1, Memory: 65 * units.GiB}, false, `lower the pool's "memory"`)
	h.grants(sized(1), true) // since that one does not wait
	h.refuses(jobfile.Rights{CPUs: 1, Memory: 64 * units.GiB}, true, "too little memory")
	h.refuses(jobfile.Rights{CPUs: 1, Disk: units.TiB}, true, "too little space")
	h.grants(sized(1), true)
	h.refuses(sized(1), false, "jobs.max_running")
}

type bootedMachine struct{ actions.Machine }

func (bootedMachine) Destroy() error { return nil }

func TestARunnersDiskIsCountedOnce(t *testing.T) {
	h := newTable(t, 2)
	h.native()
	vms := fakeVMs(func(runner.Terms, credential.Set, event.Sink) (actions.Machine, error) { return bootedMachine{}, nil })
	slot, _ := newPoolHost(t.Context(), h.sharedRoom, vms).Reserve(sized(1), false)
	must.Equal(t, "before the boot", h.taken.disk, 11*units.GiB)
	m := must.Get(slot.Boot(t.Context(), runner.Terms{Rights: sized(1)}, nil, nil))
	must.Equal(t, "while the host counts it", h.taken.disk, units.GiB)
	must.Do(t, m.Destroy())
	must.Do(t, m.Destroy())
	slot.Release()
	must.Equal(t, "at the end", h.taken, room{})
}

func TestPoolsAndTheWorkerNeverTakeTheSameRoom(t *testing.T) {
	r := newStoppedRig(t, "jobs: {max_running: 1}")
	var specs []string
	for i := range 12 {
		specs = append(specs, fmt.Sprintf("j%d: %s", i, steps("make")))
	}
	r.setDefault("jobs: {" + strings.Join(specs, ", ") + "}")
	stop := must.Get(r.Start(t.Context()))
	ctx, cancel := context.WithCancel(t.Context())
	var all sync.WaitGroup
	r.stop = func() { cancel(); all.Wait(); stop() }
	w := r.newWorker(r.machines)
	shared := sharedRoom{w}
	all.Go(func() { w.workUntil(ctx, ctx) })

	var release func()
	must.Eventually(t, "room for a spare runner", func() bool { release, _ = shared.Reserve(sized(1), true); return release != nil })
	must.Equal(t, "wanted", shared.Wanted(), false)
	r.announce(r.push(1, "jobs: {"+strings.Join(specs, ", ")+"}"), "opened")
	must.Eventually(t, "its room to be wanted", shared.Wanted)
	var runners, overfull atomic.Int32
	all.Go(func() {
		for sleep(ctx, 100*time.Microsecond) {
			if release, _ := shared.Reserve(sized(1), false); release != nil {
				for range 20 {
					sleep(ctx, 100*time.Microsecond)
					overfull.Add(r.machines.running.Load())
				}
				runners.Add(1)
				release()
			}
		}
	})
	release()
	must.Eventually(t, "both to have their turns", func() bool { return len(r.machines.specs()) == len(specs) && runners.Load() >= 6 })
	must.Equal(t, "times that both had the one slot", overfull.Load(), 0)
}

// slowControl has a claim that is under way when it is cut short, and so gets its job all the same.
type slowControl struct {
	control
	began, reserved chan struct{}
}

func (c slowControl) claim(ctx context.Context, _ room) (assignment, error) {
	close(c.began)
	<-ctx.Done()
	select {
	case <-c.reserved:
	case <-time.After(100 * time.Millisecond):
	}
	return assignment{}, nil
}

func TestARunnerDoesNotGetTheRoomOfAClaimThatIsUnderWay(t *testing.T) {
	h, c := newTable(t, 1), slowControl{began: make(chan struct{}), reserved: make(chan struct{})}
	h.control, h.drained = c, true
	var claiming sync.WaitGroup
	claiming.Go(func() { h.native() })
	<-c.began
	h.refuses(sized(1), false, "jobs.max_running")
	close(c.reserved)
	claiming.Wait()
}
