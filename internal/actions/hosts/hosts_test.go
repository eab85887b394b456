package hosts

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

type host struct {
	worker             store.Worker
	offer              terms.Offer
	status             Status
	slow               time.Duration
	prepareErr, noBoot error
	refuses            bool
	asked              int
	remove             func()
}

func (h *host) Prepare(ctx context.Context, _ github.Scope, _ runner.Terms) (terms.Offer, error) {
	select {
	case <-ctx.Done():
	case <-time.After(h.slow):
	}
	return h.offer, h.prepareErr
}

func (h *host) Outdated(string) {}
func (h *host) Status() Status  { return h.status }
func (h *host) Release()        { h.status.Slots++ }

func (h *host) Reserve(jobfile.Rights, bool) (Slot, string) {
	if h.asked++; h.refuses || h.status.Slots == 0 {
		return nil, "it is full"
	}
	h.status.Slots--
	return h, ""
}

func (h *host) Boot(context.Context, runner.Terms, credential.Set, event.Sink) (actions.Machine, error) {
	return nil, h.noBoot
}

type rig struct {
	*Set
	pool  actions.Target
	terms runner.Terms
}

func inRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		set := NewSet(func([]string) (credential.Set, error) { return nil, nil })
		test(t, &rig{set, actions.Target{Pool: config.Pool{Name: "ci"}}, runner.Terms{Pool: "ci"}})
	})
}

func (r *rig) add(name string, slots int, change ...func(*host)) *host {
	h := &host{worker: store.Worker{Name: name, Arch: "amd64"}, offer: terms.Offer{Program: program.Program{Version: "2.400.0"}}, status: Status{Slots: slots}}
	for _, c := range change {
		c(h)
	}
	h.remove = r.Add(func() store.Worker { return h.worker }, h)
	return h
}

// prepare takes what the hosts offer into the terms, as a policy does.
func (r *rig) prepare() error {
	offer, err := r.Prepare(context.Background(), r.pool, r.terms)
	r.terms.Private, r.terms.Program = offer.Private, offer.Program
	return err
}

// next returns where so many runners go, or why one does not.
func (r *rig) next(n int) (all string) {
	for range n {
		place, lacks := r.Reserve(r.terms, false)
		if place == nil {
			return all + "; " + lacks
		}
		all += place.Worker()
	}
	return all
}

func TestRunnersSpreadOverTheWorkersThatSuit(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.pool.Workers = jobfile.Placement{Arch: jobfile.ARM64, Labels: []string{"gpu"}}
		suits := func(h *host) { h.worker.Arch, h.worker.Labels = "arm64", []string{"big", "gpu"} }
		r.add("x", 9, suits, func(h *host) { h.worker.Arch = "amd64" })
		r.add("y", 9, suits, func(h *host) { h.worker.Labels = nil })
		must.Fail(t, r.prepare(), "it needs an arm64 worker with the label gpu, and none is connected")
		r.add("d", 9, suits, func(h *host) { h.status.Draining = true })
		r.add("f", 9, suits, func(h *host) { h.prepareErr = errors.New("no image") })
		r.add("a", 1, suits)
		b := r.add("b", 3, suits)
		r.add("c", 2, suits)
		must.Do(t, r.prepare())
		must.Equal(t, "where they go", r.next(9), "abcbcb; on the worker a: it is full")

		b.status.Slots = 1
		place, _ := r.Reserve(r.terms, false)
		must.Equal(t, "it is leaving", place.Leaving(), false)
		b.worker.Labels = nil
		must.Do(t, r.prepare())
		must.Equal(t, "once its worker has lost the label", place.Leaving(), true)
	})
}

