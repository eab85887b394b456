package jobs

import (
	"cmp"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// Bounds on what a workflow's author chooses.
const (
	maxNamePart = 100
	maxField    = 255
	maxLabels   = 16
)

const (
	unnamedJob  = "unknown job"
	unnamedNote = "The runner had a job, or may have had one, but GitHub never said which. So this record belongs to no repository."
)

func bounded(s string, limit int) string { return text.Head(text.Line(text.Head(s, 2*limit)), limit) }

func accountOf(a github.Actor) event.Account {
	return event.Account{ID: a.ID, Login: bounded(a.Login, maxNamePart)}
}

// actionsJob returns the row for a runner's job, which is zero if GitHub never said which it was.
func actionsJob(target actions.Target, terms runner.Terms, registered github.Runner, job actions.Job) store.Job {
	about := &event.Actions{
		Pool: terms.Pool, Runner: bounded(registered.Name, maxField), RunnerID: registered.ID,
		Program: terms.Program.Version, ProgramDigest: terms.Program.Digest, Observing: terms.Observing,
	}
	for _, rule := range terms.Service {
		about.Service = append(about.Service, rule.String())
	}
	now := time.Now()
	row := store.Job{
		Name: unnamedJob, Trigger: store.Trigger{Trust: store.Untrusted}, Created: now, Started: now,
		PolicyHash: hashOf("pool", runner.Terms{Pool: terms.Pool, Rights: terms.Rights, Service: terms.Service, Credentials: terms.Credentials}),
		Plan:       store.Planned{Spec: jobfile.Spec{Rights: terms.Rights}, Actions: about},
	}
	if terms.Observing {
		row.Plan.Notes = []string{"The pool was observing (observe_until), so the job could reach every public host."}
	}
	if job.ID == 0 {
		row.Plan.Notes = append(row.Plan.Notes, unnamedNote)
		return row
	}

	run := job.Run
	about.JobID, about.RunID, about.RunAttempt = job.ID, job.RunID, cmp.Or(job.RunAttempt, run.Attempt)
	about.Workflow, about.WorkflowPath = bounded(cmp.Or(job.Workflow, run.Name, run.Path), maxNamePart), bounded(run.Path, maxField)
	about.Actor, about.TriggeringActor = accountOf(run.Actor), accountOf(run.TriggeringActor)
	about.Fork, about.HeadRepository = run.Fork, bounded(run.HeadRepository, maxField)
	for _, label := range job.Labels[:min(len(job.Labels), maxLabels)] {
		about.Labels = append(about.Labels, bounded(label, maxField))
	}
	row.Name = about.Workflow + " / " + bounded(job.Name, maxNamePart)
	row.Trigger = store.Trigger{
		Commit: store.Commit{RepositoryID: job.Repository.ID, HeadSHA: bounded(cmp.Or(job.HeadSHA, run.HeadSHA), maxNamePart)},
		Event:  jobfile.Event(bounded(run.Event, maxNamePart)), PullRequest: run.PullRequest, Branch: bounded(run.HeadBranch, maxField),
		Installation: cmp.Or(job.Repository.Installation, target.Scope.Installation), Repository: bounded(job.Repository.FullName, maxField),
		Author: about.Actor.ID, AuthorLogin: about.Actor.Login, Trust: store.Trusted,
	}
	if run.Fork || run.ID == 0 {
		row.Trust = store.Untrusted
	}
	if !job.Created.IsZero() && job.Created.Before(now) {
		row.Created = job.Created
	}
	return row
}
