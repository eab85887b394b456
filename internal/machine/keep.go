package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/snapshot"
	"github.com/firebreak-ci/firebreak/rootfs"
)

const (
	// roundEvery is how soon a VM that died in the pool, or could not be made, is replaced when no job comes.
	roundEvery = 30 * time.Second
	// A key gets maxTries in retryTime, so that a snapshot that cannot be made, or restored, does not cost each job a second boot.
	maxTries  = 3
	retryTime = 10 * time.Minute
)

type tries struct {
	count int
	since time.Time
}

// Keep makes snapshots and fills the pool in the background, until stop is called, which leaves no VM of the pool behind.
// warn hears of what goes wrong there. None of that fails a job.
func (h *Host) Keep(ctx context.Context, warn func(string)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	k := &pool{host: h, ctx: ctx, changed: make(chan struct{}, 1), verified: map[snapshot.Key]bool{}}
	h.Warn = warn
	h.pool.Store(k)
	k.work.Go(k.keep)
	return func() {
		h.pool.Store(nil)
		k.mu.Lock()
		cancel() // under the lock, so that Expect adds no work after this
		k.mu.Unlock()
		k.work.Wait()
		k.drain()
	}
}

// Settled waits until Keep has done all that it can, and returns what it could not do.
func (h *Host) Settled(ctx context.Context) error {
	k := h.pool.Load()
	if k == nil {
		return nil
	}
	result := make(chan error, 1)
	k.mu.Lock()
	k.waiters = append(k.waiters, result)
	k.mu.Unlock()
	k.poke()
	select {
	case err := <-result:
		return err
	case <-k.ctx.Done():
		return k.ctx.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (k *pool) keep() {
	h, tried, said := k.host, map[snapshot.Key]tries{}, ""
	// Until jobs show otherwise, they are taken to have the default shape.
	d := h.Config.Now().Jobs.Defaults
	if p, err := h.plan(k.ctx, Shape{Image: d.Image, CPUs: d.CPUs, Memory: d.Memory, Disk: d.Disk}); err == nil {
		k.mu.Lock()
		k.demand = append(demand{p}, k.demand...)
		k.mu.Unlock()
		k.wantSnapshot(p)
	}
	for k.ctx.Err() == nil {
		k.mu.Lock()
		starts, waiters := k.starts, k.waiters
		k.starts, k.waiters = nil, nil
		k.mu.Unlock()
		for _, start := range starts {
			<-start
		}
		err := errors.Join(k.makeSnapshots(tried), k.refill())
		if message := fmt.Sprint(err); message != said && k.ctx.Err() == nil {
			if said = message; err != nil {
				h.warn("jobs will start more slowly: " + message)
			}
		}
		for _, waiter := range waiters {
			waiter <- err
		}
		select {
		case <-k.changed:
		case <-k.ctx.Done():
		case <-time.After(roundEvery):
		}
	}
}

func (k *pool) makeSnapshots(tried map[snapshot.Key]tries) (err error) {
	k.mu.Lock()
	lacking := k.lacking
	k.lacking = nil
	k.mu.Unlock()
	maps.DeleteFunc(tried, func(_ snapshot.Key, t tries) bool { return time.Since(t.since) > retryTime })
	for _, p := range lacking {
		t := tried[p.key]
		if t.count >= maxTries || !k.host.takesSnapshots() {
			continue
		}
		tried[p.key] = tries{t.count + 1, cmp.Or(t.since, time.Now())}
		if problem := k.produce(&place{plan: p, role: roleDraft}); problem != nil {
			err = errors.Join(err, fmt.Errorf("no snapshot of %s could be made: %w", p.Image, problem))
		}
	}
	return err
}

// produce lists a place, and waits until it is made. One that is left without a VM goes at the next compare.
func (k *pool) produce(p *place) error {
	k.mu.Lock()
	result := k.add(p, func(ctx context.Context) (*Machine, error) {
		switch p.role {
		case roleDraft:
			return nil, k.host.snapshot(ctx, p.plan)
		case roleSpare:
			return k.host.launchSpare(ctx, p.plan)
		default:
			return k.warmUp(ctx, p.plan)
		}
	})
	k.mu.Unlock()
	return <-result
}

// refill makes the pool what demand asks for, one VM at a time.
func (k *pool) refill() (err error) {
	k.freeing.Lock()
	missing, unwanted := k.compare()
	k.discard(unwanted...)
	k.freeing.Unlock()
	for _, p := range missing {
		switch problem := k.produce(p); {
		case errors.Is(problem, rootfs.ErrNoRoom):
			return errors.New("the host's disk has no room for all of vm.warm and vm.spare")
		case problem != nil && !errors.Is(problem, errNoSnapshot):
			err = fmt.Errorf("a VM of %s could not be made ready: %w", p.plan.Image, problem)
		}
		if k.ctx.Err() != nil {
			break
		}
	}
	return err
}

// compare takes the places that are dead or no longer wanted off the list, and returns them beside those that the list lacks.
func (k *pool) compare() (missing, unwanted []*place) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, p := range k.demand.share(k.host.Config.VM.Warm) {
		missing = append(missing, &place{plan: p, role: roleWarm})
	}
	if k.host.takesSnapshots() {
		for _, p := range k.demand.share(k.host.Config.VM.Spare) {
			missing = append(missing, &place{plan: p, role: roleSpare})
		}
	}
	k.places = slices.DeleteFunc(k.places, func(p *place) bool {
		// A snapshot that was found damaged, or replaced, takes its VMs with it.
		sound := !p.lost() && (!p.made() || p.vm.from == nil || p.vm.from.Check() == nil)
		if i := slices.IndexFunc(missing, func(m *place) bool { return m.role == p.role && m.plan.key == p.plan.key }); sound && i >= 0 {
			missing = slices.Delete(missing, i, i+1)
			return false
		} else if sound && time.Now().Before(p.promised) {
			return false
		}
		unwanted = append(unwanted, p)
		return true
	})
	return missing, unwanted
}

// warmUp rehearses in a restored VM too, which makes the pages that a start writes its own.
func (k *pool) warmUp(ctx context.Context, p plan) (*Machine, error) {
	m, err := k.host.obtain(ctx, p, nil)
	if err != nil {
		return nil, err
	}
	if err := m.rehearse(ctx); err != nil {
		return nil, errors.Join(err, m.Destroy())
	}
	k.noteUse(p, m)
	return m, nil
}
