package web

import (
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/web/api"
	"github.com/firebreak-ci/firebreak/internal/web/summary"
)

func (c *call) showJob() (api.Job, error) {
	j, inspect := c.job, c.may(access.ReadRepository)
	shown := api.Job{
		JobSummary: summaryOf(j), Now: time.Now().UTC(), BaseSHA: j.BaseSHA, BaseBranch: text.Line(j.BaseBranch), PolicyHash: j.PolicyHash,
		Needs: inert(j.Needs), Notes: inert(j.Notes()), Links: c.links(), Attempts: []int{}, May: api.May{Inspect: inspect},
	}
	if r := j.Plan.Rights; r.Image != "" {
		shown.Rights = &api.Rights{CPUs: r.CPUs, MemoryBytes: int64(r.Memory), DiskBytes: int64(r.Disk), TimeoutMS: r.Timeout.Milliseconds()}
		if inspect {
			shown.Rights.Image, shown.Rights.Egress = text.Line(r.Image), text.Line(r.Summary())
		}
	}
	if ask := j.Asks(); ask != nil {
		if shown.Asks = (&api.Ask{PolicyHash: ask.Hash, Difference: inert(ask.Difference)}); !inspect && len(ask.Difference) > 0 {
			shown.Asks.Difference = []string{"the job's Check lists what it asks for"}
		}
	}
	latest, err := c.latest()
	if err != nil {
		return shown, err
	} else if latest.ID != j.ID {
		shown.ReplacedBy = latest.ID
	}
	if inspect && c.may(access.WriteRepository) {
		shown.May.Cancel, shown.May.Retry, shown.May.Approve = j.State != store.Completed && j.Cancel == nil, latest.State == store.Completed, shown.Asks != nil
		if j.Plan.Actions != nil {
			shown.May.Cancel, shown.May.Retry = j.HasVM() && j.Cancel == nil, false
		}
	}
	// The seal is read before the events, so that whoever is told of it has seen them all.
	attempts, err := c.Reader.Attempts(c.ctx(), j.ID)
	if err != nil {
		return shown, err
	}
	shown.Shown, err = c.showAttempt(shown.Now, !inspect)
	for _, a := range attempts {
		if shown.Attempts = append(shown.Attempts, a.Number); a.Number == c.attempt {
			shown.Shown.Seal = a.Seal
		}
	}
	return shown, err
}

// latest returns the job that stands for this one's commit and name now.
func (c *call) latest() (store.Job, error) {
	if c.job.Current || c.job.Plan.Actions != nil {
		return *c.job, nil
	}
	return c.Reader.CurrentJob(c.ctx(), c.job.Commit, c.job.Name, c.job.Trust)
}

func inert(lines []string) []string {
	shown := make([]string, len(lines))
	for i, line := range lines {
		shown[i] = text.Line(line)
	}
	return shown
}

func (c *call) links() api.Links {
	if c.job.Repository == "" {
		return api.Links{}
	}
	l := api.Links{Repository: c.job.RepositoryURL(c.Config.GitHub.URL), Actions: c.job.ActionsURL(c.Config.GitHub.URL)}
	if l.Commit = l.Repository + "/commit/" + url.PathEscape(c.job.HeadSHA); c.job.PullRequest != 0 {
		l.PullRequest = fmt.Sprintf("%s/pull/%d", l.Repository, c.job.PullRequest)
	}
	if c.job.Check.ID != 0 {
		l.Check = fmt.Sprintf("%s/runs/%d", l.Repository, c.job.Check.ID)
	}
	return l
}

func (c *call) showAttempt(now time.Time, anonymous bool) (a api.Attempt, err error) {
	j := c.job
	how := summary.Circumstances{
		Now: now, Queued: j.Created, Waiting: j.State == store.Queued && c.attempt == 0, Running: c.running(),
		Collects: len(j.Plan.Work.Artifacts)+len(j.Plan.Work.JUnit) > 0, Anonymous: anonymous, Actions: j.Plan.Actions != nil, Finished: j.Finished,
	}
	if c.attempt == j.Attempt {
		if how.Outcome, how.Started = j.Outcome, j.Started; c.attempt == 0 {
			how.Started = j.Finished
		}
	}
	if c.attempt > 1 {
		var earlier joblog.Dir
		if earlier, err = c.Ledger.Archive().Dir(c.ctx(), j.ID, c.attempt-1, record.EventsFile); err != nil {
			return a, err
		}
		err = c.files().summarise(c.ctx(), j, earlier, func(before *summary.Summary, _ file) error {
			if !before.Ended().IsZero() {
				how.Queued = before.Ended()
			}
			return nil
		})
	}
	gone, goneErr := c.gone()
	if err := errors.Join(err, goneErr); err != nil {
		return a, err
	}
	dir, err := c.dir(record.EventsFile, record.LogFile)
	if err != nil {
		return a, err
	}
	var offsets []int64
	err = c.files().summarise(c.ctx(), j, dir, func(s *summary.Summary, _ file) error {
		a, offsets = s.Attempt(how)
		return nil
	})
	if err != nil {
		return a, err
	}
	a.Number, a.Removed = c.attempt, []ledger.Part{}
	for _, g := range gone {
		if a.Removed = append(a.Removed, g.Part); g.Part == ledger.Events {
			a.Steps = []api.Step{} // or they would all seem to have been skipped
		}
	}
	l, lines, err := c.files().openLog(c.ctx(), dir.Log(), offsets...)
	if err != nil {
		return a, err
	}
	l.close()
	for i := range a.Steps {
		a.Steps[i].FirstLine = lines[i]
	}
	return a, nil
}

func (c *call) network() (n api.Network, err error) {
	how := summary.Circumstances{Running: c.running(), Anonymous: !c.may(access.ReadRepository)}
	err = c.withEvents(func(s *summary.Summary, _ file) error {
		n = s.Network(how)
		return nil
	})
	return n, err
}

// withEvents is summarise for the call's attempt, unless retention has taken its events.
func (c *call) withEvents(use func(*summary.Summary, file) error) error {
	dir, err := c.dir(record.EventsFile)
	if err != nil {
		return err
	}
	return c.files().summarise(c.ctx(), c.job, dir, func(s *summary.Summary, events file) error {
		if err := c.unlessRemoved(events, ledger.Events); err != nil {
			return err
		}
		return use(s, events)
	})
}
