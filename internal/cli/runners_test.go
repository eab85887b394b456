package cli

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func TestCommandsShowAnActionsJobAndLeaveItToGitHub(t *testing.T) {
	t.Parallel()
	h := newAuditHost(t)
	must.Write(t, h.path("firebreak.yml"), "state_dir: "+h.state+"\ngithub: {url: 'https://git.example.test'}\n")
	about := &event.Actions{Pool: "linux", Runner: "linux-1", JobID: 71, RunID: 70, RunAttempt: 2, WorkflowPath: "ci.yml", Actor: event.Account{ID: 9, Login: "octo"}, Fork: true}
	job := must.Get(h.db.AddActionsJob(t.Context(), store.Job{
		Name: "ci / build", Trigger: store.Trigger{Repository: "acme/app"}, Plan: store.Planned{Actions: about}, Created: time.Now(), Started: time.Now(),
	}))
	jobs := func(status int, args ...string) string {
		cmd := exec.CommandContext(t.Context(), "firebreak", append([]string{"jobs", "--config", h.path("firebreak.yml")}, args...)...)
		cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
		out, _ := cmd.CombinedOutput()
		must.Equal(t, "the status after "+string(out), cmd.ProcessState.ExitCode(), status)
		return string(out)
	}
	must.Contain(t, jobs(0, "logs", job.ID), "when the job has ended")

	opening, outcome := event.Job{ID: job.ID, Attempt: 1, Repository: "acme/app", Actions: about}, event.Outcome{Conclusion: event.Success}
	w := must.Get(joblog.Of(h.state, job.ID, 1).Create(units.MiB))
	for _, e := range []event.Event{
		{Job: &opening}, {Lookup: &event.Lookup{Host: "evil.example.test", Verdict: event.Denied, Reason: event.ReasonNoRule}},
		{Fetched: &event.Fetched{Error: "GitHub had none"}}, {Finished: &outcome}, {Teardown: &event.Teardown{Confirmed: true}},
	} {
		must.Do(t, w.Append(e))
	}
	must.Do(t, w.Close())
	must.Do(t, h.db.Finish(t.Context(), store.Lease{Job: job.ID, Attempt: 1}, outcome))
	l := must.Get(ledger.Open(t.Context(), &config.Config{StateDir: h.state}))
	must.Get(l.Seal(t.Context(), opening, ""))
	must.Do(t, l.Close())

	const page, lack = "https://git.example.test/acme/app/actions/runs/70/job/71", "could not be had from GitHub: GitHub had none"
	must.Contain(t, jobs(0, "show", job.ID), "linux, runner linux-1", "ci.yml, run 70, attempt 2, job 71", "octo", "yes, which has been deleted", page, lack, "to the pool linux")
	must.Contain(t, jobs(0, "list", "--json"), `"job_id": 71`)
	h.audit(0, "export", job.ID, "-o", "r.tar.gz")
	must.Contain(t, h.audit(0, "verify", "r.tar.gz", "--key="+h.audit(0, "key")), "valid: ", "linux-1", lack)
	for verb, status := range map[string]int{"retry": 1, "approve": 1, "replay": 125} {
		must.Contain(t, jobs(status, verb, job.ID), "only GitHub can", page)
	}
}
