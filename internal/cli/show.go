package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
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
}

func summarise(j store.Job) jobSummary {
	s := jobSummary{
		ID: j.ID, Name: j.Name, State: j.State, Repository: j.Repository, PullRequest: j.PullRequest, HeadSHA: j.HeadSHA,
		Waiting: j.Waiting(), Event: j.Event, Branch: j.Branch, Tag: j.Tag,
		Trust: j.Trust, PolicyHash: j.PolicyHash, Attempt: j.Attempt, CreatedAt: j.Created, StartedAt: j.Started, FinishedAt: j.Finished,
	}
	if j.Outcome != nil {
		s.Conclusion, s.Cause = j.Outcome.Conclusion, j.Outcome.Cause
	}
	return s
}

// subject says what a job is for, in a form that is safe to print.
func (s jobSummary) subject() string {
	if s.PullRequest != 0 {
		return fmt.Sprintf("%s#%d", s.Repository, s.PullRequest)
	}
	return s.Repository + "@" + text.Head(text.Line(cmp.Or(s.Branch, s.Tag)), 40)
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

func (v *jobsView) show(ctx context.Context, job store.Job) error {
	r, err := joblog.Report(v.stateDir, job)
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
			Rights  jobfile.Rights     `json:"rights"`
			Notes   []string           `json:"notes"`
			Asks    *store.Ask         `json:"asks,omitempty"`
			Report  *report.Report     `json:"report"`
			Removed retention.Removals `json:"removed,omitempty"`
		}{summarise(job), job.Plan.Rights, job.Notes(), job.Asks(), r, gone})
	}
	table := newTable()
	fmt.Fprintf(table, "Job\t%s (%s)\nFor\t%s at %s, %s\nState\t%s, attempt %d\nResult\t%s\n",
		job.Name, job.ID, summarise(job).subject(), job.HeadSHA, job.Trust, job.State, job.Attempt, r.Headline())
	if why := job.Waiting(); why != "" {
		fmt.Fprintf(table, "Waiting\t%s\n", why)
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
	if lines := r.AllowLines(); lines != "" {
		remarks = append(remarks, "To allow what was denied, add this to the job on the default branch:\n"+lines)
	}
	err = table.Flush()
	for _, remark := range remarks {
		fmt.Printf("\n%s\n", text.Plain(remark))
	}
	return err
}
