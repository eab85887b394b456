package fakegithub

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// JobStatus is where a workflow job or a run is in its life.
type JobStatus string

// The states. A Waiting job needs an approval first.
const (
	Waiting    JobStatus = "waiting"
	Queued     JobStatus = "queued"
	InProgress JobStatus = "in_progress"
	Completed  JobStatus = "completed"
)

// Job is a job of GitHub Actions, as it was when it was returned. Queue fills in what a test leaves out.
type Job struct {
	Name   string
	Labels []string
	// RunID and Attempt, if they are those of an earlier job, add this one to its run, whose facts then count.
	RunID   int64
	Attempt int
	RunFacts

	ID         int64
	Repository *Repository
	Status     JobStatus
	Conclusion string
	RunnerID   int64
	RunnerName string
	Created    time.Time
	Log        string
}

// RunFacts describe a workflow run.
type RunFacts struct {
	Workflow, Path, Event  string
	HeadSHA, HeadBranch    string
	PullRequest            int
	Actor, TriggeringActor User
	// Fork puts the head in Actor's fork, and ForkDeleted in one that is gone.
	Fork, ForkDeleted bool
}

// Queue adds a job that wants a runner, unless its Status is Waiting. It delivers nothing: see Job.Payload.
func (r *Repository) Queue(j Job) Job {
	s := r.server
	s.mu.Lock()
	defer s.mu.Unlock()
	a := &s.actions
	defer a.announce()
	j.ID, j.Repository, j.Created = a.nextID(), r, time.Now().UTC().Truncate(time.Second)
	j.Name, j.Status, j.Attempt = cmp.Or(j.Name, "build"), cmp.Or(j.Status, Queued), max(j.Attempt, 1)
	if j.RunID == 0 {
		j.RunID = a.nextID()
	}
	in := a.run(r, j.RunID, j.Attempt)
	if in == nil {
		in = &run{RunFacts: j.withDefaults(), id: j.RunID, attempt: j.Attempt, repository: r}
		a.runs = append(a.runs, in)
	}
	j.RunFacts = in.RunFacts
	kept := new(j)
	in.jobs, a.jobs = append(in.jobs, kept), append(a.jobs, kept)
	return j
}

func (f RunFacts) withDefaults() RunFacts {
	if f.Fork = f.Fork || f.ForkDeleted; f.Fork {
		f.Actor = cmp.Or(f.Actor, Stranger)
	}
	if f.Fork || f.PullRequest != 0 {
		f.Event = cmp.Or(f.Event, "pull_request")
	}
	f.Workflow, f.Path, f.Event = cmp.Or(f.Workflow, "CI"), cmp.Or(f.Path, ".github/workflows/ci.yml"), cmp.Or(f.Event, "push")
	f.HeadSHA, f.HeadBranch = cmp.Or(f.HeadSHA, strings.Repeat("c0ffee00", 5)), cmp.Or(f.HeadBranch, DefaultBranch)
	f.Actor = cmp.Or(f.Actor, Maintainer)
	f.TriggeringActor = cmp.Or(f.TriggeringActor, f.Actor)
	return f
}

// Jobs returns every job, oldest first.
func (s *Server) Jobs() []Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return copies(s.actions.jobs)
}

// Job returns a job as it is now. This and the methods that change one panic for an id that Queue did not give.
func (s *Server) Job(id int64) Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *s.actions.job(id)
}

func (a *actions) job(id int64) *Job {
	if i, ok := slices.BinarySearchFunc(a.jobs, id, func(j *Job, id int64) int { return cmp.Compare(j.ID, id) }); ok {
		return a.jobs[i]
	}
	return nil
}

// Assign gives a job to a runner, or says why GitHub would not.
func (s *Server) Assign(job, runner int64) (Job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	j := s.actions.job(job)
	err := s.actions.assign(j, s.actions.runner(runner))
	return *j, err
}

// Take gives a runner the oldest job that it may have, if there is one.
func (s *Server) Take(runner int64) (Job, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.actions.runner(runner)
	for _, j := range s.actions.jobs {
		if j.Status == Queued && s.actions.assign(j, r) == nil {
			return *j, true
		}
	}
	return Job{}, false
}

func (a *actions) assign(j *Job, r *Runner) error {
	if r == nil {
		return errors.New("the runner is not registered")
	}
	lacks := func(label string) bool {
		return !slices.ContainsFunc(r.Labels, func(has string) bool { return strings.EqualFold(has, label) })
	}
	switch g, _ := a.group(r.Scope, r.Group); {
	case j.Status != Queued:
		return fmt.Errorf("the job is %s", j.Status)
	case r.Busy():
		return errors.New("the runner has a job")
	case !r.Online:
		return errors.New("the runner is offline")
	case len(j.Labels) == 0 || slices.ContainsFunc(j.Labels, lacks):
		return errors.New("the runner lacks a label of the job's")
	case r.Scope != j.Repository.owner() && !strings.EqualFold(r.Scope, j.Repository.FullName):
		return errors.New("the job is outside the runner's scope")
	case g.Selected != nil && !slices.Contains(g.Selected, j.Repository):
		return errors.New("the runner's group is not for the job's repository")
	case !g.AllowsPublic && j.Repository.Visibility() == Public:
		return errors.New("the runner's group allows no public repository")
	}
	r.Job, j.Status, j.RunnerID, j.RunnerName = j.ID, InProgress, r.ID, r.Name
	a.announce()
	return nil
}

// Requeue has an unfinished job want a runner: after its approval, or after its runner failed to pick it up and so is gone.
func (s *Server) Requeue(job int64) Job {
	return s.change(job, func(j *Job) { j.Status, j.RunnerID, j.RunnerName = Queued, 0, "" })
}

// Complete ends a job, unless it has ended, and with it its runner's registration. With an empty log, GitHub has none.
func (s *Server) Complete(job int64, conclusion, log string) Job {
	return s.change(job, func(j *Job) { j.Status, j.Conclusion, j.Log = Completed, conclusion, log })
}

// Cancel completes a job as cancelled, with no log.
func (s *Server) Cancel(job int64) Job { return s.Complete(job, "cancelled", "") }

func (s *Server) change(job int64, change func(*Job)) Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	j := s.actions.job(job)
	if j.Status != Completed {
		s.actions.remove(j.RunnerID)
		change(j)
	}
	return *j
}

// SetLog gives a job its log, which at GitHub can come well after its end.
func (s *Server) SetLog(job int64, log string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.actions.job(job).Log = log
}

// Payload returns the "workflow_job" event for the state that j shows, to be delivered at any time, or never.
func (j Job) Payload() []byte {
	return j.Repository.event(j.TriggeringActor, `"action":%q,"workflow_job":%s`, j.Status, j.render())
}

func (j Job) render() json.RawMessage {
	return fmt.Appendf(nil, `{"id":%d,"run_id":%d,"run_attempt":%d,"name":%s,"workflow_name":%s,"head_sha":%q,"head_branch":%s,"labels":%s,`+
		`"status":%q,"conclusion":%s,"runner_id":%s,"runner_name":%s,"created_at":%s}`,
		j.ID, j.RunID, j.Attempt, encode(j.Name), encode(j.Workflow), j.HeadSHA, encode(j.HeadBranch), encode(append([]string{}, j.Labels...)),
		j.Status, orNull(j.Conclusion), orNull(j.RunnerID), orNull(j.RunnerName), encode(j.Created))
}

func orNull[T comparable](value T) json.RawMessage {
	if value == *new(T) {
		return json.RawMessage("null")
	}
	return encode(value)
}
