package jobs

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// claimWait is how long a claim waits for a job before the worker measures its room again.
	claimWait = time.Second
	// outputRounds makes new output within a step worth an update less often than a new step is.
	outputRounds = 6
)

var errNoRoom = fmt.Errorf("%w that fits", store.ErrNoJob)

// control is all that a worker can ask. Every call about a lease returns
// store.ErrStale, and does nothing, if that is no longer held.
type control interface {
	// claim leases the job whose turn it is, if that fits. Otherwise, after a wait that ctx can cut short, it returns store.ErrNoJob.
	claim(ctx context.Context, free room) (assignment, error)
	// expected waits until jobs are likely to be queued soon, and returns their VMs' shapes. It promises nothing.
	expected(ctx context.Context) ([]machine.Shape, error)
	renew(ctx context.Context, l store.Lease) (cancel bool, err error)
	// source writes a git pack of the job's commit.
	source(ctx context.Context, l store.Lease, w io.Writer) error
	// events returns once they are on the record.
	events(ctx context.Context, l store.Lease, events ...event.Event) error
	finish(ctx context.Context, l store.Lease, outcome event.Outcome) error
	// release follows finish, and says what became of the job's VM. It closes the record.
	release(ctx context.Context, l store.Lease, teardown event.Teardown) error
}

// assignment is all that a worker learns of a job.
type assignment struct {
	lease  store.Lease
	spec   jobfile.Spec
	commit string
}

// attempt is control's side of a lease. It spares each piece of output a look at the database.
type attempt struct {
	job store.Job
	// worker names the only one that may touch it.
	worker     string
	claimed    time.Time
	publishing sync.WaitGroup
	// heard is when its worker last called, and renewed when its lease was last extended.
	heard, renewed moment

	mu     sync.Mutex
	record *joblog.Writer
	// public says that the page is open to anyone, and private that it may never be.
	public, private bool
	// posted is when the Check was last told to show progress.
	posted time.Time
	// began says that the first step has, and owed that the Check has yet to be told.
	began, owed bool
	// outcome ends the worker's events. A worker that calls finish again cannot change it.
	outcome *event.Outcome
	// unrecorded says that an event did not reach the disk.
	unrecorded bool
	// gone is when the VM of an Actions job was, which is before its outcome is known.
	gone time.Time
}

func (a *attempt) lease() store.Lease { return store.Lease{Job: a.job.ID, Attempt: a.job.Attempt} }

// endTime is that of the outcome and the teardown.
func (a *attempt) endTime() time.Time { return cmp.Or(a.gone, time.Now().UTC()) }

// claim is for the worker in this process.
func (s *Service) claim(ctx context.Context, free room) (assignment, error) {
	return s.claimFor(ctx, s.dispatcher.ownWorker(), free)
}

// claimFor returns a job even if ctx has ended while it was being leased. The caller must then see to it.
func (s *Service) claimFor(ctx context.Context, who store.Worker, free room) (assignment, error) {
	got := s.await(ctx, who, free)
	if got.err != nil {
		return assignment{}, got.err
	}
	job := got.attempt.job
	job.Plan.Variables["FIREBREAK_JOB_ID"] = job.ID
	job.Plan.Credentials = s.credentialsFor(job)
	job.Plan.Cache.Scope = cacheScope(job)
	return assignment{got.attempt.lease(), job.Plan.Spec, job.HeadSHA}, nil
}

func (s *Service) credentialsFor(job store.Job) []string {
	return s.config.Now().Credentials.For(job.Repository, job.CredentialTrust())
}

func (s *Service) attempt(l store.Lease) (*attempt, error) {
	if a, held := s.attempts.Load(l); held {
		return a.(*attempt), nil
	}
	return nil, store.ErrStale
}

func (s *Service) renew(ctx context.Context, l store.Lease) (bool, error) {
	a, err := s.attempt(l)
	if err != nil {
		return false, err
	}
	a.mu.Lock()
	owed := a.owed && a.outcome == nil
	a.owed = false
	a.mu.Unlock()
	if owed {
		s.postProgress(ctx, l)
	}
	return s.extend(ctx, a)
}

func (s *Service) source(ctx context.Context, l store.Lease, w io.Writer) error {
	a, err := s.held(ctx, l)
	if err != nil {
		return err
	}
	a.mu.Lock()
	finished := a.outcome != nil
	a.mu.Unlock()
	if finished {
		return store.ErrStale
	}
	return s.pack(ctx, a.job, w)
}

func (s *Service) events(ctx context.Context, l store.Lease, events ...event.Event) error {
	a, err := s.readyFor(ctx, l, events)
	if err != nil {
		return err
	}
	a.mu.Lock()
	err = s.record(ctx, a, events...)
	var news, underWay bool
	for _, e := range events {
		switch {
		case e.StepStarted != nil && !a.began:
			// The step has not been sent yet. Its first sign of life, or the next renewal, tells the Check.
			a.began, a.owed = true, true
		case e.StepStarted != nil, e.Output != nil, e.StepFinished != nil:
			underWay = true
			news = news || a.owed || e.StepStarted != nil || (e.Output != nil && time.Since(a.posted) > outputRounds*s.progressEvery)
		}
	}
	if news {
		// A fleet leaves it to the next renewal, so that a short job costs no transaction for it.
		a.posted, a.owed, news = time.Now(), s.config.Fleet(), !s.config.Fleet()
	}
	a.mu.Unlock()
	if underWay {
		s.rush.end(l)
	}
	if err == nil && news {
		s.postProgress(ctx, l)
	}
	return err
}

func (s *Service) postProgress(ctx context.Context, l store.Lease) {
	if err := s.store.PostProgress(ctx, l.Job, s.progressEvery); err != nil {
		s.log.WithField("job", l.Job).WithError(err).Warn("the Check will not show this progress")
	}
}

func (s *Service) finish(ctx context.Context, l store.Lease, outcome event.Outcome) error {
	a, err := s.held(ctx, l)
	if err != nil {
		return err
	}
	s.rush.end(l)
	outcome = s.conclude(ctx, a, outcome)
	s.findAnnotations(ctx, a.job, s.archive.Own(l.Job, l.Attempt))
	s.findNews(ctx, a.job)
	s.flush(ctx, l)
	// A bucket that hangs may have used up the caller's time.
	ctx, cancel := detached(ctx)
	defer cancel()
	return s.store.Finish(ctx, l, outcome)
}
