package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// maxHeld bounds the events of a runner that has no job yet. One that connects anew each minute takes days to reach it.
const maxHeld = 4 * units.MiB

var (
	errHeldTooMuch = fmt.Errorf("the runner has caused %s of events, and GitHub has named no job for it", maxHeld)
	errRunnerEnded = errors.New("the runner has ended")
)

// runnerRecords is an actions.Records.
type runnerRecords struct{ *Service }

func (s runnerRecords) Begin(target actions.Target, terms runner.Terms, worker string) actions.Record {
	return &runnerRecord{s: s.Service, target: target, terms: terms, worker: worker, began: time.Now(), stops: make(chan event.Outcome, 1)}
}

// runnerRecord is the record of one of a pool's runners. Once it has a job, it is an attempt like any other.
type runnerRecord struct {
	s      *Service
	target actions.Target
	terms  runner.Terms
	worker string
	began  time.Time
	stops  chan event.Outcome

	mu sync.Mutex
	// held has events as JSON, which copies and measures them, until the record is on the disk.
	held     [][]byte
	heldSize units.Size
	// idle sums the use of the processor meanwhile.
	idle event.Usage
	// destroyed is the time of the VM's last phase.
	destroyed               time.Time
	overflowed, onDisk, end bool
	// attempt is set once there is a row, which can be before there are files.
	attempt *attempt
	// letGo stops renewing the attempt's lease.
	letGo func()
	// secrets are the pool's as the job began, in case they are changed before its log comes.
	secrets credential.Set
}

func (r *runnerRecord) Stops() <-chan event.Outcome { return r.stops }

func (r *runnerRecord) Job() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.attempt == nil {
		return ""
	}
	return r.attempt.job.ID
}

func (r *runnerRecord) stop(outcome event.Outcome) {
	select {
	case r.stops <- outcome:
	default:
	}
}

func unrecorded(err error) event.Outcome {
	return event.Fault(event.CauseRecord, "the job's events could not be recorded: "+err.Error())
}

func (r *runnerRecord) Add(e event.Event) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e.Phase != nil && e.Phase.Name == event.PhaseDestroy {
		r.destroyed = e.Time
	}
	switch {
	case r.end:
		return errRunnerEnded
	case e.Output != nil:
		return errors.New("the log of an Actions job is what GitHub sends, and takes nothing from the VM")
	case r.onDisk:
		err = r.write(context.Background(), e)
	default:
		err = r.hold(e)
	}
	if err != nil {
		r.stop(unrecorded(err))
	}
	return err
}

func (r *runnerRecord) hold(e event.Event) error {
	if u := e.Usage; u != nil {
		r.idle = event.Usage{IntervalMS: r.idle.IntervalMS + u.IntervalMS, CPUMS: r.idle.CPUMS + u.CPUMS}
		return nil
	}
	data, err := json.Marshal(e)
	if e.Console == nil { // which comes once, and has a limit of its own
		r.heldSize += units.Size(len(data))
		if r.heldSize > maxHeld {
			err = errHeldTooMuch
		}
	}
	if err != nil {
		r.overflowed = true
		return err
	}
	r.held = append(r.held, data)
	return nil
}

func (r *runnerRecord) write(ctx context.Context, events ...event.Event) error {
	r.attempt.mu.Lock()
	defer r.attempt.mu.Unlock()
	return r.s.record(ctx, r.attempt, events...)
}

// Name leaves out what the processor did before: that is not the job's doing, and must not count towards its findings.
func (r *runnerRecord) Name(ctx context.Context, registered github.Runner, job actions.Job) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.end:
		return errRunnerEnded
	case r.attempt != nil && r.attempt.job.Plan.Actions.JobID != job.ID:
		return fmt.Errorf("the record is that of GitHub's job %d", r.attempt.job.Plan.Actions.JobID)
	}
	if err := r.open(context.WithoutCancel(ctx), actionsJob(r.target, r.terms, registered, job)); err != nil {
		return err
	}
	r.secrets, err = r.s.poolConfig().Credentials.Load(r.terms.Credentials)
	return err
}

