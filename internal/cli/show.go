package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/retention"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// jobSummary is an entry of `jobs list --json`. Its conclusion is empty until the job completes.
type jobSummary struct {
	ID          string           `json:"id"`
	Name        string           `json:"name"`
	State       store.State      `json:"state"`
	Conclusion  event.Conclusion `json:"conclusion"`
	Cause       event.Cause      `json:"cause,omitempty"`
	Waiting     string           `json:"waiting,omitempty"`
	Event       jobfile.Event    `json:"event"`
	Branch      string           `json:"branch,omitempty"`
	Tag         string           `json:"tag,omitempty"`
	Repository  string           `json:"repository"`
	PullRequest int              `json:"pull_request"`
	HeadSHA     string           `json:"head_sha"`
	Trust       store.Trust      `json:"trust"`
	PolicyHash  string           `json:"policy_hash"`
	Attempt     int              `json:"attempt"`
	CreatedAt   time.Time        `json:"created_at"`
	StartedAt   time.Time        `json:"started_at,omitzero"`
	FinishedAt  time.Time        `json:"finished_at,omitzero"`
	Actions     *event.Actions   `json:"actions,omitempty"`
}

func summarise(j store.Job) jobSummary {
	s := jobSummary{
		ID: j.ID, Name: j.Name, State: j.State, Repository: j.Repository, PullRequest: j.PullRequest, HeadSHA: j.HeadSHA,
		Waiting: j.Waiting(), Event: j.Event, Branch: j.Branch, Tag: j.Tag,
		Trust: j.Trust, PolicyHash: j.PolicyHash, Attempt: j.Attempt, CreatedAt: j.Created, StartedAt: j.Started, FinishedAt: j.Finished,
		Actions: j.Plan.Actions,
	}
	if j.Outcome != nil {
		s.Conclusion, s.Cause = j.Outcome.Conclusion, j.Outcome.Cause
	}
	return s
}

// subject says what a job is for, in a form that is safe to print.
func (s jobSummary) subject() string {
	if s.Repository == "" {
		return "(no repository)"
	} else if s.PullRequest != 0 {
		return fmt.Sprintf("%s#%d", s.Repository, s.PullRequest)
	}
	return s.Repository + "@" + text.Head(text.Line(cmp.Or(s.Branch, s.Tag)), 40)
}

// actionsRows returns the names and values that describe an Actions job. A native one has none.
func actionsRows(a *event.Actions) (rows [][2]string) {
	if a == nil {
		return nil
	}
	rows = append(rows, [2]string{"Pool", fmt.Sprintf("%s, runner %s (%d), version %s", a.Pool, a.Runner, a.RunnerID, a.Program)})
	if a.JobID == 0 {
		return rows
	}
	actor := a.Actor.Login
	if by := a.TriggeringActor; by.ID != 0 && by.ID != a.Actor.ID {
		actor += ", run again by " + by.Login
	}
	fork := "no"
	if a.Fork {
		fork = "yes, " + cmp.Or(a.HeadRepository, "which has been deleted")
	}
	return append(rows, [2]string{"Workflow", fmt.Sprintf("%s, run %d, attempt %d, job %d", cmp.Or(a.WorkflowPath, a.Workflow), a.RunID, a.RunAttempt, a.JobID)},
		[2]string{"Actor", actor}, [2]string{"Fork", fork})
}

func (v *jobsView) list(ctx context.Context, limit uint) error {
	jobs, err := v.db.Jobs(ctx, int(limit))
	if err != nil {
		return err
	}
	summaries := make([]jobSummary, len(jobs))
	for i, job := range jobs {
		summaries[i] = summarise(job)
	}
	if v.asJSON {
		return writeJSON(os.Stdout, summaries)
	}
	table := newTable()
	fmt.Fprintln(table, "ID\tFOR\tCOMMIT\tNAME\tSTATE\tCONCLUSION\tCREATED")
	for _, s := range summaries {
		fmt.Fprintf(table, "%s\t%s\t%.8s\t%s\t%s\t%s\t%s\n", s.ID, s.subject(), s.HeadSHA, s.Name, s.State, s.Conclusion, localTime(s.CreatedAt))
	}
	return table.Flush()
}

func reportOf(ctx context.Context, c *config.Config, job store.Job) (*report.Report, error) {
	records, done, err := ledger.OpenArchive(ctx, c)
	if err != nil {
		return nil, err
	}
	defer done()
	return records.Report(ctx, job)
}

