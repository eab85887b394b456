package github

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/webhook"
)

func TestAJobIsTheSameInADeliveryAndInTheAPI(t *testing.T) {
	p := newPools(t)
	job := p.stored.Queue(fakegithub.Job{Name: "test", Labels: labels, Attempt: 2, Status: fakegithub.Waiting})
	want := WorkflowJob{Repository: p.repo, ID: job.ID, RunID: job.RunID, RunAttempt: 2, Name: "test", Workflow: "CI", HeadSHA: job.HeadSHA, Labels: labels, Created: job.Created}
	check := func(job fakegithub.Job, status JobStatus) {
		want.Status, want.RunnerID, want.RunnerName, want.Conclusion = status, job.RunnerID, job.RunnerName, job.Conclusion
		must.Equal(t, "delivered", fmt.Sprint(DeliveredJob(must.Get(webhook.Parse("workflow_job", job.Payload())))), fmt.Sprint(want))
		must.Equal(t, "by its id", fmt.Sprint(must.Get(p.WorkflowJob(t.Context(), p.repo, job.ID))), fmt.Sprint(want))
		must.Equal(t, "in its run", fmt.Sprint(must.Get(p.RunJobs(t.Context(), p.repo, job.RunID, 2))), fmt.Sprint([]WorkflowJob{want}))
	}
	check(job, JobWaiting)
	check(p.hub.Requeue(job.ID), JobQueued)
	check(p.start(job), JobInProgress)
	check(p.hub.Complete(job.ID, "failure", "the log"), JobCompleted)
	log := must.Get(p.JobLog(t.Context(), p.repo, job.ID))
	defer log.Close()
	must.Equal(t, "log", string(must.Get(io.ReadAll(log))), "the log")
	_, err := p.WorkflowJob(t.Context(), p.repo, 1)
	must.Equal(t, "an unknown one", errors.Is(err, ErrNotFound), true)
}

func TestA24AJobHasARunnerOnlyOnceItHasBegun(t *testing.T) {
	for given, want := range map[string]string{
		"queued queued": "queued 0", "queued pending": "waiting 0", "waiting waiting": "waiting 0",
		"in_progress queued": "in_progress 5", "in_progress completed": "completed 5", "completed in_progress": "completed 5",
	} {
		action, status, _ := strings.Cut(given, " ")
		j := DeliveredJob(webhook.Event{Action: action, WorkflowJob: &webhook.WorkflowJob{Status: status, RunnerID: 5}})
		must.Equal(t, given, fmt.Sprint(j.Status, " ", j.RunnerID), want)
	}
}

func TestOpenJobsFindsEveryQueuedJobAndAQuietPollIsFree(t *testing.T) {
	p := newPools(t)
	queue := func(name string, run int64, status fakegithub.JobStatus) fakegithub.Job {
		return p.stored.Queue(fakegithub.Job{Name: name, RunID: run, Status: status, Labels: labels})
	}
	poll := func() (jobs string, spent int) {
		before := p.hub.Spent()
		for _, j := range must.Get(p.OpenJobs(t.Context(), p.repo)) {
			jobs += fmt.Sprintf("%s:%s ", j.Name, j.Status)
		}
		return jobs, p.hub.Spent() - before
	}
	queue("a", 1, fakegithub.Waiting)
	queue("b", 1, fakegithub.Queued)
	queue("c", 2, fakegithub.Queued)
	p.start(queue("d", 3, fakegithub.Queued))
	last := queue("e", 3, fakegithub.Queued)
	p.hub.Cancel(queue("f", 4, fakegithub.Queued).ID)
	const open = "a:waiting b:queued c:queued d:in_progress "
	must.Equal(t, "the first poll", fmt.Sprint(poll()), open+"e:queued 7") // a token, three lists and three runs
	must.Equal(t, "a quiet one", fmt.Sprint(poll()), open+"e:queued 0")
	p.hub.Cancel(last.ID)
	must.Equal(t, "after a change", fmt.Sprint(poll()), open+"e:completed 1")

	p.on("/runs/3/jobs", fakegithub.Fault{Status: 404})
	must.Equal(t, "with a run deleted", fmt.Sprint(poll()), "a:waiting b:queued c:queued 0")
	p.on("/runs/3/jobs", fakegithub.Fault{Status: 400})
	_, err := p.OpenJobs(t.Context(), p.repo)
	must.Fail(t, err, "400")
}

func TestRememberedRepliesAreBounded(t *testing.T) {
	var r replies
	entry := remembered{"etag", make([]byte, 1<<20)}
	for i := range 100 {
		r.put(replyKey{path: fmt.Sprint(i % 50)}, entry)
		r.put(replyKey{path: fmt.Sprint(i % 50)}, entry)
	}
	must.Equal(t, "entries", len(r.entries), maxRemembered>>20-1)
}

func TestA24ARunIsAForksAndPublicUnlessGitHubSaysOtherwise(t *testing.T) {
	p, ctx := newPools(t), t.Context()
	for facts, want := range map[fakegithub.RunFacts]string{
		{}:                              "push Acme/App fork=false #0",
		{PullRequest: 7}:                "pull_request Acme/App fork=false #7",
		{PullRequest: 7, Event: "push"}: "push Acme/App fork=false #0",
		{Fork: true}:                    "pull_request contributor/App fork=true #0",
		{ForkDeleted: true}:             "pull_request  fork=true #0",
	} {
		run := must.Get(p.WorkflowRun(ctx, p.repo, p.stored.Queue(fakegithub.Job{RunFacts: facts}).RunID, 1))
		must.Equal(t, "run", fmt.Sprintf("%s %s fork=%t #%d", run.Event, run.HeadRepository, run.Fork, run.PullRequest), want)
	}

	p.stored.Queue(fakegithub.Job{RunID: 1})
	again := p.stored.Queue(fakegithub.Job{RunID: 1, Attempt: 2, RunFacts: fakegithub.RunFacts{Actor: fakegithub.Stranger, TriggeringActor: fakegithub.Maintainer}})
	must.Equal(t, "the latest attempt", must.Get(p.WorkflowRun(ctx, p.repo, 1, 0)), WorkflowRun{
		ID: 1, Attempt: 2, Name: "CI", Path: ".github/workflows/ci.yml", Event: "push", HeadSHA: again.HeadSHA, HeadBranch: "main",
		Actor: Actor(fakegithub.Stranger), TriggeringActor: Actor(fakegithub.Maintainer), HeadRepository: "Acme/App",
	})
	must.Equal(t, "the first", must.Get(p.WorkflowRun(ctx, p.repo, 1, 1)).Actor, Actor(fakegithub.Maintainer))

	for said, public := range map[string]bool{
		``: true, `,"private":false`: true, `,"private":true,"visibility":"public"`: true, `,"private":true`: false, `,"private":true,"visibility":"internal"`: false,
	} {
		p.answer("/attempts/1", fmt.Sprintf(`{"id":1,"repository":{"id":%d%s},"head_repository":{"id":6,"full_name":"Acme/App"}}`, p.repo.ID, said))
		run := must.Get(p.WorkflowRun(ctx, p.repo, 1, 1))
		must.Equal(t, "public with "+said, run.Public, public)
		must.Equal(t, "a fork of the same name", run.Fork, true)
	}
	p.answer("/attempts/1", `{"id":1,"repository":{"id":6,"private":true}}`)
	_, err := p.WorkflowRun(ctx, p.repo, 1, 1)
	must.Fail(t, err, "about another")
}
