package jobs

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// claimWait is how long a claim waits for a job before the worker measures its room again.
	claimWait = time.Second
	// payloadAge outlasts the time in which GitHub can redeliver.
	payloadAge = 7 * 24 * time.Hour
)

// control is all that a worker can ask. Every call but claim returns
// store.ErrStale, and does nothing, for a lease that is no longer held.
type control interface {
	// claim leases a job whose disk fits in room. After a short wait it returns store.ErrNoJob.
	claim(ctx context.Context, room units.Size) (assignment, error)
	renew(ctx context.Context, l store.Lease) (cancel bool, err error)
	// source writes a git pack of the job's commit.
	source(ctx context.Context, l store.Lease, w io.Writer) error
	// events returns once they are on the record.
	events(ctx context.Context, l store.Lease, events ...event.Event) error
	finish(ctx context.Context, l store.Lease, outcome event.Outcome) error
}

// assignment is all that a worker learns of a job.
type assignment struct {
	lease  store.Lease
	spec   jobfile.Spec
	commit string
}

func (s *Service) claim(ctx context.Context, room units.Size) (assignment, error) {
	// A claim that is under way is not abandoned: its job would wait out a whole lease.
	job, err := s.store.Claim(context.WithoutCancel(ctx), room)
	if errors.Is(err, store.ErrNoJob) {
		select {
		case <-s.queued:
		case <-ctx.Done():
		case <-time.After(claimWait):
		}
	}
	if err != nil {
		return assignment{}, err
	}
	job.Plan.Variables["FIREBREAK_JOB_ID"] = job.ID
	return assignment{store.Lease{Job: job.ID, Attempt: job.Attempt}, job.Plan.Spec, job.HeadSHA}, nil
}

func (s *Service) wakeClaim() {
	select {
	case s.queued <- struct{}{}:
	default:
	}
}

func (s *Service) renew(ctx context.Context, l store.Lease) (bool, error) {
	return s.store.Renew(ctx, l)
}

func (s *Service) source(ctx context.Context, l store.Lease, w io.Writer) error {
	if err := s.store.Holds(ctx, l); err != nil {
		return err
	}
	job, err := s.store.Job(ctx, l.Job)
	if err != nil {
		return err
	}
	return s.mirrors.Of(job.RepositoryID).Pack(ctx, source.Want{Commit: job.HeadSHA, Merge: job.Plan.Merge, Depth: job.Plan.Work.Checkout.Depth}, w)
}

func (s *Service) events(ctx context.Context, l store.Lease, events ...event.Event) error {
	if err := s.store.Holds(ctx, l); err != nil {
		return err
	}
	record, err := s.record(l)
	for _, e := range events {
		if err == nil {
			err = record.Append(e)
		}
	}
	return err
}

func (s *Service) record(l store.Lease) (*joblog.Writer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if record, ok := s.records[l]; ok {
		return record, nil
	}
	record, err := joblog.Of(s.config.StateDir, l.Job, l.Attempt).Create(s.config.Limits.Log)
	if err == nil {
		s.records[l] = record
	}
	return record, err
}

func (s *Service) finish(ctx context.Context, l store.Lease, outcome event.Outcome) error {
	err := s.events(ctx, l, event.Event{Time: time.Now().UTC(), Finished: &outcome})
	s.mu.Lock()
	record, open := s.records[l]
	delete(s.records, l)
	s.mu.Unlock()
	if open {
		err = errors.Join(err, record.Close())
	}
	if err != nil && outcome.Conclusion == event.Success {
		outcome = event.Fault(event.CauseRecord, "the job's output could not be recorded: "+err.Error())
	}
	return s.store.Finish(ctx, l, outcome)
}

// keepUp takes back leases that have run out, and prunes old payloads.
func (s *Service) keepUp(ctx context.Context) {
	leases, payloads := time.NewTicker(store.LeaseTime/6), time.NewTicker(time.Hour)
	defer leases.Stop()
	defer payloads.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-leases.C:
			err = s.expireLeases(ctx, false)
		case <-payloads.C:
			err = s.store.PrunePayloads(ctx, payloadAge)
		}
		if err != nil && ctx.Err() == nil {
			s.log.WithError(err).Error("upkeep of the database failed")
		}
	}
}

func (s *Service) expireLeases(ctx context.Context, all bool) error {
	expired, err := s.store.ExpireLeases(ctx, all)
	for _, id := range expired {
		s.log.WithField("job", id).Warn("job lost its worker")
	}
	return err
}
