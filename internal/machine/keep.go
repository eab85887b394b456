package machine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/snapshot"
	"github.com/firebreak-ci/firebreak/rootfs"
)

const (
	// roundEvery is how soon a VM that died in the pool, or could not be made, is replaced when no job comes.
	roundEvery = 30 * time.Second
	// retrySnapshot keeps a snapshot that cannot be made from costing each job a second boot.
	retrySnapshot = 5 * time.Minute
)

// Keep makes snapshots and fills the pool in the background, until stop is called, which leaves no VM of the pool behind.
// warn hears of what goes wrong there. None of that fails a job.
func (h *Host) Keep(ctx context.Context, warn func(string)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	k := &pool{host: h, ctx: ctx, changed: make(chan struct{}, 1)}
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
	h, failed, said := k.host, map[snapshot.Key]time.Time{}, ""
	// Until jobs show otherwise, they are taken to have the default shape.
	d := h.Config.Jobs.Defaults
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
		err := errors.Join(k.makeSnapshots(failed), k.refill())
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

func (k *pool) makeSnapshots(failed map[snapshot.Key]time.Time) (err error) {
	k.mu.Lock()
	lacking := k.lacking
	k.lacking = nil
	k.mu.Unlock()
	for key, when := range failed {
		if time.Since(when) > retrySnapshot {
			delete(failed, key)
		}
	}
	for _, p := range lacking {
		if _, recently := failed[p.key]; recently {
			continue
		}
		if problem := k.host.snapshot(k.ctx, p); problem != nil {
			failed[p.key], err = time.Now(), errors.Join(err, fmt.Errorf("no snapshot of %s could be made: %w", p.Image, problem))
		}
	}
	return err
}

// refill makes the pool what demand asks for, one VM at a time.
func (k *pool) refill() (err error) {
	h := k.host
	missing, unwanted := k.compare()
	k.discard(unwanted...)
	for _, p := range missing {
		produce := func(ctx context.Context) (*Machine, error) { return h.launchSpare(ctx, p.plan) }
		if p.role == roleWarm {
			produce = func(ctx context.Context) (*Machine, error) { return k.warmUp(ctx, p.plan) }
		} else if _, err := h.snapshots().Find(p.plan.key); err != nil {
			continue // the next job boots, and asks for it
		}
		k.mu.Lock()
		result := k.add(p, produce)
		k.mu.Unlock()
		switch problem := <-result; {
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
	if m.Info.Start == event.StartCold && k.host.takesSnapshots() {
		k.wantSnapshot(p)
	}
	if err := m.rehearse(ctx); err != nil {
		return nil, errors.Join(err, m.Destroy())
	}
	return m, nil
}
