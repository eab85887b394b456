package jobs

import (
	"context"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/hosts"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	poolterms "github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// runnerMachines is a hosts.Machines.
type runnerMachines interface {
	Prepare(context.Context, github.Scope, runner.Terms) (poolterms.Offer, error)
	Outdated(version string)
	Boot(context.Context, runner.Terms, credential.Set, event.Sink) (actions.Machine, error)
}

// poolHost is a worker as the pools see it: a hosts.Host.
type poolHost struct {
	runnerMachines
	room     sharedRoom
	draining func() bool
	cpus     int
	memory   units.Size

	// admitting is held from a look at draining until the slot is counted.
	admitting sync.Mutex
	slots     sync.WaitGroup
}

// newPoolHost returns one that takes runners until draining ends.
func newPoolHost(draining context.Context, room sharedRoom, vms runnerMachines) *poolHost {
	h := &poolHost{runnerMachines: vms, room: room, draining: func() bool { return draining.Err() != nil }}
	h.cpus, h.memory, _ = room.machines.Capacity() // Reserve says what is wrong
	return h
}

func (h *poolHost) Status() hosts.Status {
	h.room.mu.Lock()
	taken := h.room.taken
	h.room.mu.Unlock()
	return hosts.Status{
		Slots: h.room.slots - taken.slots, CPUs: h.cpus - taken.cpus, Memory: h.memory - taken.memory, AllMemory: h.memory,
		Wanted: h.room.Wanted(), Draining: h.draining(),
	}
}

func (h *poolHost) Reserve(r jobfile.Rights, spare bool) (_ hosts.Slot, lacks string) {
	h.admitting.Lock()
	defer h.admitting.Unlock()
	if h.draining() {
		return nil, "it is draining"
	}
	release, lacks := h.room.Reserve(r, spare)
	if release == nil {
		return nil, lacks
	}
	h.slots.Add(1)
	return runnerSlot{h, sync.OnceFunc(func() {
		release()
		h.slots.Done()
	})}, ""
}

// awaitEmpty is for a host that is draining.
func (h *poolHost) awaitEmpty() {
	h.admitting.Lock()
	h.admitting.Unlock() //nolint:staticcheck // it only waits for a reservation that is under way
	h.slots.Wait()
}

type runnerSlot struct {
	host    *poolHost
	release func()
}

func (s runnerSlot) Release() { s.release() }

// Boot stops counting the disk for as long as the VM lives: that reserves it as it boots, and the host then counts it.
func (s runnerSlot) Boot(ctx context.Context, terms runner.Terms, secrets credential.Set, sink event.Sink) (actions.Machine, error) {
	m, err := s.host.Boot(ctx, terms, secrets, sink)
	if err != nil {
		return nil, err
	}
	s.host.room.take(0, 0, 0, -terms.Rights.Disk)
	return countedMachine{m, sync.OnceFunc(func() { s.host.room.take(0, 0, 0, terms.Rights.Disk) })}, nil
}

type countedMachine struct {
	actions.Machine
	destroyed func()
}

func (m countedMachine) Destroy() error {
	defer m.destroyed()
	return m.Machine.Destroy()
}
