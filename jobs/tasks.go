package jobs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/webhook"
)

// repository is what planning keeps of one. Only one task at a time plans for it, so what a task
// learns from GitHub is never overwritten by what another learned earlier.
type repository struct {
	busy chan struct{}
	// The default branch's last known tip, and its job file.
	tip     string
	trusted commitFile
}

// planning is one attempt at one task. A task can be run again after any part of it has taken effect.
type planning struct {
	*Service
	// config has one policy from the task's start to its end.
	config *config.Config
	log    *logrus.Entry
	repo   *repository
	// origin marks the jobs that the task makes.
	origin string
	// received is when the delivery came, if the task has one.
	received    time.Time
	lastAttempt bool
}

// databaseError is waited out for as long as it takes. Running out of attempts would lose the task.
type databaseError struct{ error }

func inDatabase(err error) error {
	if err == nil {
		return nil
	}
	return databaseError{err}
}

func (s *Service) planDelivery(ctx context.Context, task *river.Job[store.PlanTask]) error {
	p := &planning{Service: s, config: s.config.Now(), log: s.log, origin: fmt.Sprint(fromDelivery, task.Args.Delivery)}
	d, err := s.store.Delivery(ctx, task.Args.Delivery)
	if err != nil {
		return p.verdict(ctx, databaseError{err})
	}
	e, err := webhook.Parse(d.Event, d.Payload)
	if err != nil {
		return river.JobCancel(err)
	}
	p.received = d.Received
	p.log = s.log.WithFields(logrus.Fields{"delivery": d.GUID, "repository": e.Repository.FullName})
	return p.run(ctx, task.JobRow, e.Repository.ID, func(ctx context.Context) error {
		if err := s.store.Readdress(ctx, e.Repository.ID, e.Installation); err != nil {
			return databaseError{err}
		}
		switch {
		case e.PullRequest != nil:
			return p.pullRequest(ctx, e)
		case e.Push != nil:
			return p.push(ctx, e)
		case e.MergeGroup != nil:
			return p.mergeGroup(ctx, e)
		case e.Check != nil:
			return p.checkPressed(ctx, e)
		default:
			return p.installationChanged(ctx, e.Installation)
		}
	})
}

func (s *Service) planCommand(ctx context.Context, task *river.Job[store.CommandTask]) error {
	p := &planning{Service: s, config: s.config.Now(), log: s.log.WithField(string(task.Args.Verb), task.Args.Job).WithField("job", task.Args.Job), origin: fromCommand + task.Args.ID}
	job, err := s.store.Job(ctx, task.Args.Job)
	if err != nil {
		return p.verdict(ctx, databaseError{err})
	} else if job.Plan.Actions != nil {
		return river.JobCancel(store.ErrActions)
	}
	return p.run(ctx, task.JobRow, job.RepositoryID, func(ctx context.Context) error {
		if task.Args.Verb == store.Approve {
			return p.approve(ctx, job, webhook.User(task.Args.By))
		}
		return p.retry(ctx, job.Commit, []store.Job{job}, func(*store.Trigger) {})
	})
}

func (p *planning) run(ctx context.Context, task *rivertype.JobRow, id int64, do func(context.Context) error) error {
	known, _ := p.repositories.LoadOrStore(id, &repository{busy: make(chan struct{}, 1)})
	p.repo, p.lastAttempt = known.(*repository), task.Attempt >= task.MaxAttempts
	if _, spent := p.lookAtDisk(); spent != nil {
		return p.verdict(ctx, errDiskSpent)
	}
	turn := time.After(time.Second)
	select {
	case p.repo.busy <- struct{}{}:
		defer func() { <-p.repo.busy }()
	case <-turn:
		return river.JobSnooze(2 * time.Second) // a slow fetch must not hold up other repositories
	}
	for {
		held, unlock, ok, err := p.store.TryLock(ctx, fmt.Sprint("planning ", id))
		if err != nil {
			return p.verdict(ctx, databaseError{err})
		} else if ok {
			defer unlock()
			defer p.prepareMirror(id)
			return p.verdict(held, do(held))
		}
		select { // another node is planning for it
		case <-time.After(50 * time.Millisecond):
		case <-turn:
			return river.JobSnooze(2 * time.Second)
		}
	}
}

// patience returns how long to wait after an error that uses up no attempt.
func patience(ctx context.Context, err error) (wait time.Duration, ok bool) {
	var limited github.RateLimited
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return 0, true
	case errors.As(err, &limited):
		return limited.Wait, true
	default:
		return 30 * time.Second, errors.As(err, &databaseError{})
	}
}

// verdict tells River what becomes of the task.
func (p *planning) verdict(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, github.ErrUninstalled) {
		p.log.Info("delivery starts no job: " + err.Error())
		return nil
	}
	if p.outlastDisk() {
		return river.JobSnooze(0)
	}
	wait, ok := patience(ctx, err)
	if !ok && p.lastAttempt {
		p.log.WithError(err).Error("planning has failed")
		return err
	}
	p.log.WithError(err).Warn("planning will be tried again")
	if ok {
		return river.JobSnooze(wait)
	}
	return err
}