func (v *jobsView) show(ctx context.Context, job store.Job) error {
	r, err := reportOf(ctx, v.config, job)
	if err != nil {
		return err
	}
	gone, err := retention.Gone(ctx, v.db, job.ID, job.Attempt)
	if err != nil {
		return err
	}
	if v.asJSON {
		return writeJSON(os.Stdout, struct {
			jobSummary
			URL     string             `json:"actions_url,omitempty"`
			Rights  jobfile.Rights     `json:"rights"`
			Notes   []string           `json:"notes"`
			Asks    *store.Ask         `json:"asks,omitempty"`
			Report  *report.Report     `json:"report"`
			Removed retention.Removals `json:"removed,omitempty"`
		}{summarise(job), job.ActionsURL(v.config.GitHub.URL), job.Plan.Rights, job.Notes(), job.Asks(), r, gone})
	}
	table := newTable()
	fmt.Fprintf(table, "Job\t%s (%s)\nFor\t%s at %s, %s\nState\t%s, attempt %d\nResult\t%s\n",
		job.Name, job.ID, summarise(job).subject(), cmp.Or(job.HeadSHA, "no known commit"), job.Trust, job.State, job.Attempt, r.Headline())
	if why := job.Waiting(); why != "" {
		fmt.Fprintf(table, "Waiting\t%s\n", why)
	}
	for _, row := range actionsRows(job.Plan.Actions) {
		fmt.Fprintf(table, "%s\t%s\n", row[0], text.Line(row[1]))
	}
	if page := job.ActionsURL(v.config.GitHub.URL); page != "" {
		fmt.Fprintf(table, "GitHub\t%s\n", page)
	}
	if job.Plan.Actions != nil && job.State != store.Completed {
		fmt.Fprintln(table, "Log\tit comes from GitHub when the job has ended")
	}
	for _, removed := range gone {
		fmt.Fprintf(table, "Removed\t%s\n", text.Line(removed.String()))
	}
	if gone.Of(ledger.Events) != nil {
		r.Steps = nil // they would read as if they had not run
	}
	if rights := job.Plan.Rights; rights.Image != "" {
		fmt.Fprintf(table, "Rights\timage %s, %d vCPU, %s memory, %s disk, %s; egress: %s\n",
			rights.Image, rights.CPUs, rights.Memory, rights.Disk, units.Duration(rights.Timeout), text.Line(rights.Summary()))
	}
	if place := job.Plan.Rights.Placement; place.Key() != "" {
		fmt.Fprintf(table, "Runs on\t%s\n", place.Worker())
	}
	if len(r.Steps) > 0 {
		fmt.Fprintln(table, "\nSTEP\tRESULT\tTIME")
	}
	for _, s := range r.Steps {
		fmt.Fprintf(table, "%s\t%s\t%s\n", s.Name, s.Result(), s.Duration())
	}
	if len(r.Egress) > 0 {
		fmt.Fprintln(table, "\nHOST\tSENT\tRECEIVED\tVERDICT")
	}
	for _, e := range r.Egress {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", text.Line(e.Target()), units.Size(e.BytesUp), units.Size(e.BytesDown), text.Line(e.Outcome()))
	}
	remarks := slices.Concat(r.Used(), r.RefusedLines(), r.Remarks(), job.Notes())
	if news := r.News.Lines(); len(news) > 0 {
		remarks = append(remarks, "New since the default branch's last passing run, job "+r.News.Job+":\n  "+strings.Join(news, "\n  "))
	}
	if r.Message != "" && !strings.Contains(r.Headline(), r.Message) {
		remarks = append(remarks, r.Message)
	}
	if ask := job.Asks(); ask != nil {
		remarks = append(remarks, "`firebreak jobs approve "+job.ID+"` would grant, for this commit alone:\n  "+strings.Join(ask.Difference, "\n  "))
	}
	if lines := r.AllowLines(); lines != "" && job.Plan.Actions != nil {
		remarks = append(remarks, "To allow what was denied, add this to the pool "+job.Plan.Actions.Pool+" in the operator's configuration:\n"+lines)
	} else if lines != "" {
		remarks = append(remarks, "To allow what was denied, add this to the job on the default branch:\n"+lines)
	}
	err = table.Flush()
	for _, remark := range remarks {
		fmt.Printf("\n%s\n", text.Plain(remark))
	}
	return err
}
