package jobs

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// conclusions leaves out a runner's fault, which is a failure: GitHub would count "neutral" as a pass.
var conclusions = map[event.Conclusion]github.Conclusion{
	event.Success: github.Success, event.TimedOut: github.TimedOut, event.Cancelled: github.Cancelled,
	event.Skipped: github.Skipped, event.ActionRequired: github.ActionRequired,
}

// checkOf returns a job's Check as it should be now, without its annotations.
func (s *Service) checkOf(job store.Job, dir joblog.Dir, seal string, annotationsLeftOut int) github.Check {
	check := github.Check{Name: job.Check.Name, HeadSHA: job.HeadSHA, ExternalID: job.ID, Status: github.Queued, StartedAt: job.Started.Truncate(time.Second)}
	switch {
	case job.State == store.Completed:
		check.Status, check.Conclusion = github.Completed, cmp.Or(conclusions[job.Outcome.Conclusion], github.Failure)
		check.CompletedAt, check.Buttons = job.Finished.Truncate(time.Second), []github.Button{}
	case job.Attempt > 0:
		check.Status = github.InProgress
	}
	if job.State == store.Completed && hasButton(job) {
		check.Buttons = []github.Button{{Label: "Approve", Description: "Approve what is shown, for this commit", Identifier: approveButton}}
	}

	about := report.Context{Branch: cmp.Or(job.Branch, job.Tag), BaseBranch: job.BaseBranch, Waiting: job.Waiting(), Notes: job.Notes()}
	if annotationsLeftOut > 0 {
		about.Notes = append(about.Notes, fmt.Sprintf("There was no room for %d more annotations. What they point out is in the log or the JUnit files.", annotationsLeftOut))
	}
	if ask := job.Asks(); ask != nil {
		about.Difference = ask.Difference
	}
	r, err := dir.Report(job)
	if err != nil {
		s.log.WithField("job", job.ID).WithError(err).Error("the job's events cannot be read")
		r = report.New(nil)
		r.Add(event.Event{Finished: job.Outcome})
	}
	about.LogTail = dir.Tail(report.LogTail)
	shown := r.Check(about)
	// The pages work only at the root of a host.
	if strings.Count(s.config.PublicURL, "/") == 2 {
		check.DetailsURL = s.config.PublicURL + "/jobs/" + job.ID
	}
	check.Output = &github.Output{Title: shown.Title, Summary: shown.Summary + footer(job.ID, check.DetailsURL, seal), Text: shown.Text}
	return check
}

// footer ends a Check's summary. The seal's digest is then out of this host's reach.
func footer(job, page, seal string) string {
	text := "\nJob `" + job + "`.\n"
	if page != "" {
		text += "[Its page](<" + page + ">) has the whole log.\n"
	}
	if seal != "" {
		text += "Its record is sealed as `" + seal + "`.\n"
	}
	return text
}

func hasButton(job store.Job) bool {
	return job.Asks() != nil && report.ShowsAll(job.Asks().Difference)
}
