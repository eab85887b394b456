package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// sealPoll is how soon a job is sealed that ended without running, and that no Check is being sent for.
	sealPoll = time.Second
	// sealRetry is the longest wait after a failure.
	sealRetry = 30 * time.Second
	// sealBatch bounds how long a new record waits behind those that an upgrade has found.
	sealBatch = 64
	// lastSeals is how long a shutdown waits for the seals of the jobs that it has ended.
	lastSeals = 10 * time.Second
)

// sealer is what control keeps for sealing records.
type sealer struct {
	ledger *ledger.Ledger
	woken  chan struct{}
	// unrun is held while the record of a job that never ran is written, which the outbox does as well.
	unrun sync.Mutex
}

func (s *sealer) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

// sealRecords seals each of this node's records that nobody is writing, until ctx ends.
func (s *Service) sealRecords(ctx context.Context) {
	s.keepSealing(ctx, s.sealer.woken, func() (int, error) { return s.sealSome(ctx, true) })
}

func (s *Service) keepSealing(ctx context.Context, woken <-chan struct{}, sealSome func() (sealed int, err error)) {
	for failures := 0; ctx.Err() == nil; {
		s.rush.giveWay(ctx)
		sealed, err := sealSome()
		wait := sealPoll
		if err == nil {
			failures = 0
		} else if ctx.Err() == nil {
			s.logOf(err).Error("a record has no seal yet")
			failures++
			wait = min(store.Backoff(failures), sealRetry)
		}
		if sealed > 0 {
			continue
		}
		select {
		case <-ctx.Done():
		case <-woken:
		case <-time.After(wait):
		}
	}
}

// sealLast seals the records of the jobs that a shutdown has ended. What it leaves is sealed at the next start.
func (s *Service) sealLast(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSeals)
	defer cancel()
	if _, err := s.sealSome(ctx, false); err != nil {
		s.logOf(err).Warn("a record will get its seal at the next start")
	}
}

// sealSome seals new records before the many that an upgrade has found.
func (s *Service) sealSome(ctx context.Context, unchainedToo bool) (sealed int, err error) {
	closed, err := s.closedRecords(ctx)
	old := slices.IndexFunc(closed, func(a store.Attempt) bool { return a.Unchained })
	if old < 0 {
		old = len(closed)
	}
	sealed, failed := s.seal(ctx, closed[:old]...)
	if err = errors.Join(err, failed); sealed == 0 && unchainedToo {
		sealed, failed = s.seal(ctx, closed[old:]...)
		err = errors.Join(err, failed)
	}
	return sealed, err
}

// closedRecords keeps claims out, as the database has an attempt a moment before s.attempts does.
func (s *Service) closedRecords(ctx context.Context) (closed []store.Attempt, err error) {
	s.claiming.Lock()
	defer s.claiming.Unlock()
	limit := sealBatch
	for range s.attempts.Range {
		limit++ // an Actions job's stays open for a while after its slot has gone to another
	}
	unsealed, err := s.store.UnsealedBy(ctx, s.store.Node(), limit)
	for _, a := range unsealed {
		if _, open := s.attempts.Load(store.Lease{Job: a.Job, Attempt: a.Number}); !open {
			closed = append(closed, a)
		}
	}
	return closed, err
}

// seal can be done again after any part of it has taken effect. A record that fails holds up no other.
func (s *Service) seal(ctx context.Context, attempts ...store.Attempt) (sealed int, err error) {
	var records []ledger.Unsealed
	for _, a := range attempts {
		if r, failed := s.unsealed(ctx, a); failed != nil {
			err = cmp.Or[error](err, jobError{a.Job, fmt.Errorf("job %s, attempt %d: %w", a.Job, a.Number, failed)})
		} else {
			records = append(records, r)
		}
	}
	entries, failed := s.sealer.ledger.SealAll(ctx, records)
	if err = errors.Join(err, failed); len(entries) == 0 {
		return 0, err
	}
	seals := make([]store.Attempt, len(entries))
	for i, e := range entries {
		seals[i] = store.Attempt{Job: e.Seal.Job, Number: e.Seal.Attempt, Seal: string(e.Seal.Digest)}
	}
	sealed, failed = s.store.SetSeals(ctx, seals)
	return sealed, errors.Join(err, failed)
}

func (s *Service) unsealed(ctx context.Context, a store.Attempt) (r ledger.Unsealed, err error) {
	r.Incomplete = "the runner stopped, or could not write, before the record was closed"
	if r.Job = s.archive.Own(a.Job, a.Number).Opening(); r.Job.ID == a.Job && r.Job.Attempt == a.Number && a.Number > 0 && !a.Unchained {
		return r, nil
	}
	job, err := s.store.Job(ctx, a.Job)
	if err != nil {
		return r, err
	}
	if r.Job, err = s.provenance(ctx, job, a.Number); a.Unchained {
		r.Incomplete = "the job is from before this runner chained its records"
	} else if err == nil && a.Number == 0 {
		err = s.recordUnrun(ctx, job)
	}
	return r, err
}

// recordUnrun writes the record of a job that ended without a VM, unless that has been begun.
func (s *Service) recordUnrun(ctx context.Context, job store.Job) error {
	s.sealer.unrun.Lock()
	defer s.sealer.unrun.Unlock()
	if _, err := os.Stat(s.archive.Own(job.ID, 0).Events()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	w, err := s.openRecord(ctx, job, job.Created)
	if w == nil {
		return err
	}
	return errors.Join(err,
		w.Append(event.Event{Time: job.Finished, Finished: job.Outcome}),
		w.Append(event.Event{Time: job.Finished, Teardown: &event.Teardown{Confirmed: true}}), w.Close())
}

// lastAttempt returns the one whose seal the Check of a completed job shows. Its Job is empty if there is none.
func (s *Service) lastAttempt(ctx context.Context, job store.Job) (store.Attempt, error) {
	if job.State != store.Completed {
		return store.Attempt{}, nil
	}
	attempts, err := s.store.Attempts(ctx, job.ID)
	if err != nil || len(attempts) == 0 {
		return store.Attempt{}, err
	}
	return attempts[len(attempts)-1], nil
}

// logResolved notes the new outcome of a job that never ran, whose record may have been sealed with the old.
func (s *Service) logResolved(ctx context.Context, resolved map[string]event.Outcome) {
	for id, outcome := range resolved {
		action := ledger.Action{Actor: "daemon", Verb: "job.resolve", Target: id, Detail: string(outcome.Conclusion) + ": " + outcome.Message}
		if err := s.sealer.ledger.Act(ctx, action); err != nil {
			s.log.WithField("job", id).WithError(err).Error("the job's new outcome is not in the audit log")
		}
	}
}
