package jobs

import (
	"context"
	"errors"
	"hash/crc32"
	"time"

	"github.com/riverqueue/river"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// syncCheck tells GitHub the job's state as it is now, not as it was when the
// task was made. Tasks can thus repeat, or run in any order.
func (s *Service) syncCheck(ctx context.Context, task *river.Job[store.CheckTask]) error {
	lock := &s.checkLocks[crc32.ChecksumIEEE([]byte(task.Args.Job))%uint32(len(s.checkLocks))]
	lock.Lock()
	defer lock.Unlock()
	job, err := s.store.Job(ctx, task.Args.Job)
	if err == nil {
		err = s.advanceCheck(ctx, &job)
	}
	if err != nil {
		s.log.WithField("job", task.Args.Job).WithError(err).Warn("the Check will be tried again")
	}
	return snoozeIfLimited(err)
}

func (s *Service) advanceCheck(ctx context.Context, job *store.Job) error {
	repository := github.Repository{Installation: job.Installation, ID: job.RepositoryID, FullName: job.Repository}
	remember := func(known github.Known, err error) error {
		if err != nil || known.ID == 0 {
			return err
		}
		job.CheckID, job.CheckState = known.ID, store.CheckState(known.Status)
		return s.store.SetCheck(ctx, job.ID, job.CheckID, job.CheckState)
	}
	if job.CheckState == store.CheckCreating {
		if err := remember(s.github.FindCheck(ctx, repository, baseCheck(*job, github.Queued))); err != nil {
			return err
		}
	}
	send := func(check github.Check) error {
		if job.CheckID != 0 {
			return remember(s.github.UpdateCheck(ctx, repository, job.CheckID, check))
		}
		if err := s.store.SetCheck(ctx, job.ID, 0, store.CheckCreating); err != nil {
			return err
		}
		return remember(s.github.CreateCheck(ctx, repository, check))
	}

	if job.CheckID == 0 && job.State != store.Completed {
		if err := send(baseCheck(*job, github.Queued)); err != nil {
			return err
		}
	}
	switch {
	case job.State == store.Running && job.CheckState == store.CheckQueued:
		return send(baseCheck(*job, github.InProgress))
	case job.State != store.Completed || job.CheckState == store.CheckCompleted:
		return nil
	}
	check := s.completedCheck(*job)
	err := send(check)
	if errors.Is(err, github.ErrRejected) {
		// A bare conclusion is better than a Check that never completes.
		check.Output = &github.Output{Title: "See `firebreak jobs show " + job.ID + "`", Summary: "GitHub did not accept this job's report."}
		err = send(check)
	}
	return err
}

func baseCheck(job store.Job, status github.Status) github.Check {
	check := github.Check{Name: job.Name, HeadSHA: job.HeadSHA, ExternalID: job.ID, Status: status}
	if status != github.Queued {
		check.StartedAt = job.Started.Truncate(time.Second)
	}
	return check
}

func (s *Service) completedCheck(job store.Job) github.Check {
	check := baseCheck(job, github.Completed)
	check.CompletedAt = job.Finished.Truncate(time.Second)
	switch job.Outcome.Conclusion {
	case event.Success:
		check.Conclusion = github.Success
	case event.TimedOut:
		check.Conclusion = github.TimedOut
	case event.Cancelled:
		check.Conclusion = github.Cancelled
	default:
		// A runner's fault too: GitHub would count "neutral" as a pass.
		check.Conclusion = github.Failure
	}

	r, err := joblog.Report(s.config.StateDir, job)
	if err != nil {
		s.log.WithField("job", job.ID).WithError(err).Error("the job's events cannot be read")
		r = report.New(nil)
		r.Add(event.Event{Finished: job.Outcome})
	}
	shown := r.Check(job.Plan.Notes, joblog.Of(s.config.StateDir, job.ID, job.Attempt).Tail(report.LogTail))
	check.Output = &github.Output{Title: shown.Title, Summary: shown.Summary + "\nJob `" + job.ID + "`.\n", Text: shown.Text}
	// A job with problems is completed from the start, so these go in the one request that creates its Check.
	for _, p := range job.Plan.Problems {
		check.Output.Annotate(p.File, p.Line, p.Column, p.Message)
	}
	return check
}
