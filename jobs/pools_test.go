package jobs

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	poolterms "github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const onePool = "actions: {poll_every: 1h, pools: [{repository: acme/app, labels: [firebreak], max: 2}]}"

func TestThePoolsHearOfEachJobOnce(t *testing.T) {
	r := newStoppedRig(t, onePool)
	heard := func(payload []byte) (all string) {
		must.Do(t, r.hub.Send("workflow_job", payload))
		for len(r.noticed) > 0 {
			job := <-r.noticed
			all += fmt.Sprint(job.Repository.FullName, " ", job.Status)
		}
		return all
	}
	wanted := fakegithub.Job{Labels: []string{"firebreak"}}
	queued := r.repo.Queue(wanted).Payload()
	must.Equal(t, "a job", heard(queued), "Acme/app queued")
	must.Equal(t, "a repeat", heard(queued), "")

	var fields map[string]json.RawMessage
	must.Do(t, json.Unmarshal(r.repo.Queue(wanted).Payload(), &fields))
	delete(fields, "installation")
	must.Equal(t, "a repository's own webhook", heard(must.Get(json.Marshal(fields))), "")

	unserved := must.Get(r.hub.AddRepository("other/app")).Queue(wanted)
	must.Equal(t, "a repository that is not served", heard(unserved.Payload()), "")
	registered := r.hub.AddRunner(fakegithub.Runner{Name: "one", Scope: "other/app", Labels: wanted.Labels, Online: true})
	must.Equal(t, "once a runner has its job", heard(must.Get(r.hub.Assign(unserved.ID, registered.ID)).Payload()), "other/app in_progress")

	r.hub.Lose("workflow_job", r.repo.Queue(wanted).Payload())
	must.Do(t, r.redeliver(t.Context()))
	must.Lack(t, fmt.Sprint(r.hub.Requests()), "/attempts")
	tasks, _, _, err := r.store.Pending(t.Context())
	must.Equal(t, "tasks", fmt.Sprint(tasks, err), "0 <nil>")
}

// fakeVMs has every image, and boots with a function.
type fakeVMs func(runner.Terms, credential.Set, event.Sink) (actions.Machine, error)

func (fakeVMs) Outdated(string) {}

func (fakeVMs) Prepare(context.Context, github.Scope, runner.Terms) (poolterms.Offer, error) {
	return poolterms.Offer{Program: program.Program{Version: "2.400.0", Digest: "sha256:" + strings.Repeat("a", 64)}}, nil
}

func (f fakeVMs) Boot(_ context.Context, t runner.Terms, secrets credential.Set, sink event.Sink) (actions.Machine, error) {
	return f(t, secrets, sink)
}

// fakeRunner takes the job that is queued, and passes it as soon as it is admitted.
type fakeRunner struct {
	hub     *fakegithub.Server
	signals chan runner.Signal
	job     fakegithub.Job
	end     sync.Once
}

func (f *fakeRunner) Signals() <-chan runner.Signal { return f.signals }

func (f *fakeRunner) Start(_ context.Context, jit github.JIT) error {
	f.hub.SetOnline(jit.RunnerID, true)
	f.signals <- runner.Signal{Listening: true}
	if job, took := f.hub.Take(jit.RunnerID); took {
		f.job = job
		f.signals <- runner.Signal{Took: &runner.Hint{Repository: job.Repository.FullName, RunID: job.RunID, RunAttempt: job.Attempt}}
	}
	return nil
}

func (f *fakeRunner) Admit() {
	f.hub.Complete(f.job.ID, "success", "from GitHub")
	_ = f.Destroy()
}

func (f *fakeRunner) Destroy() error {
	f.end.Do(func() {
		f.signals <- runner.Signal{Ended: &runner.End{Exit: runner.Done}}
		close(f.signals)
	})
	return nil
}

func TestADeliveryGetsItsJobARunnerAndARecord(t *testing.T) {
	r := newStoppedRig(t, onePool+"\njobs: {max_running: 1}")
	r.hub.EnableActions()
	r.terms = poolterms.New(r.poolConfig, r.github, r.hosts, r.log)
	r.vms = fakeVMs(func(runner.Terms, credential.Set, event.Sink) (actions.Machine, error) {
		return &fakeRunner{hub: r.hub, signals: make(chan runner.Signal, 3)}, nil
	})
	r.start()
	r.await(r.open(1, "wait"), "in_progress")
	must.Do(t, r.hub.Send("workflow_job", r.repo.Queue(fakegithub.Job{Labels: []string{"firebreak"}}).Payload()))
	must.Eventually(t, "the pool to wait for the native job's slot", func() bool {
		return strings.Contains(fmt.Sprint(must.Get(r.store.Pools(t.Context()))), "jobs.max_running")
	})
	r.machines.release <- struct{}{}
	must.Eventually(t, "its record", func() bool { return len(r.jobs()) == 2 })
	p, _ := r.sealed(r.lastJob().ID, 1, record.Valid)
	must.Equal(t, "the record", fmt.Sprintln(p.Job.Name, p.Outcome.Conclusion, joblog.Of(r.config.StateDir, p.Job.ID, 1).Tail(99)), "CI / build success from GitHub\n")
}