// open makes the row and the files, as far as that has not been done. It returns nil only if nothing has been lost.
func (r *runnerRecord) open(ctx context.Context, job store.Job) error {
	if r.attempt == nil {
		if err := r.lease(ctx, job); err != nil {
			return err
		}
	}
	a := r.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.outcome != nil {
		return store.ErrStale
	}
	if !r.onDisk {
		w, err := r.s.openRecord(ctx, a.job, a.claimed)
		if w == nil {
			return err
		}
		for _, data := range r.held {
			var e event.Event
			if err == nil {
				err = json.Unmarshal(data, &e)
			}
			if err == nil {
				r.s.metrics.Event(&e)
				err = w.Append(e)
			}
		}
		if r.overflowed {
			err = errors.Join(err, errHeldTooMuch)
		}
		a.record, r.held, r.onDisk = w, nil, true
		if err = cmp.Or(err, w.Sync()); err != nil {
			a.unrecorded = true
			r.stop(unrecorded(err))
			return err
		}
	}
	if a.unrecorded {
		return errors.New("the record has lost an event")
	}
	return nil
}

func (r *runnerRecord) lease(ctx context.Context, job store.Job) (err error) {
	r.s.claiming.Lock()
	defer r.s.claiming.Unlock()
	if job, err = r.s.store.AddActionsJobOn(ctx, job, r.worker); err != nil {
		return err
	}
	// The record begins with the VM, so that a search by time finds all its traffic.
	r.attempt = &attempt{job: job, worker: r.worker, claimed: r.began, private: true}
	r.attempt.heard.set(time.Now())
	lease := r.attempt.lease()
	r.s.attempts.Store(lease, r.attempt)

	held, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() { keepLease(held, r.s, lease, func(why event.Stop) { r.stop(why.Outcome) }) })
	r.letGo = func() {
		cancel()
		renewing.Wait()
	}
	return nil
}

// Close gives the outcome and the teardown the time at which the VM was gone, however long GitHub then takes.
func (r *runnerRecord) Close(ctx context.Context, end actions.Ending) error {
	always := context.WithoutCancel(ctx)
	a, gone, err := r.endEvents(always, end)
	if a == nil {
		return err
	}
	defer r.letGo()
	s := r.s
	err = errors.Join(err, s.store.SetFinished(always, a.lease(), gone))

	ended := end.Outcome != nil && end.Outcome.Conclusion != event.Success
	if ended {
		// GitHub is slow to miss a runner, and nothing that it says can change this.
		err = errors.Join(err, r.complete(ctx, *end.Outcome))
	}
	outcome, fetched := r.askGitHub(ctx)
	if ended {
		outcome = *end.Outcome
	}
	if lost := r.write(always, event.Event{Time: time.Now().UTC(), Fetched: &fetched}); lost != nil {
		err = errors.Join(err, lost)
	}
	a.mu.Lock()
	if a.unrecorded && outcome.Conclusion == event.Success {
		outcome = event.Fault(event.CauseRecord, "the job passed, but not all of it could be recorded")
	}
	a.mu.Unlock()
	outcome = s.conclude(always, a, outcome)
	if !ended {
		err = errors.Join(err, r.complete(ctx, outcome))
	}
	teardown := &end.Teardown
	if end.Lost {
		teardown = nil
	}
	return errors.Join(err, s.closeRecord(always, a, teardown))
}

// complete waits out a failing database, or the row would end as interrupted beside a record that says otherwise.
func (r *runnerRecord) complete(shutdown context.Context, outcome event.Outcome) error {
	r.s.flush(shutdown, r.attempt.lease())
	for {
		err := r.s.store.Finish(context.WithoutCancel(shutdown), r.attempt.lease(), outcome)
		if err == nil || errors.Is(err, store.ErrStale) || !sleep(shutdown, renewEvery) {
			return err
		}
	}
}

// endEvents returns no attempt if there is nothing to keep, or it could not be begun.
func (r *runnerRecord) endEvents(ctx context.Context, end actions.Ending) (_ *attempt, gone time.Time, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end || (r.attempt == nil && !end.Used) {
		r.end, r.held = true, nil
		return nil, gone, nil
	}
	unnamed := r.attempt == nil
	if r.end = true; !r.onDisk {
		err = r.open(ctx, actionsJob(r.target, r.terms, end.Runner, actions.Job{}))
	}
	if r.attempt == nil {
		return nil, gone, err
	}
	// A job that is over at once can be named after its VM is gone.
	if gone = cmp.Or(r.destroyed, time.Now().UTC()); gone.Before(r.attempt.job.Started) {
		gone = r.attempt.job.Started
	}
	if unnamed && err == nil && r.idle.IntervalMS > 0 {
		err = r.write(ctx, event.Event{Time: gone, Usage: &r.idle})
	}
	r.attempt.mu.Lock()
	defer r.attempt.mu.Unlock()
	r.attempt.gone, r.attempt.unrecorded = gone, r.attempt.unrecorded || err != nil
	return r.attempt, gone, err
}
