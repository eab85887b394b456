package actions

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// namingTimeout is how long a job is held back for GitHub to say which it is.
	namingTimeout = 10 * time.Minute
	// pickUpTime is more than the minute after which GitHub takes a job back from a runner that has not picked it up.
	pickUpTime = 90 * time.Second
	// silentTime is how long a job must stay on a runner to be admitted though the guest has not said that it has it.
	// Until one or the other, the runner can still get another.
	silentTime = 5 * time.Minute
	// doubtTime is how long GitHub must keep to a job that is not the one that the guest says.
	doubtTime  = 2 * time.Minute
	heldClaims = 4
)

var errOtherRun = errors.New("it reports a job of another run than the runner says")

// recordError marks an error of Record.Name.
type recordError struct{ error }

// isOwn reports whether GitHub says that a job is on this runner. Ids are unique only within a scope.
func (l *life) isOwn(job github.WorkflowJob) bool {
	return l.id != 0 && job.RunnerID == l.id && (job.RunnerName == "" || job.RunnerName == l.name) &&
		(l.pool.Covers(job.Repository.FullName) || job.RunnerName == l.name) &&
		(job.Status == github.JobInProgress || job.Status == github.JobCompleted)
}

// fitsHint is false for a job that GitHub has taken back and is late to say so. The guest's word can only hold a job back, for a while.
func (l *life) fitsHint(job github.WorkflowJob) bool {
	return l.hint == nil || l.hint.RunID <= 0 || l.hint.RunID == job.RunID || time.Since(l.hintedAt) > doubtTime
}

// rank orders the jobs that GitHub reports for one runner. Only the highest can be admitted.
func (l *life) rank(job github.WorkflowJob) int {
	switch {
	case !l.isOwn(job):
		return 0
	case job.Status != github.JobInProgress:
		return 1
	case !l.fitsHint(job):
		return 2
	}
	return admissible
}

const admissible = 3

// hear takes a report of any job. It needs the lock.
func (l *life) hear(job github.WorkflowJob) {
	known, claimed := l.claims[job.ID]
	switch {
	case !l.isOwn(job), known.Status == job.Status, known.Status == github.JobCompleted:
		return
	case l.job.ID != 0 && l.job.ID != job.ID, !claimed && len(l.claims) >= heldClaims:
		return
	}
	if l.claims[job.ID] = job; job.Status == github.JobCompleted && l.completed.IsZero() {
		l.completed = time.Now()
	}
	if l.news.ring(); l.phase < busy || l.phase == busy && !claimed {
		l.enter(busy)
	}
	l.fresh = true
}

// hold is a step for a runner whose job is held back.
func (l *life) hold(ctx context.Context, now view) (wake time.Time, over bool) {
	deadline := now.since.Add(namingTimeout)
	if !time.Now().Before(deadline) {
		// Without a job that has reached the guest, this is an idle runner, which goes only if GitHub agrees or keeps calling it busy.
		if l.hint == nil {
			if !l.mayAsk() {
				return l.askAt, false
			}
			if err := l.deregister(ctx); err != nil && !errors.Is(err, github.ErrBusy) {
				l.asked(err)
				return l.askAt, false
			}
		}
		l.giveUp(now)
		return wake, true
	}
	if due := now.since.Add(pickUpTime); l.hint == nil && time.Now().Before(due) {
		return due, false
	}
	if !l.mayName() {
		return earlier(deadline, l.askAt), false
	}
	step, cancel := lasting(ctx)
	defer cancel()
	job, err := l.identify(step)
	l.locked(func() { now = l.view() })
	switch {
	case job.Status == github.JobInProgress && l.hint == nil && time.Since(now.since) < silentTime:
	case job.Status == github.JobInProgress && !l.fitsHint(job):
		err = cmp.Or(err, errOtherRun)
	case job.Status == github.JobInProgress:
		if over, err = l.admit(ctx, step, job); err == nil {
			return time.Now(), over
		}
	case err != nil:
	case job.Status == github.JobCompleted:
		if !now.completed.IsZero() && time.Since(now.completed) >= lingerTimeout {
			if err = l.deregister(ctx); err == nil {
				return wake, true
			}
		}
	case l.hint == nil:
		err = l.checkBusy(ctx)
	}
	l.obstacle = err
	l.asked(err)
	return earlier(deadline, l.askAt), false
}

// mayName is mayAsk, except that news from GitHub is worth a question at once.
func (l *life) mayName() bool {
	var fresh bool
	l.locked(func() { fresh, l.fresh = l.fresh, false })
	return l.mayAsk() || fresh && heldFor(l.obstacle) == 0
}

func (l *life) giveUp(now view) {
	l.used = true
	if !now.completed.IsZero() {
		return
	}
	outcome := event.Fault(event.CauseSetup, "the job was not started, as GitHub did not say within "+units.Duration(namingTimeout)+" which job the runner had")
	if errors.As(l.obstacle, &recordError{}) {
		outcome = event.Fault(event.CauseRecord, "the job was not started, as its record cannot be written")
	}
	if l.obstacle != nil {
		outcome.Message = sentence(outcome.Message + ": " + l.obstacle.Error())
	}
	l.outcome = &outcome
	l.jobLog().Error(outcome.Message)
}

