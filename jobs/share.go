package jobs

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// placeKept is how long a runner that was refused keeps its place, unless its pool asks again.
const placeKept = 5 * time.Second

// sharing is whose turn it is, between a worker's own jobs and the pools' runners.
type sharing struct {
	// crowded says that the last claim found a job that has to wait for room.
	crowded atomic.Bool
	// deciding is held from measuring the room until taking it, and guards the fields below door.
	// Whoever wants it holds door first, so that a claim that has been cut short does not get it straight back.
	deciding, door sync.Mutex

	// drained says that the last claim found no job queued.
	drained bool
	// runnersNext says that a native job was the last to start.
	runnersNext bool
	// waiting has the sizes of runner that have been refused, the longest waiting first.
	waiting []waitingRunner
}

type waitingRunner struct {
	size  store.Contender
	asked time.Time
}

// first returns the runner that has waited longest.
func (s *sharing) first() (size store.Contender, waits bool) {
	s.waiting = slices.DeleteFunc(s.waiting, func(r waitingRunner) bool { return time.Since(r.asked) > placeKept })
	if len(s.waiting) == 0 {
		return size, false
	}
	return s.waiting[0].size, true
}

func (s *sharing) wait(size store.Contender) {
	if i := slices.IndexFunc(s.waiting, func(r waitingRunner) bool { return r.size == size }); i >= 0 {
		s.waiting[i].asked = time.Now()
	} else {
		s.waiting = append(s.waiting, waitingRunner{size, time.Now()})
	}
}

// sharedRoom gives a worker's room to the pools' runners.
type sharedRoom struct{ *worker }

func (w sharedRoom) Wanted() bool { return w.crowded.Load() }

func (w sharedRoom) Reserve(r jobfile.Rights, spare bool) (release func(), lacks string) {
	if _, memory, err := w.machines.Capacity(); err == nil && r.Memory > memory {
		return nil, fmt.Sprintf(`a runner has %s of memory, and this host has %s for all jobs (jobs.capacity.memory); lower the pool's "memory"`, r.Memory, memory)
	}
	w.door.Lock()
	defer w.door.Unlock()
	w.endClaim()
	w.deciding.Lock()
	defer w.deciding.Unlock()

	size := store.Contender{CPUs: r.CPUs, Memory: r.Memory, Disk: r.Disk}
	if lacks = w.refusal(size, spare); lacks != "" {
		if !spare {
			w.wait(size)
		}
		return nil, lacks
	}
	if !spare {
		w.runnersNext, w.waiting = false, slices.DeleteFunc(w.waiting, func(r waitingRunner) bool { return r.size == size })
	}
	w.take(1, r.CPUs, r.Memory, r.Disk+w.recordSize)
	return sync.OnceFunc(func() { w.take(-1, -r.CPUs, -r.Memory, -r.Disk-w.recordSize) }), ""
}

func (w sharedRoom) refusal(size store.Contender, spare bool) string {
	measure := w.idleRoom
	if w.busy() {
		measure = w.measure
	}
	free, err := measure()
	if err != nil {
		return "the host's room cannot be measured: " + err.Error()
	}
	const others = "other jobs and runners leave "
	switch free.lacks(size) {
	case store.WantSlot:
		return others + "no place for another (jobs.max_running)"
	case store.WantCPUs:
		return fmt.Sprintf("%sfewer than its %d CPUs free (jobs.capacity.cpus)", others, size.CPUs)
	case store.WantMemory:
		return fmt.Sprintf("%stoo little memory for its %s (jobs.capacity.memory)", others, size.Memory)
	case store.WantDisk:
		return fmt.Sprintf("%stoo little space for its disk of %s", others, size.Disk)
	}
	switch first, waits := w.first(); {
	case spare && (waits || !w.drained):
		return "jobs are waiting for room, and a spare runner goes after them"
	case !w.drained && !w.runnersNext:
		return "it is the turn of a native job, which is waiting for room"
	case waits && first != size:
		if free, err := w.measure(); err != nil || free.less(first, w.recordSize).lacks(size) != "" {
			return "it is the turn of another pool's runner, which is waiting for room"
		}
	}
	return ""
}

// less returns what would be left beside a VM, whose record may come to need later.
func (r room) less(vm store.Contender, later units.Size) room {
	return room{busy: true, slots: r.slots - 1, cpus: r.cpus - vm.CPUs, memory: r.memory - vm.Memory, disk: r.disk - vm.Disk - later}
}
