package website

import (
	"fmt"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// StartActions begins a fork's job of GitHub Actions, on a runner that has been idle for an hour. With no repository, GitHub has not named it.
func (s *Site) StartActions(repository *fakegithub.Repository, workflow string) *Job {
	now, about := time.Now(), &event.Actions{Pool: "linux", Runner: "linux-1", RunnerID: 3, Program: "2.324.0"}
	job := store.Job{Name: "unknown job", Trigger: store.Trigger{Trust: store.Untrusted}, Created: now, Started: now}
	job.Plan.Actions, job.Plan.Rights = about, jobfile.Rights{Image: "default:actions", CPUs: 2, Memory: 4 * units.GiB, Disk: 16 * units.GiB, Timeout: 6 * time.Hour}
	if repository != nil {
		about.JobID, about.RunID, about.RunAttempt, about.Workflow, about.WorkflowPath = 71, 70, 2, workflow, workflow+".yml"
		about.Actor, about.TriggeringActor, about.Fork, about.HeadRepository = event.Account(fakegithub.Stranger), event.Account(fakegithub.Maintainer), true, "stranger/fork"
		job.Name, job.Trigger = workflow+" / build", store.Trigger{
			Commit: store.Commit{RepositoryID: repository.ID, HeadSHA: fmt.Sprintf("%040d", s.commits.Add(1))}, Event: jobfile.PullRequest, Branch: "feature",
			Installation: repository.Installation, Repository: repository.FullName, Author: about.Actor.ID, AuthorLogin: about.Actor.Login, Trust: store.Untrusted,
		}
	}
	j := &Job{Job: must.Get(s.DB.AddActionsJob(s.t.Context(), job)), site: s, repository: repository}
	s.t.Cleanup(j.closeRecord)
	j.openRecord()
	return j.Emit(event.Event{Time: now.Add(-time.Hour), Phase: &event.Phase{Name: event.PhaseBoot, DurationMS: 900}})
}

// LoseVM says that an Actions job's VM is gone, a minute after the job began.
func (j *Job) LoseVM() *Job {
	must.Do(j.site.t, j.site.DB.SetFinished(j.site.t.Context(), store.Lease{Job: j.ID, Attempt: j.Attempt}, j.Started.Add(time.Minute)))
	return j.Reload()
}
