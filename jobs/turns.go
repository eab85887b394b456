package jobs

import (
	"cmp"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// room is what a worker has free. A worker that is not busy takes any job.
type room struct {
	busy         bool
	slots, cpus  int
	memory, disk units.Size
}

// lacks returns what a job would have to wait for.
func (r room) lacks(job store.Contender) store.Want {
	switch {
	case !r.busy:
		return "" // waiting would not help: the job runs, or is refused with the reason
	case r.slots < 1:
		return store.WantSlot
	case r.cpus < job.CPUs:
		return store.WantCPUs
	case r.memory < job.Memory:
		return store.WantMemory
	case r.disk < job.Disk:
		return store.WantDisk
	default:
		return ""
	}
}

// turns shares the runner: first among repositories, and then among the authors in one. At each
// level the one with the fewest jobs running goes first, and of equals the one that has waited longest.
type turns struct {
	clock int64
	// served is when each lane last started a job. A whole repository is the lane of the author "everyone".
	served map[store.Lane]int64
}

const everyone = -1

func whole(l store.Lane) store.Lane { return store.Lane{Repository: l.Repository, Author: everyone} }

// next returns the job whose turn it is. No other starts while it does not fit, so small jobs cannot starve a large one.
func (t *turns) next(contenders []store.Contender) (store.Contender, bool) {
	running, served := map[store.Lane]int{}, map[store.Lane]int64{}
	for _, c := range contenders {
		for _, lane := range []store.Lane{c.Lane, whole(c.Lane)} {
			// A newcomer goes ahead of the last one served and of no other, so a stream of them starves nobody.
			served[lane] = cmp.Or(t.served[lane], 2*t.clock-1)
			if c.State == store.Running {
				running[lane]++
			}
		}
	}
	t.served = served
	queued := slices.DeleteFunc(slices.Clone(contenders), func(c store.Contender) bool { return c.State != store.Queued })
	if len(queued) == 0 {
		return store.Contender{}, false
	}
	order := func(a, b store.Lane) int {
		return cmp.Or(cmp.Compare(running[a], running[b]), cmp.Compare(served[a], served[b]))
	}
	return slices.MinFunc(queued, func(a, b store.Contender) int {
		return cmp.Or(order(whole(a.Lane), whole(b.Lane)), order(a.Lane, b.Lane), cmp.Compare(a.Seq, b.Seq))
	}), true
}

// took records that a lane has had its turn.
func (t *turns) took(l store.Lane) {
	t.clock++
	t.served[l], t.served[whole(l)] = 2*t.clock, 2*t.clock
}
