package jobs

import (
	"context"
	"errors"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// record runs under the attempt's lock.
func (s *Service) record(ctx context.Context, a *attempt, events ...event.Event) (err error) {
	if a.outcome != nil {
		return store.ErrStale
	}
	if a.record == nil {
		a.record, err = s.openRecord(ctx, a.job, a.claimed)
	}
	for _, e := range events {
		if err == nil {
			err = s.conceal(ctx, a, e)
		}
		if err == nil {
			s.metrics.Event(&e)
			err = a.record.Append(e)
		}
	}
	a.unrecorded = a.unrecorded || err != nil
	return err
}

// openRecord begins the record of a job's present attempt.
func (s *Service) openRecord(ctx context.Context, job store.Job, began time.Time) (*joblog.Writer, error) {
	about, err := s.provenance(ctx, job, job.Attempt)
	if err != nil {
		return nil, err
	}
	w, err := s.archive.Own(job.ID, job.Attempt).Create(s.config.Limits.Log)
	if err != nil {
		return nil, err
	}
	if job.Attempt > 0 {
		s.follow(job)
	}
	return w, w.Append(event.Event{Time: began.UTC(), Job: &about})
}

// conclude records an attempt's outcome, once, and returns the one that counts.
func (s *Service) conclude(ctx context.Context, a *attempt, outcome event.Outcome) event.Outcome {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.outcome != nil {
		return *a.outcome
	}
	passed := outcome.Conclusion == event.Success
	if ask := a.job.Plan.Ask; passed && ask != nil && ask.OtherImage {
		outcome = event.Outcome{
			Conclusion: event.ActionRequired, Cause: event.CauseApproval,
			Message: "the steps passed, but on " + a.job.Plan.Rights.Image + ", and not on the image that this commit asks for",
		}
	} else if passed && ask != nil && ask.OtherServices {
		outcome = event.Outcome{
			Conclusion: event.ActionRequired, Cause: event.CauseApproval,
			Message: "the steps passed, but with the default branch's services, and not with those that this commit asks for",
		}
	} else if passed && ask != nil && ask.OtherWorker {
		outcome = event.Outcome{
			Conclusion: event.ActionRequired, Cause: event.CauseApproval,
			Message: "the steps passed, but without the architecture or the labels that this commit asks for",
		}
	}
	err := s.record(ctx, a, event.Event{Time: a.endTime(), Finished: &outcome})
	if a.record != nil {
		err = errors.Join(err, a.record.Sync())
	}
	if a.unrecorded = a.unrecorded || err != nil; err != nil && passed {
		outcome = event.Fault(event.CauseRecord, "the job's output could not be recorded: "+err.Error())
	}
	a.outcome = &outcome
	s.metrics.Ended(outcome)
	return outcome
}

func (s *Service) release(ctx context.Context, l store.Lease, teardown event.Teardown) error {
	a, err := s.attempt(l)
	if err != nil {
		return err
	}
	return s.closeRecord(ctx, a, &teardown)
}

// closeRecord hands a record over to be sealed. Without a teardown it stays incomplete.
func (s *Service) closeRecord(ctx context.Context, a *attempt, teardown *event.Teardown) (err error) {
	s.conclude(ctx, a, event.Fault(event.CauseInterrupted, "the runner lost its lease on the job"))
	a.publishing.Wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	s.archive.Unfollow(a.job.ID, a.job.Attempt)
	if a.record != nil {
		// Without its last event, a record that has lost another cannot pass for whole.
		if teardown != nil && !a.unrecorded {
			err = a.record.Append(event.Event{Time: a.endTime(), Teardown: teardown})
		}
		err, a.record = errors.Join(err, a.record.Close()), nil
	}
	s.attempts.Delete(a.lease())
	s.sealer.wake()
	return err
}
