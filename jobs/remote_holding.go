package jobs

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// overtime is how long beyond its time limit a job may keep its lease. Building or pulling its image is not under that limit.
	overtime = 3 * time.Hour
	// freeAttempts is how many of a job's may end without a fault. Otherwise a worker could have it written to disk for ever.
	freeAttempts = 10
)

// stage is how far a worker has come with a lease.
type stage int

const (
	// heldOffered lasts until the worker's first word about it.
	heldOffered stage = iota
	heldRunning
	// heldFinishing says that the outcome is on the record, and heldFinished that it is in the database.
	heldFinishing
	heldFinished
	heldReleased
)

// holding is an attempt that is in the hands of a worker in another process.
type holding struct {
	*attempt
	holder, claim string
	latest        time.Time
	// ctx ends when the lease is lost, and needsSource also with the job's outcome.
	ctx, needsSource context.Context
	end, endSource   context.CancelFunc
	// packing bounds the gits that one job has running. A retry may come before control has seen the first try fail.
	packing chan struct{}

	// The desk's lock guards these.
	stage stage
	offer *link.Assignment

	// writing guards the rest, and keeps events, finish and release in order.
	writing   sync.Mutex
	taken     int64
	allowance *link.Allowance
	// broken is why an event is not on the record. No later one gets there.
	broken error
}

func newHolding(a *attempt, worker, claim string, offer link.Assignment) *holding {
	h := &holding{
		attempt: a, holder: worker, claim: claim, latest: a.claimed.Add(offer.Spec.Rights.Timeout + overtime), packing: make(chan struct{}, 2),
		offer: &offer, allowance: link.NewAllowance(offer.Limits),
	}
	h.ctx, h.end = context.WithCancel(context.Background())
	h.needsSource, h.endSource = context.WithCancel(h.ctx)
	return h
}

// watch ends what the database's own watch over leases does not see, or sees later than it could.
func (d *desk) watch(ctx context.Context) {
	var ending sync.WaitGroup
	defer ending.Wait()
	for sleep(ctx, d.leaseTime/60) {
		for _, h := range d.holdings() {
			if end := d.judge(ctx, h); end != nil {
				ending.Go(func() {
					h.writing.Lock()
					defer h.writing.Unlock()
					if _, closed := d.attempt(h.lease()); closed == nil {
						end()
					}
				})
			}
		}
	}
}

// judge drops a holding that is over, and returns what is then to be done about its attempt.
func (d *desk) judge(ctx context.Context, h *holding) (end func()) {
	revoked := d.server.Revoked(h.holder)
	d.mu.Lock()
	defer d.mu.Unlock()
	switch silence := h.heard.since(h.claimed); {
	case revoked && h.stage < heldFinished:
		end = func() {
			d.takeBack(ctx, h.attempt, event.Fault(event.CauseInterrupted, "the worker "+h.holder+" was revoked"), nil)
		}
	case h.stage == heldOffered && silence > d.pickupTime && h.job.Attempt <= freeAttempts:
		end = func() {
			d.takeBack(ctx, h.attempt, event.Fault(event.CauseInterrupted, "the worker "+h.holder+" did not begin the job"), nil)
		}
	case h.stage < heldFinished && d.lost(h) && h.renewed.since(h.claimed) <= d.leaseTime*4/3:
		// It counts against the worker until the database has let the job go.
		h.end()
		return nil
	case revoked, d.lost(h), h.stage >= heldFinished && silence > d.leaseTime:
		end = func() {
			d.log.WithField("job", h.job.ID).WithField("worker", h.holder).Warn("job lost its worker")
			d.abandon(ctx, h.attempt)
		}
	default:
		return nil
	}
	h.end()
	delete(d.accounts[h.holder].held, h.lease())
	return end
}

// takeBack ends an attempt in its worker's place. If the database does not take that, the lease runs out.
func (d *desk) takeBack(ctx context.Context, a *attempt, outcome event.Outcome, teardown *event.Teardown) {
	ctx, cancel := detached(ctx)
	defer cancel()
	log := d.log.WithField("job", a.job.ID)
	if err := errors.Join(d.finish(ctx, a.lease(), outcome), d.closeRecord(ctx, a, teardown)); err != nil && !errors.Is(err, store.ErrStale) {
		log = log.WithField("store", err)
	}
	log.WithField("error", outcome.Message).Warn("job was taken back")
}
