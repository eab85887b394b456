package jobs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// burst, with the default budget of one request a second, stays within GitHub's 80 writes a minute.
	burst = 20
	// outboxPoll is how soon a letter is sent that has only become due, or that another process has posted.
	outboxPoll = 250 * time.Millisecond
)

// sender writes the Checks of one installation, one request at a time as GitHub advises.
type sender struct {
	*Service
	installation int64
	budget       *rate.Limiter
	active       atomic.Bool
	// stored is what the database has for the Check that is being written. If it has anything else, another node is writing too.
	stored store.Check
}

// sendChecks empties the outbox until ctx ends.
func (s *Service) sendChecks(ctx context.Context) {
	var sending sync.WaitGroup
	defer sending.Wait()
	senders := map[int64]*sender{}
	for ctx.Err() == nil {
		s.rush.giveWay(ctx)
		installations, err := s.store.Addressees(ctx)
		if err != nil && ctx.Err() == nil {
			s.log.WithError(err).Error("the outbox cannot be read")
		}
		for _, id := range installations {
			if senders[id] == nil {
				senders[id] = &sender{Service: s, installation: id, budget: rate.NewLimiter(rate.Limit(s.config.GitHub.RequestsPerHour)/3600, burst)}
			}
			if to := senders[id]; to.active.CompareAndSwap(false, true) {
				sending.Go(func() {
					defer to.active.Store(false)
					to.drain(ctx)
				})
			}
		}
		select {
		case <-ctx.Done():
		case <-s.store.OutboxChanged():
		case <-time.After(outboxPoll):
		}
	}
}

// drain sends until no letter is due, or the budget or GitHub says to wait. A letter is
// chosen only when it can go at once, so a result that comes during a wait goes first.
func (s *sender) drain(ctx context.Context) {
	for ctx.Err() == nil && s.budget.Tokens() >= 1 && s.github.Holds.Left(s.installation) == 0 {
		least := store.Later
		if s.canSpare() {
			least = store.Progress
		}
		letter, err := s.store.NextLetter(ctx, s.installation, least)
		if errors.Is(err, store.ErrNoJob) {
			return
		} else if err == nil {
			err = s.send(ctx, letter)
		}
		if err == nil {
			continue
		} else if errors.As(err, &github.RateLimited{}) || ctx.Err() != nil {
			return
		}
		log := s.log.WithField("job", letter.Job).WithError(err)
		if wait := inFlight(0); errors.As(err, &wait) {
			err = s.store.Postpone(ctx, letter, time.Duration(wait))
		} else if errors.Is(err, github.ErrUninstalled) {
			log.Warn("the Check waits for the App to be installed again")
			err = s.store.Park(ctx, letter)
		} else {
			log.Warn("the Check will be tried again")
			err = s.store.Postpone(ctx, letter, store.Backoff(letter.Failures))
		}
		if err != nil || letter.Job == "" {
			sleep(ctx, store.Backoff(3)) // the database is failing
		}
	}
}

// inFlight is how much longer a write that has not arrived still might.
type inFlight time.Duration

func (inFlight) Error() string { return "an earlier write may still arrive" }

// canSpare keeps half of the burst for what matters.
func (s *sender) canSpare() bool { return s.budget.Tokens() >= burst/2 }

// spend counts a request against the budget. The few that one letter takes may overdraw it.
func (s *sender) spend() { s.budget.Reserve() }

