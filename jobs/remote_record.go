package jobs

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// write returns a holding with its lock, for one of the calls that write to its record.
func (d *desk) write(who store.Worker, l link.Lease, until stage) (*holding, error) {
	h, err := d.holding(who, l, until)
	if err != nil {
		return nil, err
	}
	h.writing.Lock()
	if _, err := d.holding(who, l, until); err != nil {
		h.writing.Unlock()
		return nil, err
	}
	return h, nil
}

func (d *desk) answerEvents(ctx context.Context, who store.Worker, b link.Batch) (none link.None, err error) {
	h, err := d.write(who, b.Lease, heldRunning)
	if err != nil {
		return none, err
	}
	defer h.writing.Unlock()
	if h.broken != nil {
		return none, h.broken
	}
	ctx, cancel := detached(ctx)
	defer cancel()
	if err = d.take(ctx, h, b); err != nil && !link.Passing(err) {
		d.log.WithField("job", h.job.ID).WithField("worker", h.holder).WithError(err).Error("the job's record is incomplete")
		h.lose(err)
	}
	return none, err
}

// lose keeps the record from passing for whole, and the job from passing.
func (h *holding) lose(why error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.broken, h.unrecorded = why, true
}

// take records the events of a batch that are new. After a passing error it has recorded none.
func (d *desk) take(ctx context.Context, h *holding, b link.Batch) error {
	if b.First < 0 || b.First > h.taken || len(b.Events) > link.MaxBatch {
		return link.Errorf(link.Refused, "control has %d of the job's events, and refuses %d that follow the first %d", h.taken, len(b.Events), b.First)
	}
	var events []event.Event
	for _, data := range b.Events[min(h.taken-b.First, int64(len(b.Events))):] {
		e, err := link.DecodeEvent(data, len(h.job.Plan.Work.Steps))
		if err != nil {
			return err
		}
		// Searches go by time, so a worker's clock may not move an event out of its attempt.
		if now := time.Now(); e.Time.After(now) {
			e.Time = now
		} else if e.Time.Before(h.claimed) {
			e.Time = h.claimed
		}
		e.Time = e.Time.UTC()
		events = append(events, e)
	}
	if err := d.prepare(ctx, h.attempt, b.Inside || slices.ContainsFunc(events, d.bringsPrivate)); err != nil {
		return err
	}
	for _, e := range events {
		if err := h.allowance.Spend(e); err != nil {
			return err
		}
	}
	if err := d.events(ctx, h.lease(), events...); link.Passing(err) {
		return link.Errorf(link.Failed, "%v", err)
	} else if err != nil {
		return err
	}
	h.taken += int64(len(events))
	return nil
}

// prepare does what recording needs the database for. That can be tried again, where an append that has failed cannot.
func (s *Service) prepare(ctx context.Context, a *attempt, private bool) (err error) {
	if _, err := s.held(ctx, a.lease()); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.outcome != nil {
		return store.ErrStale
	}
	if a.record == nil {
		if a.record, err = s.openRecord(ctx, a.job, a.claimed); err != nil && (a.record != nil || errors.As(err, new(*fs.PathError))) {
			return link.Errorf(link.Failed, "%v", err)
		}
	}
	if err == nil && private {
		err = s.closePage(ctx, a)
	}
	return err
}

func (d *desk) answerFinish(ctx context.Context, who store.Worker, f link.Finish) (none link.None, err error) {
	h, err := d.write(who, f.Lease, heldFinished)
	if err != nil {
		return none, err
	}
	defer h.writing.Unlock()
	ctx, cancel := detached(ctx)
	defer cancel()
	switch d.stageOf(h) {
	case heldFinished:
		return none, nil
	case heldRunning:
		if f.Outcome, err = d.vet(ctx, h, f); err != nil {
			return none, err
		}
		h.endSource()
		d.advance(h, heldFinishing)
	}
	// A lease that is stale by now may be so because an earlier try has taken effect.
	if err = d.finish(ctx, h.lease(), f.Outcome); err == nil || errors.Is(err, store.ErrStale) {
		d.advance(h, heldFinished)
	}
	return none, err
}

// vet returns the outcome that counts for a worker's.
func (d *desk) vet(ctx context.Context, h *holding, f link.Finish) (event.Outcome, error) {
	o := f.Outcome
	if err := link.CheckOutcome(o); err != nil {
		return o, err
	}
	if err := d.prepare(ctx, h.attempt, false); link.Passing(err) {
		return o, err
	} else if err != nil {
		h.lose(err)
	}
	if h.broken == nil && f.Events != h.taken {
		h.lose(link.Errorf(link.Refused, "control has %d of the job's %d events", h.taken, f.Events))
	}
	switch {
	case h.broken != nil && o.Conclusion == event.Success:
		return unrecordedOutcome(h.broken), nil
	case o.Cause == event.CauseInterrupted && h.job.Attempt > freeAttempts:
		o.Cause = event.CauseVMLost
	}
	return o, nil
}

func unrecordedOutcome(why error) event.Outcome {
	return event.Fault(event.CauseRecord, "the job's output could not be recorded: "+why.Error())
}

func (d *desk) answerRelease(ctx context.Context, who store.Worker, r link.Release) (none link.None, err error) {
	h, err := d.write(who, r.Lease, heldReleased)
	if err != nil {
		return none, err
	}
	defer h.writing.Unlock()
	if stage := d.stageOf(h); stage == heldReleased {
		return none, nil
	} else if stage < heldFinished {
		// It would be off the worker's count, and still be running.
		return none, link.Errorf(link.Refused, "the job cannot be released before it has finished")
	} else if err := link.CheckTeardown(r.Teardown); err != nil {
		return none, err
	}
	ctx, cancel := detached(ctx)
	defer cancel()
	d.advance(h, heldReleased)
	if err := d.release(ctx, h.lease(), r.Teardown); err != nil {
		return none, link.Errorf(link.Failed, "%v", err)
	}
	return none, nil
}