func TestNoWorkerHoldsUpAPoolThatHasAnother(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		began := time.Now()
		time.AfterFunc(arrivalTime/2, func() { r.add("f", 9, func(h *host) { h.prepareErr = errors.New("no image") }) })
		must.Fail(t, r.prepare(), "on the worker f: no image")
		slow := r.add("s", 9, func(h *host) { h.slow = time.Hour })
		defer slow.remove()
		for i := range 5 {
			r.add(fmt.Sprint(i), 9, func(h *host) { h.refuses = true })
		}
		r.add("b", 9, func(h *host) { h.noBoot = errors.New("no KVM") })
		r.add("g", 9)
		must.Do(t, r.prepare())
		must.Equal(t, "the time that it took", time.Since(began), arrivalTime/2+stragglerTime)
		must.Equal(t, "the first are asked", r.next(1), "; on the worker 0: it is full")
		place, _ := r.Reserve(r.terms, false)
		_, err := place.Boot(t.Context(), nil)
		must.Fail(t, err, "on the worker b: no KVM")
		place.Release()
		must.Equal(t, "those that refuse or fail go last", r.next(3), "ggg")
	})
}

func TestNoRunnerGoesWhereMoreIsPrivateThanItsTermsSay(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.add("a", 1)
		r.add("p", 1, func(h *host) { h.slow, h.offer.Private = time.Minute, []string{"the pinned host db"} })
		must.Do(t, r.prepare())
		time.Sleep(2 * time.Minute)
		must.Equal(t, "with the terms from before it answered", r.next(2), "a; on the worker a: it is full")
		must.Do(t, r.prepare())
		must.Equal(t, "the next terms", fmt.Sprint(r.terms.Private), "[the pinned host db]")
		must.Equal(t, "with those", r.next(1), "p")
		time.Sleep(time.Minute)
	})
}

func TestAHostBootsNothingWithMoreThanWasJudged(t *testing.T) {
	c := must.Get(config.Parse("firebreak.yml", "/", []byte(`
egress: {resolve: {db.example.test: 10.0.0.2}}
actions: {pools: [{org: acme, labels: [a], max: 1, egress: {allow: [db.example.test]}}]}`)))
	c.ImageDir = must.Write(t, t.TempDir()+"/no folder", "")
	_, err := Machines{Host: &machine.Host{Config: c}}.Boot(t.Context(), runner.Terms{Rights: c.Actions.Pools[0].Rights}, nil, nil)
	must.Fail(t, err, "on this host the pool has the pinned host db.example.test")
}

func TestEachRunnerHasItsOwnHostsProgram(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.add("n", 9, func(h *host) { h.offer.Program.Version = "2.1000.0" })
		r.add("o", 9)
		must.Do(t, r.prepare())
		place, _ := r.Reserve(r.terms, false)
		must.Equal(t, "the pool's and the runner's", r.terms.Program.Version+" "+place.Terms().Program.Version, "2.400.0 2.1000.0")
		place.Condemn("2.400.0")
		must.Do(t, r.prepare())
		must.Equal(t, "once GitHub refuses the older", r.terms.Program.Version+r.next(2), "2.1000.0nn")
	})
}

func TestAWorkersWordOnAVersionGoesWithIt(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		witness := r.add("w", 9)
		r.add("o", 9)
		r.add("n", 9, func(h *host) { h.offer.Program.Version = "2.1000.0" })
		must.Do(t, r.prepare())
		place, _ := r.Reserve(r.terms, false)
		place.Condemn("2.400.0")
		must.Equal(t, "while it is there", fmt.Sprint(place.Gone(), r.next(2)), "falsenn")
		witness.remove()
		must.Equal(t, "once it has left", fmt.Sprint(place.Gone(), r.next(2)), "trueoo")
	})
}

func TestAWorkerLosesAPoolAsSoonAsItsLabel(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.pool.Workers.Labels = []string{"deploy"}
		h := r.add("a", 9, func(h *host) { h.worker.Labels = []string{"deploy"} })
		must.Do(t, r.prepare())
		place, _ := r.Reserve(r.terms, false)
		h.worker.Labels = nil
		must.Equal(t, "leaving, and the next runner", fmt.Sprint(place.Leaving(), r.next(1)), "true; no worker that is ready for the pool takes new runners")
	})
}