// send makes one write that brings a job's Check nearer to the job as it is now.
func (s *sender) send(ctx context.Context, letter store.Letter) error {
	job, err := s.store.Job(ctx, letter.Job)
	if err == nil && !job.Check.Unsure.IsZero() {
		err = s.lookUp(ctx, &job)
	}
	s.stored = job.Check
	if err != nil {
		return err
	}
	if job.Check.ID == 0 && !job.Current {
		// GitHub goes by the newest Check of a name, and the newer run's may be there already.
		return s.store.Sent(ctx, letter, job.Check, false)
	}
	last, err := s.lastAttempt(ctx, job)
	if err != nil {
		return err
	}
	// Sealing such a job is quick, and spares its Check a second write. The letter stays, and is taken again.
	if last.Job != "" && last.Number == 0 && last.Seal == "" {
		if _, err := s.seal(ctx, last); err == nil {
			return nil
		}
	}
	if job.Check.ID == 0 {
		if job.Check.Name, err = s.checkName(ctx, job); err != nil {
			return err
		}
	}
	// With requests to spare, a Check is seen to be queued even if its job started at once.
	announce := job.Check.ID == 0 && job.State == store.Running && s.canSpare()
	dir, err := s.filesForCheck(ctx, job)
	if err != nil {
		return err
	}
	found, err := s.annotationsOf(ctx, job, dir, last.Seal != "")
	if err != nil {
		return err
	}
	check, annotations := s.checkOf(job, dir, last.Seal, found.LeftOut), found.List
	if announce {
		check.Status, check.StartedAt = github.Queued, time.Time{}
	}
	left := annotations[min(job.Check.Annotated, len(annotations)):]
	check.Output.Annotations = left[:min(len(left), github.MaxAnnotations)]

	err = s.write(ctx, &job, check)
	if errors.Is(err, github.ErrRejected) && len(check.Output.Annotations) > 0 {
		check.Output.Annotations, annotations = nil, nil
		err = s.write(ctx, &job, check)
	}
	if errors.Is(err, github.ErrRejected) {
		// A bare conclusion is better than a Check that never completes.
		s.log.WithField("job", job.ID).WithError(err).Warn("the Check goes without its report")
		check.Output = &github.Output{Title: "See `firebreak jobs show " + job.ID + "`", Summary: "GitHub did not accept this job's report.\n" + footer(job.ID, "", last.Seal)}
		check.DetailsURL = ""
		check.Buttons = []github.Button{} // nobody may approve what is not shown
		err = s.write(ctx, &job, check)
	}
	if err != nil {
		return err
	}
	return s.store.Sent(context.WithoutCancel(ctx), letter, job.Check, announce || job.Check.Annotated < len(annotations))
}

// write notes beforehand each request that would do harm if it were repeated: a creation, or one that adds annotations.
func (s *sender) write(ctx context.Context, job *store.Job, check github.Check) (err error) {
	once := job.Check.ID == 0 || len(check.Output.Annotations) > 0
	if once {
		job.Check.Unsure = time.Now()
		if err := s.store.BeginWrite(ctx, job.ID, s.stored, job.Check); err != nil {
			return err
		}
		s.stored = job.Check
	}
	var known github.Known
	if s.spend(); job.Check.ID == 0 {
		known, err = s.github.CreateCheck(ctx, onGitHub(job.Trigger), check)
	} else {
		known, err = s.github.UpdateCheck(ctx, onGitHub(job.Trigger), job.Check.ID, check)
	}
	switch job.Check.Unsure = (time.Time{}); {
	case err == nil:
		job.Check.ID, job.Check.Annotated = known.ID, job.Check.Annotated+len(check.Output.Annotations)
	case once && github.HadNoEffect(err):
		err, s.stored = errors.Join(err, s.store.BeginWrite(ctx, job.ID, s.stored, job.Check)), job.Check
	}
	return err
}

// lookUp asks GitHub what became of such a request.
func (s *sender) lookUp(ctx context.Context, job *store.Job) (err error) {
	var known github.Known
	if s.spend(); job.Check.ID == 0 {
		known, err = s.github.FindCheck(ctx, onGitHub(job.Trigger), github.Check{Name: job.Check.Name, HeadSHA: job.HeadSHA, ExternalID: job.ID})
	} else {
		known, err = s.github.GetCheck(ctx, onGitHub(job.Trigger), job.Check.ID)
	}
	if err != nil {
		return err
	}
	arrived := known.ID != job.Check.ID || known.Output.Annotations != job.Check.Annotated
	if left := s.landingTime - time.Since(job.Check.Unsure); !arrived && left > 0 {
		return inFlight(left)
	}
	was := job.Check
	job.Check.ID, job.Check.Annotated, job.Check.Unsure = known.ID, known.Output.Annotations, time.Time{}
	return s.store.BeginWrite(ctx, job.ID, was, job.Check)
}

// checkName keeps a fork's run from covering a trusted one of the same commit, since GitHub shows only the newest Check of a name.
func (s *sender) checkName(ctx context.Context, job store.Job) (string, error) {
	if job.Trust == store.Trusted {
		return job.Name, nil
	}
	switch twin, err := s.store.CurrentJob(ctx, job.Commit, job.Name, store.Trusted); {
	case errors.Is(err, store.ErrNoJob):
		return job.Name, nil
	case err == nil && isTrustedRun(twin):
		return job.Name + " (untrusted)", nil
	default:
		return job.Name, err
	}
}
