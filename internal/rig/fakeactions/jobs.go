package fakeactions

import (
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
)

// Job is one of fakegithub's, with its steps.
type Job struct {
	// Queued is the job as fakegithub first had it.
	Queued fakegithub.Job

	service            *Service
	script             Script
	id, plan           string
	token, githubToken string

	// These are under the service's lock. The logs are by the id of their step, and the whole job's is under "".
	result Result
	logs   map[string]*blob
}

// Queue adds a job to fakegithub. Each change of its status is delivered, if fakegithub has a hook.
func (s *Service) Queue(repo *fakegithub.Repository, facts fakegithub.Job, script Script) *Job {
	job := &Job{service: s, script: script, id: uuid.NewString(), plan: uuid.NewString(), token: newToken(), githubToken: repo.JobToken(), logs: map[string]*blob{}}
	s.mu.Lock()
	job.Queued = repo.Queue(facts)
	s.jobs = append(s.jobs, job)
	s.mu.Unlock()
	s.deliver(job.Queued)
	return job
}

// deliver does not try again after a failure, and nor does GitHub.
func (s *Service) deliver(job fakegithub.Job) { _ = s.hub.Send("workflow_job", job.Payload()) }

// assign returns nil if no job is waiting for this runner.
func (s *Service) assign(to *runner) *Job {
	taken, ok := s.hub.Take(to.id)
	if !ok {
		return nil
	}
	job := s.findJob(func(j *Job) bool { return j.Queued.ID == taken.ID })
	if job == nil {
		panic("a real runner can take only a job that was queued with Service.Queue")
	}
	s.mu.Lock()
	to.job = job
	s.mu.Unlock()
	s.deliver(taken)
	return job
}

// githubContext is what expressions read as "github", and steps as GITHUB_*.
func (j *Job) githubContext() object {
	q, ref := j.Queued, "refs/heads/"+j.Queued.HeadBranch
	if q.PullRequest != 0 {
		ref = fmt.Sprintf("refs/pull/%d/merge", q.PullRequest)
	}
	owner, _, _ := strings.Cut(q.Repository.FullName, "/")
	return object{
		"server_url": "https://" + GitHubHost, "api_url": "https://" + GitHubHost + "/api/v3",
		"repository": q.Repository.FullName, "repository_id": fmt.Sprint(q.Repository.ID), "repository_owner": owner,
		"run_id": fmt.Sprint(q.RunID), "run_attempt": fmt.Sprint(q.Attempt), "workflow": q.Workflow, "sha": q.HeadSHA, "ref": ref,
		"actor": q.Actor.Login, "triggering_actor": q.TriggeringActor.Login, "event_name": q.Event, "event": object{},
	}
}
