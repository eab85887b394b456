package jobs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"time"

	"github.com/riverqueue/river"
	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
	"github.com/firebreak-ci/firebreak/webhook"
)

// commitFile is a commit's job file. With neither field set, the commit has none.
type commitFile struct {
	*jobfile.File
	problems yamlfile.Problems
}

// plan turns a delivery into jobs. It can run more than once for one delivery.
func (s *Service) plan(ctx context.Context, task *river.Job[store.PlanTask]) error {
	d, err := s.store.Delivery(ctx, task.Args.Delivery)
	if err != nil {
		return s.planLater(err)
	}
	e, err := webhook.Parse(d.Event, d.Payload)
	if err != nil || e.PullRequest == nil {
		return river.JobCancel(fmt.Errorf("delivery %s is no pull request: %w", d.GUID, err))
	}
	log := s.log.WithFields(logrus.Fields{"delivery": d.GUID, "repository": e.Repository.FullName})

	trusted, head, err := s.fetchFiles(ctx, e)
	var jobs []store.Job
	switch {
	case errors.Is(err, source.ErrTooLarge):
		jobs = notRun(trusted, event.Fault(event.CauseLimit, err.Error()), nil)
	case errors.Is(ctx.Err(), context.Canceled):
		return river.JobSnooze(0) // a shutdown uses up no attempt
	case err != nil && task.Attempt < task.MaxAttempts:
		log.WithError(err).Warn("planning will be tried again")
		return snoozeIfLimited(err)
	case err != nil:
		jobs = notRun(trusted, event.Fault(event.CauseSource, "the source could not be fetched: "+err.Error()), nil)
	default:
		jobs = decide(trusted, head, s.config.Jobs.Defaults, s.config.Ceiling())
	}
	for i := range jobs {
		describe(&jobs[i], task.Args.Delivery, e)
	}
	added, err := s.store.AddJobs(context.WithoutCancel(ctx), jobs, s.config.Limits.QueuedPerRepository)
	if err != nil {
		return s.planLater(err)
	}
	if len(jobs) == 0 {
		log.Info("delivery starts no job: there is no " + jobfile.Name)
	}
	for _, job := range added {
		log.WithFields(logrus.Fields{"job": job.ID, "name": job.Name, "trust": job.Trust}).Info("job planned")
	}
	s.wakeClaim()
	return nil
}

// planLater waits out a fault of the database for as long as it takes. Running out of attempts would lose the delivery.
func (s *Service) planLater(err error) error {
	s.log.WithError(err).Error("planning waits for the database")
	return river.JobSnooze(30 * time.Second)
}

// fetchFiles returns the job files of the default branch's tip and of the pull request's head.
func (s *Service) fetchFiles(ctx context.Context, e webhook.Event) (trusted, head commitFile, err error) {
	repository := github.Repository{Installation: e.Installation, ID: e.Repository.ID, FullName: e.Repository.FullName}
	defer func() {
		if err != nil {
			s.github.Forget(repository)
		}
	}()
	var remote source.Remote
	if remote.URL, remote.Token, err = s.github.Source(ctx, repository); err != nil {
		return trusted, head, err
	}
	mirror := s.mirrors.Of(e.Repository.ID)
	read := func(commit string) (file commitFile, err error) {
		file.File, err = jobfile.Find(mirror.Files(ctx, commit), s.config.Limits.JobFile)
		if errors.Is(err, fs.ErrNotExist) || errors.As(err, &file.problems) {
			err = nil
		}
		return file, err
	}
	// Not the base branch: the author chooses that.
	tip, err := mirror.FetchBranch(ctx, remote, e.Repository.DefaultBranch)
	if err == nil {
		trusted, err = read(tip)
	}
	if err == nil {
		err = mirror.FetchCommit(ctx, remote, e.PullRequest.Number, e.PullRequest.HeadSHA)
	}
	if err == nil {
		head, err = read(e.PullRequest.HeadSHA)
	}
	return trusted, head, err
}

// describe ties a job to its event.
func describe(job *store.Job, delivery int64, e webhook.Event) {
	pr := e.PullRequest
	job.Delivery, job.Installation = delivery, e.Installation
	job.RepositoryID, job.Repository = e.Repository.ID, e.Repository.FullName
	job.PullRequest, job.HeadSHA = pr.Number, pr.HeadSHA
	if job.Trust = store.Trusted; pr.Fork {
		job.Trust = store.Untrusted
	}
	job.Plan.Variables = map[string]string{
		"FIREBREAK_JOB": job.Name, "FIREBREAK_REPOSITORY": job.Repository, "FIREBREAK_PULL_REQUEST": strconv.Itoa(pr.Number),
		"FIREBREAK_SHA": pr.HeadSHA, "FIREBREAK_BRANCH": pr.HeadBranch,
		"FIREBREAK_BASE_SHA": pr.BaseSHA, "FIREBREAK_BASE_BRANCH": pr.BaseBranch,
	}
}

// snoozeIfLimited has a task wait out a rate limit without using up its attempts.
func snoozeIfLimited(err error) error {
	if limited := (github.RateLimited{}); errors.As(err, &limited) {
		return river.JobSnooze(limited.Wait)
	}
	return err
}
