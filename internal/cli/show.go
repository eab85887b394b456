package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/report"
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
		Trust: j.Trust, PolicyHash: j.PolicyHash, Attempt: j.Attempt, CreatedAt: j.Created, StartedAt: j.Started, FinishedAt: j.Finished,
	}
	if j.Outcome != nil {
		s.Conclusion, s.Cause = j.Outcome.Conclusion, j.Outcome.Cause
	}
	return s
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
	fmt.Fprintln(table, "ID\tPULL REQUEST\tCOMMIT\tNAME\tSTATE\tCONCLUSION\tCREATED")
	for _, s := range summaries {
		fmt.Fprintf(table, "%s\t%s#%d\t%.8s\t%s\t%s\t%s\t%s\n", s.ID, s.Repository, s.PullRequest, s.HeadSHA, s.Name, s.State, s.Conclusion, localTime(s.CreatedAt))
	}
	return table.Flush()
}

func (v *jobsView) show(_ context.Context, job store.Job) error {
	r, err := joblog.Report(v.stateDir, job)
	if err != nil {
		return err
	}
	if v.asJSON {
		return writeJSON(os.Stdout, struct {
			jobSummary
			Rights jobfile.Rights `json:"rights"`
			Notes  []string       `json:"notes"`
			Report *report.Report `json:"report"`
		}{summarise(job), job.Plan.Rights, append([]string{}, job.Plan.Notes...), r})
	}
	table := newTable()
	fmt.Fprintf(table, "Job\t%s (%s)\nPull request\t%s#%d at %s, %s\nState\t%s, attempt %d\nResult\t%s\n",
		job.Name, job.ID, job.Repository, job.PullRequest, job.HeadSHA, job.Trust, job.State, job.Attempt, r.Headline())
	if rights := job.Plan.Rights; job.PolicyHash != "" {
		fmt.Fprintf(table, "Rights\t%d vCPU, %s memory, %s disk, %s; egress: %s\n", rights.CPUs, rights.Memory, rights.Disk, units.Duration(rights.Timeout), rights.Egress)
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
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", text.Line(e.Target()), units.Size(e.BytesUp), units.Size(e.BytesDown), e.Outcome())
	}
	remarks := append(r.Remarks(), job.Plan.Notes...)
	if r.Conclusion == event.Error || r.Cause == event.CauseJobFile {
		remarks = append(remarks, r.Message)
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