// checkBusy makes a runner idle again whose job has been taken back.
func (l *life) checkBusy(ctx context.Context) error {
	r, found, err := l.lookUp(ctx)
	if err == nil && found && !r.Busy {
		l.locked(func() {
			if l.completed.IsZero() && !l.fresh {
				clear(l.claims)
				if l.enter(idle); l.listened.IsZero() {
					l.enter(starting)
				}
			}
		})
	}
	return err
}

// identify returns the job that GitHub reports for the runner at present, if there is one. One in progress goes before one that is completed.
func (l *life) identify(ctx context.Context) (own github.WorkflowJob, err error) {
	var claims []github.WorkflowJob
	var hinted github.Repository
	l.locked(func() {
		claims = slices.Collect(maps.Values(l.claims))
		hinted = l.hinted()
	})
	for _, job := range claims {
		// A delivery can be from before the job was taken back.
		if job.Status != github.JobCompleted {
			now, failure := l.askJob(ctx, job.Repository, job.ID)
			if heldFor(failure) > 0 {
				return github.WorkflowJob{}, failure
			}
			if err = cmp.Or(err, failure); failure == nil && !l.isOwn(now) && (now.RunnerID != 0 || now.Status == github.JobCompleted) {
				l.locked(func() { delete(l.claims, job.ID) })
			}
			job = now
		}
		if l.rank(job) == admissible {
			return job, nil
		} else if l.rank(job) > l.rank(own) {
			own = job
		}
	}
	if hinted.ID != 0 && own.RunID != l.hint.RunID {
		asked := time.Now()
		jobs, failure := l.o.GitHub.RunJobs(ctx, hinted, l.hint.RunID, max(l.hint.RunAttempt, 0))
		if !isFinal(failure) {
			err = cmp.Or(failure, err)
		}
		l.locked(func() {
			for _, job := range jobs {
				if l.isOwn(job) {
					if l.learn(job, asked); l.rank(job) >= l.rank(own) {
						own = job
					}
				}
			}
		})
	}
	return own, err
}

// hinted returns the repository that the guest has named, if GitHub has shown it to be in the pool's scope. It needs the lock.
func (l *life) hinted() github.Repository {
	if l.hint == nil || l.hint.RunID <= 0 || !l.pool.Covers(l.hint.Repository) {
		return github.Repository{}
	}
	for _, r := range l.demand.repositories {
		if strings.EqualFold(r.FullName, l.hint.Repository) {
			return r.Repository
		}
	}
	return l.pool.scope.repositories[strings.ToLower(l.hint.Repository)]
}

// admit names the record, and then lets the job begin unless the policy refuses it.
func (l *life) admit(ctx, step context.Context, workflowJob github.WorkflowJob) (over bool, err error) {
	l.used = true
	job, err := l.nameRecord(step, workflowJob)
	if err != nil {
		return false, err
	}
	var target Target
	l.locked(func() {
		target = *l.pool.target
		l.pool.prove(l, true)
	})
	log := l.jobLog().WithFields(logrus.Fields{"repository": job.Repository.FullName, "workflow_job": job.ID})
	if refusal := l.o.Policy.Admit(target, l.terms, job); refusal != nil {
		l.outcome = &event.Outcome{Conclusion: event.Failure, Cause: event.CauseRefused, ExitCode: 1, Message: sentence(refusal.Error())}
		log.Warn("refused a job: " + l.outcome.Message)
		return true, nil
	}
	if ctx.Err() != nil {
		l.outcome = new(interrupted)
		return true, nil //nolint:nilerr // the outcome says it
	}
	l.locked(func() { l.enter(running) })
	l.machine.Admit()
	log.Info("admitted a job")
	return false, nil
}

func (l *life) jobLog() *logrus.Entry {
	if l.record == nil || l.record.Job() == "" {
		return l.log
	}
	return l.log.WithField("job", l.record.Job())
}

func (l *life) nameRecord(ctx context.Context, workflowJob github.WorkflowJob) (job Job, err error) {
	job.WorkflowJob = workflowJob
	if job.Run, err = l.o.GitHub.WorkflowRun(ctx, job.Repository, job.RunID, job.RunAttempt); err != nil {
		return job, err
	}
	if err := l.record.Name(ctx, l.registration(), job); err != nil {
		return job, recordError{err}
	}
	l.locked(func() {
		if l.job = workflowJob; l.claims[job.ID].Status != github.JobCompleted {
			l.completed = time.Time{}
		}
	})
	return job, nil
}

// nameAfterwards finds the job of a runner that ended before that was admitted. It allows for three polls.
func (l *life) nameAfterwards(ctx context.Context) {
	deadline := time.Now().Add(min(3*l.o.Config.Actions.PollEvery+apiLag, namingTimeout))
	if heldFor(l.obstacle) == 0 {
		l.askAt, l.asks = time.Time{}, 0
	}
	for {
		last := ctx.Err() != nil || !time.Now().Before(deadline)
		if l.mayName() || last && heldFor(l.obstacle) == 0 {
			step, cancel := lasting(ctx)
			job, err := l.identify(step)
			if job.ID != 0 {
				_, err = l.nameRecord(step, job)
			}
			cancel()
			l.obstacle = err
			l.asked(err)
		}
		if last || l.job.ID != 0 {
			return
		}
		l.news.wait(ctx, time.Until(earlier(deadline, l.askAt)))
	}
}
