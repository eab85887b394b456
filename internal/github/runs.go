package github

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/webhook"
)

// jobReply is the same in the API as in a delivery.
type jobReply webhook.WorkflowJob

func (j jobReply) id() int64 { return j.ID }

func (j jobReply) in(r Repository) WorkflowJob {
	job := WorkflowJob{
		Repository: r, ID: j.ID, RunID: j.RunID, RunAttempt: max(j.RunAttempt, 1), Name: j.Name, Workflow: j.Workflow,
		HeadSHA: j.HeadSHA, Labels: j.Labels, Status: JobStatus(j.Status), Conclusion: j.Conclusion, Created: j.Created,
	}
	switch job.Status {
	case JobInProgress, JobCompleted:
		job.RunnerID, job.RunnerName = j.RunnerID, j.RunnerName
	case JobQueued:
	default:
		job.Status = JobWaiting
	}
	return job
}

// DeliveredJob returns the job of an event that has a WorkflowJob.
func DeliveredJob(e webhook.Event) WorkflowJob {
	j := jobReply(*e.WorkflowJob)
	// The status in a payload can lag behind its action.
	if action := JobStatus(e.Action); action == JobCompleted || (action == JobInProgress && JobStatus(j.Status) != JobCompleted) {
		j.Status = e.Action
	}
	return j.in(Repository{e.Installation, e.Repository.ID, e.Repository.FullName})
}

func (a *App) actions(r Repository) caller { return caller{a, r, readActions} }

func actionsPath(r Repository, format string, args ...any) string {
	return "repos/" + r.FullName + "/actions/" + fmt.Sprintf(format, args...)
}

// runPath is that of the latest attempt for attempt 0.
func runPath(r Repository, run int64, attempt int) string {
	if attempt == 0 {
		return actionsPath(r, "runs/%d", run)
	}
	return actionsPath(r, "runs/%d/attempts/%d", run, attempt)
}

type identified struct {
	ID int64 `json:"id"`
}

func (i identified) id() int64 { return i.ID }

// runsAtOnce is how many of a repository's runs are asked about together.
const runsAtOnce = 4

// OpenJobs returns all jobs of a repository's unfinished runs. While nothing changes, it costs no rate limit. It never takes the last fifth of that.
func (a *App) OpenJobs(ctx context.Context, r Repository) ([]WorkflowJob, error) {
	var runs []identified
	// A run in any of these states can hold a queued job. One that moves on meanwhile is in a later list.
	for _, state := range []JobStatus{JobWaiting, JobQueued, JobInProgress} {
		if err := a.Holds.spare(r.Installation); err != nil {
			return nil, err
		}
		more, _, err := readAll[identified](ctx, a.actions(r), actionsPath(r, "runs"), url.Values{"status": {string(state)}, "exclude_pull_requests": {"true"}})
		if err != nil {
			return nil, err
		}
		runs = append(runs, slices.DeleteFunc(more, func(run identified) bool { return slices.Contains(runs, run) })...)
	}
	jobs := make([][]WorkflowJob, len(runs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runsAtOnce)
	for i, run := range runs {
		group.Go(func() (err error) {
			if err = a.Holds.spare(r.Installation); err == nil {
				jobs[i], err = a.RunJobs(ctx, r, run.ID, 0)
			}
			if errors.Is(err, ErrNotFound) { // a run can be deleted
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(jobs...), nil
}

// RunJobs returns the jobs of one attempt at a run, or for attempt 0 of the latest.
func (a *App) RunJobs(ctx context.Context, r Repository, run int64, attempt int) (jobs []WorkflowJob, err error) {
	all, _, err := readAll[jobReply](ctx, a.actions(r), runPath(r, run, attempt)+"/jobs", nil)
	for _, j := range all {
		jobs = append(jobs, j.in(r))
	}
	return jobs, err
}

// WorkflowJob looks one job up.
func (a *App) WorkflowJob(ctx context.Context, r Repository, id int64) (WorkflowJob, error) {
	j, err := read[jobReply](ctx, a.actions(r), actionsPath(r, "jobs/%d", id))
	if err != nil {
		return WorkflowJob{}, err
	}
	return j.in(r), nil
}

type runReply struct {
	ID              int64  `json:"id"`
	Attempt         int    `json:"run_attempt"`
	Name            string `json:"name"`
	Path            string `json:"path"`
	Event           string `json:"event"`
	HeadSHA         string `json:"head_sha"`
	HeadBranch      string `json:"head_branch"`
	Actor           Actor  `json:"actor"`
	TriggeringActor Actor  `json:"triggering_actor"`
	Repository      Listed `json:"repository"`
	Head            Listed `json:"head_repository"`
	PullRequests    []struct {
		Number int `json:"number"`
		Base   struct {
			Repository identified `json:"repo"`
		} `json:"base"`
	} `json:"pull_requests"`
}

// WorkflowRun returns one attempt at a run, or for attempt 0 the latest.
func (a *App) WorkflowRun(ctx context.Context, r Repository, id int64, attempt int) (WorkflowRun, error) {
	reply, err := read[runReply](ctx, a.actions(r), runPath(r, id, attempt))
	if err != nil {
		return WorkflowRun{}, err
	}
	// Any token can read a public repository, which may have taken this one's name.
	if reply.ID != id || reply.Repository.ID != r.ID {
		return WorkflowRun{}, fmt.Errorf("run %d of %s: %w; its answer is about another", id, r.FullName, ErrNotFound)
	}
	run := WorkflowRun{
		ID: id, Attempt: max(reply.Attempt, 1), Name: reply.Name, Path: reply.Path, Event: reply.Event,
		HeadSHA: reply.HeadSHA, HeadBranch: reply.HeadBranch, Actor: reply.Actor, TriggeringActor: reply.TriggeringActor,
		Fork: reply.Head.ID != r.ID, HeadRepository: reply.Head.FullName, Public: reply.Repository.mayBePublic(),
	}
	// GitHub lists every open pull request from a branch of that name, whatever started the run and wherever it leads.
	for _, pull := range reply.PullRequests {
		if strings.HasPrefix(run.Event, "pull_request") && !run.Fork && pull.Base.Repository.ID == r.ID {
			run.PullRequest = pull.Number
			break
		}
	}
	return run, nil
}
