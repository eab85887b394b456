package machine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/snapshot"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/rootfs"
)

const (
	// giveWay is the longest that background work waits for a job to get to its first output.
	giveWay = 2 * time.Second
	// A VM that Expect started waits expectTime for its job, and there are at most maxExpected.
	expectTime  = time.Minute
	maxExpected = 4
)

// role is why a VM is in the pool.
type role int

const (
	roleWarm     role = iota // running, for vm.warm
	roleExpected             // running, for a job that is being planned
	roleSpare                // a VMM with no guest yet, for vm.spare
	roleDraft                // a snapshot that is being made, whose VM no job can have
)

// place is one VM of the pool. Whoever takes it off the list owns it.
type place struct {
	plan plan
	role role
	// promised is until when it is meant for a job that is expected.
	promised time.Time
	cancel   context.CancelFunc
	// vm is set before done is closed, unless it could not be made.
	done chan struct{}
	vm   *Machine
}

func (p *place) made() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *place) lost() bool { return p.made() && (p.vm == nil || p.vm.vm.Err() != nil) }

// pool holds the VMs that no job has had yet. None ever comes back to it.
type pool struct {
	host *Host
	ctx  context.Context //nolint:containedctx // the life of the pool, which ends what it has started
	work sync.WaitGroup
	// changed wakes the keeper.
	changed chan struct{}

	// freeing is held from when places leave the list until their disks are gone.
	freeing sync.Mutex

	mu     sync.Mutex
	places []*place
	demand demand
	// lacking is the plans whose snapshots are to be made or verified.
	lacking []plan
	// verified has the keys that have been among those.
	verified map[snapshot.Key]bool
	// drained is when a job last needed the pool's room.
	drained time.Time
	// starts has a channel for each job that is on its way to its first output.
	starts []<-chan struct{}
	// waiters are told the result of the keeper's next round.
	waiters []chan<- error
	// resolving counts the calls of Expect that have no place yet.
	resolving int
}

func (k *pool) poke() {
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

// noteStart counts a job. Background work gives way to it until started is called.
func (k *pool) noteStart(p plan) (started func()) {
	ctx, cancel := context.WithTimeout(k.ctx, giveWay)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.demand.note(p)
	k.starts = append(k.starts, ctx.Done())
	k.poke()
	return cancel
}

// noteUse asks for the snapshot that a VM lacked, or has one that is new to this process verified.
func (k *pool) noteUse(p plan, m *Machine) {
	k.mu.Lock()
	known := k.verified[p.key]
	k.mu.Unlock()
	if k.host.takesSnapshots() && (m.from == nil || !known) {
		k.wantSnapshot(p)
	}
}

func (k *pool) wantSnapshot(p plan) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.verified[p.key] = true
	if len(k.lacking) < demandWindow && !slices.ContainsFunc(k.lacking, func(other plan) bool { return other.key == p.key }) {
		k.lacking = append(k.lacking, p)
	}
	k.poke()
}

// remove takes the best of the places that match off the list, or returns nil. It runs under the lock.
func (k *pool) remove(match func(*place) bool) (best *place) {
	rank := func(p *place) int {
		switch {
		case p.role == roleSpare:
			return 2
		case !p.made():
			return 1
		}
		return 0
	}
	for _, p := range k.places {
		if match(p) && (best == nil || rank(p) < rank(best)) {
			best = p
		}
	}
	k.places = slices.DeleteFunc(k.places, func(p *place) bool { return p == best })
	return best
}

// claim returns a VM for the key, running or spare, or nil. It waits for one that is being made, which is sooner than starting another.
func (k *pool) claim(ctx context.Context, key snapshot.Key) *Machine {
	for ctx.Err() == nil {
		k.mu.Lock()
		p := k.remove(func(p *place) bool { return p.plan.key == key && p.role != roleDraft })
		k.mu.Unlock()
		if p == nil {
			break
		}
		waiting := p.made()
		stop := context.AfterFunc(ctx, p.cancel)
		<-p.done
		if stop(); p.lost() {
			k.discard(p)
			continue
		}
		if waiting && p.role == roleWarm {
			p.vm.Info.Start = event.StartWarm
		}
		return p.vm
	}
	return nil
}

// add lists a place, and makes its VM in the background. It runs under the lock.
func (k *pool) add(p *place, produce func(context.Context) (*Machine, error)) (result <-chan error) {
	ctx, cancel := context.WithCancel(k.ctx)
	p.done, p.cancel, k.places = make(chan struct{}), cancel, append(k.places, p)
	failed := make(chan error, 1)
	if time.Since(k.drained) < roundEvery {
		produce = func(context.Context) (*Machine, error) { return nil, rootfs.ErrNoRoom }
	}
	k.work.Go(func() {
		defer cancel()
		var err error
		if p.vm, err = produce(ctx); ctx.Err() != nil {
			err = nil
		}
		close(p.done)
		failed <- err
	})
	return failed
}

func (k *pool) discard(places ...*place) {
	for _, p := range places {
		p.cancel()
	}
	for _, p := range places {
		if <-p.done; p.vm != nil {
			if err := p.vm.Destroy(); err != nil {
				k.host.warn("a VM of the pool could not be removed: " + err.Error())
			}
		}
	}
}

// drain destroys all that is in the pool, for a job that needs its room, and keeps it empty for a while.
func (k *pool) drain() {
	k.freeing.Lock()
	defer k.freeing.Unlock()
	k.mu.Lock()
	places := k.places
	k.places, k.drained = nil, time.Now()
	k.mu.Unlock()
	k.discard(places...)
}

// reserved returns the disk space that drain would give back.
func (k *pool) reserved() (size units.Size) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, p := range k.places {
		if p.made() && p.vm != nil && p.role != roleSpare {
			size += p.plan.Disk
		}
	}
	return size
}

// Expect has a VM of this shape running for a job that will probably come. It returns at once, and does nothing without Keep.
func (h *Host) Expect(shape Shape) {
	k := h.pool.Load()
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	now, expected := time.Now(), k.resolving
	for _, p := range k.places {
		if (p.role == roleWarm || p.role == roleExpected) && p.plan.Shape == shape && p.promised.Before(now) && !p.lost() {
			p.promised = now.Add(expectTime)
			return
		} else if p.role == roleExpected {
			expected++
		}
	}
	if expected >= maxExpected || k.ctx.Err() != nil {
		return
	}
	k.resolving++
	k.work.Go(func() {
		p, err := h.plan(k.ctx, shape)
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.resolving--; err != nil || time.Since(k.drained) < roundEvery {
			return // the job will report it
		}
		time.AfterFunc(expectTime, k.poke)
		spare := k.remove(func(s *place) bool { return s.role == roleSpare && s.plan.key == p.key && s.made() })
		k.add(&place{plan: p, role: roleExpected, promised: now.Add(expectTime)}, func(ctx context.Context) (*Machine, error) {
			if spare == nil {
				return h.obtain(ctx, p, nil)
			}
			return h.obtain(ctx, p, spare.vm)
		})
	})
}
