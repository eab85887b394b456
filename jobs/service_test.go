package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/webhook"
)

// These tests are of planning and scheduling: git, the database and HTTP are real, and the VM is not.

type fakeMachines struct {
	room          atomic.Int64
	running, most atomic.Int32
	// release ends one job whose step is "wait".
	release chan struct{}
}

func (f *fakeMachines) Room() (units.Size, error) { return units.Size(f.room.Load()), nil }

func (f *fakeMachines) execute(ctx context.Context, spec jobfile.Spec, _ machine.Source, sink event.Sink) event.Outcome {
	f.most.Store(max(f.most.Load(), f.running.Add(1)))
	defer f.running.Add(-1)
	command := spec.Work.Steps[0].Run
	_ = sink.Emit(event.Event{Output: &event.Output{Data: []byte(command)}})
	if command == "wait" {
		select {
		case <-f.release:
		case <-ctx.Done():
			return new(execution).failure(ctx, event.CauseVMLost, ctx.Err())
		}
	}
	if command == "fault" {
		return event.Fault(event.CauseVMLost, "the VM stopped")
	}
	return event.Outcome{Conclusion: event.Success}
}

type rig struct {
	*Service
	t        *testing.T
	hub      *fakegithub.Server
	repo     *fakegithub.Repository
	base     string
	hook     string
	machines *fakeMachines
	stop     func()
}

func newRig(t *testing.T, settings string) *rig {
	r := &rig{t: t, hub: must.Get(fakegithub.Start(t.TempDir())), machines: &fakeMachines{release: make(chan struct{})}}
	r.machines.room.Store(int64(units.TiB))
	r.repo = must.Get(r.hub.AddRepository("Acme/app"))
	r.base = must.Get(r.repo.Commit("refs/heads/main", "", fakegithub.Files{jobfile.Name: base}))
	c := must.Get(config.Load(must.Write(t, t.TempDir()+"/firebreak.yml",
		"state_dir: .\nrepositories: [acme/*]\napproval: never\negress: {ceiling: ['*']}\n"+r.hub.Config()+settings)))
	logger := logrus.New()
	logger.SetOutput(t.Output())
	r.Service = NewService(c, must.Get(store.Create(t.Context(), c.StateDir)), must.Get(github.NewApp(c.GitHub)), logrus.NewEntry(logger))
	hook := httptest.NewServer(must.Get(webhook.New(webhook.Options{Secret: []byte(fakegithub.WebhookSecret), MaxBody: 1 << 20, Memory: 2 << 20, Store: r.Accept})))
	r.hook = hook.URL
	r.start()
	t.Cleanup(func() {
		r.stop()
		hook.Close()
		r.hub.Close()
		must.Do(t, r.store.Close())
		must.Equal(t, "what GitHub objected to", fmt.Sprint(r.hub.Violations()), "[]")
	})
	return r
}

func (r *rig) start() {
	ctx, cancel := context.WithCancel(r.t.Context())
	stopControl := must.Get(r.Start(ctx))
	var working sync.WaitGroup
	working.Go(func() {
		(&worker{control: r.Service, machines: r.machines, slots: r.config.Jobs.MaxRunning, log: r.log}).work(ctx)
	})
	r.stop = sync.OnceFunc(func() {
		cancel()
		working.Wait()
		stopControl()
	})
}

func (r *rig) deliver(pr fakegithub.PullRequest) {
	must.Do(r.t, fakegithub.Deliver(r.t.Context(), r.hook, "pull_request", r.repo.Payload(pr)))
}

func (r *rig) push(number int, jobFile string) fakegithub.PullRequest {
	return must.Get(r.repo.Push(number, r.base, fakegithub.Files{jobfile.Name: jobFile}))
}

// open delivers a pull request whose one job has this command.
func (r *rig) open(number int, command string) fakegithub.PullRequest {
	pr := r.push(number, fmt.Sprintf("jobs: {test: {steps: [{run: %q}]}}", command))
	r.deliver(pr)
	return pr
}

func (r *rig) await(pr fakegithub.PullRequest, status string) fakegithub.Check {
	r.t.Helper()
	must.Eventually(r.t, "a Check that is "+status, func() bool {
		return slices.ContainsFunc(r.hub.Checks(pr.HeadSHA), func(c fakegithub.Check) bool { return c.Status == status })
	})
	checks := r.hub.Checks(pr.HeadSHA)
	must.Equal(r.t, "Checks on the commit", len(checks), 1)
	return checks[0]
}

func (r *rig) jobs() []store.Job { return must.Get(r.store.Jobs(r.t.Context(), 0)) }

func TestCheckGoesQueuedInProgressCompleted(t *testing.T) {
	r := newRig(t, "jobs: {max_running: 1}")
	first := r.open(1, "wait")
	r.await(first, "in_progress")
	second := r.open(2, "fault")
	r.await(second, "queued")
	r.machines.release <- struct{}{}

	check := r.await(first, "completed")
	must.Equal(t, "history", fmt.Sprint(check.History, check.Conclusion), "[queued in_progress completed]success")
	check = r.await(second, "completed")
	must.Equal(t, "a runner's fault", check.Conclusion, "failure")
	must.Contain(t, check.Output.Title+check.Output.Summary, "The runner failed (vm lost)", "says nothing about the code")
	must.Equal(t, "most jobs at once", r.machines.most.Load(), 1)
}

func TestA28OneJobHoweverOftenItIsAnnounced(t *testing.T) {
	r := newRig(t, "")
	pr := r.open(1, "x")
	for _, pr.Action = range []string{"opened", "synchronize", "reopened", "labeled", "closed"} {
		r.deliver(pr)
	}
	r.await(pr, "completed")
	r.await(r.open(2, "x"), "completed")
	r.stop()
	must.Equal(t, "jobs", len(r.jobs()), 2)
}

func TestOnlyListedRepositoriesAreServed(t *testing.T) {
	r := newRig(t, "")
	stranger := must.Get(r.hub.AddRepository("stranger/app"))
	files := fakegithub.Files{jobfile.Name: base}
	pr := must.Get(stranger.Push(1, must.Get(stranger.Commit("refs/heads/main", "", files)), files))
	must.Do(t, fakegithub.Deliver(t.Context(), r.hook, "pull_request", stranger.Payload(pr)))
	r.await(r.open(1, "x"), "completed")
	must.Equal(t, "jobs", len(r.jobs()), 1)
	must.Lack(t, fmt.Sprint(r.hub.Requests()), "stranger")
}

func TestA19RightsComeFromTheDefaultBranchTipNotTheBase(t *testing.T) {
	r := newRig(t, "")
	wide := strings.Replace(base, "api.example.test", `"*"`, 1)
	old := must.Get(r.repo.Commit("refs/heads/old", r.base, fakegithub.Files{jobfile.Name: wide}))
	must.Get(r.repo.Commit("refs/heads/main", r.base, fakegithub.Files{jobfile.AltName: strings.Replace(base, "api.", "tip.", 1)}))
	pr := must.Get(r.repo.Push(1, old, fakegithub.Files{jobfile.Name: wide}))
	pr.BaseBranch = "old"
	r.push(1, base) // the head has moved on, and the delivery's commit still runs
	r.deliver(pr)
	r.await(pr, "completed")
	job := r.jobs()[0]
	must.Equal(t, "egress", job.Plan.Rights.Egress.String(), "tip.example.test")
	must.Equal(t, "trust", job.Trust, store.Untrusted)
}

func TestMistakeInTheJobFileShowsOnTheCheck(t *testing.T) {
	r := newRig(t, "")
	pr := r.push(1, "jobs:\r\n  test:\r\n    step: [{run: x}]\r\n")
	r.deliver(pr)
	check := r.await(pr, "completed")
	must.Equal(t, "Check", check.Name+" "+check.Conclusion, "test failure")
	const message = `unknown key "step"; did you mean "steps"?`
	must.Contain(t, check.Output.Summary, ".firebreak.yml:3:5: "+message)
	must.Equal(t, "annotations", fmt.Sprint(check.Output.Annotations), "[{.firebreak.yml 3 5 "+message+"}]")
}

func TestSourceOverTheLimitFailsTheCheck(t *testing.T) {
	r := newRig(t, "limits: {source: 64KiB}")
	pr := must.Get(r.repo.Push(1, r.base, fakegithub.Files{"noise": "x" + string(must.Get(io.ReadAll(io.LimitReader(must.Get(os.Open("/dev/urandom")), 1<<20))))}))
	r.deliver(pr)
	check := r.await(pr, "completed")
	must.Equal(t, "conclusion", check.Conclusion, "failure")
	must.Contain(t, check.Output.Summary, "64KiB (limits.source)")
	r.await(r.open(2, "x"), "completed")
}

func TestLastAttemptAtPlanningLosesNothing(t *testing.T) {
	r := newRig(t, "")
	r.stop()
	pr := r.open(1, "x")
	r.hub.SetFault(func(req *http.Request) (fault fakegithub.Fault) {
		if strings.HasSuffix(req.URL.Path, "/info/refs") {
			fault.Status = http.StatusInternalServerError
		}
		return fault
	})
	last := &river.Job[store.PlanTask]{JobRow: &rivertype.JobRow{Attempt: 10, MaxAttempts: 10}, Args: store.PlanTask{Delivery: 1}}
	shutdown, cancel := context.WithCancel(t.Context())
	cancel()
	must.Equal(t, "put off by a shutdown", errors.Is(r.plan(shutdown, last), &rivertype.JobSnoozeError{}), true)

	must.Do(t, r.plan(t.Context(), last))
	r.start()
	check := r.await(pr, "completed")
	must.Equal(t, "Check", check.Name+" "+check.Conclusion, jobfile.Name+" failure")
	must.Contain(t, check.Output.Summary, "the source could not be fetched")
	must.Lack(t, check.Output.Summary, r.hub.Tokens()...)
}

func TestCheckCompletesOnceThroughGitHubsFaults(t *testing.T) {
	r := newRig(t, "")
	faults := map[string][]fakegithub.Fault{
		"POST access_tokens": {{Status: 502}},
		"GET refs":           {{Status: 500}},
		"POST check-runs":    {{LoseReply: true}},
		"GET check-runs":     {{Status: 403, Header: http.Header{"Retry-After": {"1"}}}},
		"PATCH ":             {{Status: 429, Header: http.Header{"Retry-After": {"1"}}}, {LoseReply: true}},
	}
	r.hub.SetFault(func(req *http.Request) (fault fakegithub.Fault) {
		for key, left := range faults {
			if method, suffix, _ := strings.Cut(key, " "); req.Method == method && strings.HasSuffix(req.URL.Path, suffix) && len(left) > 0 {
				fault, faults[key] = left[0], left[1:]
			}
		}
		return fault
	})
	pr := r.open(1, "wait")
	r.await(pr, "in_progress")
	r.machines.release <- struct{}{}
	must.Equal(t, "conclusion", r.await(pr, "completed").Conclusion, "success")
	r.hub.SetFault(nil)
	for key, left := range faults {
		must.Equal(t, "faults never met at "+key, len(left), 0)
	}
}

func TestRejectedReportStillCompletesTheCheck(t *testing.T) {
	r := newRig(t, "")
	pr := r.open(1, "wait")
	r.await(pr, "in_progress")
	r.hub.SetFault(func(req *http.Request) (fault fakegithub.Fault) {
		if req.ContentLength > 400 {
			fault.Status = http.StatusUnprocessableEntity
		}
		return fault
	})
	r.machines.release <- struct{}{}
	must.Contain(t, r.await(pr, "completed").Output.Title, "firebreak jobs show")
}

func TestCancelAndShutdown(t *testing.T) {
	r := newRig(t, "")
	kept, dropped := r.open(1, "wait"), r.open(2, "wait")
	r.await(kept, "in_progress")
	must.Do(t, r.store.Cancel(t.Context(), r.await(dropped, "in_progress").ExternalID))
	must.Equal(t, "conclusion", r.await(dropped, "completed").Conclusion, "cancelled")

	r.stop()
	late := r.open(3, "x") // stored, and not planned until the next start
	r.start()
	r.machines.release <- struct{}{}
	must.Equal(t, "the interrupted job", r.await(kept, "completed").Conclusion, "success")
	must.Equal(t, "the late job", r.await(late, "completed").Conclusion, "success")
}

func TestJobWaitsForRoomOnTheDisk(t *testing.T) {
	r := newRig(t, "")
	r.machines.room.Store(int64(12 * units.GiB)) // for one disk of the default size, but not two
	first := r.open(1, "wait")
	r.await(first, "in_progress")
	second := r.open(2, "x")
	r.await(second, "queued")
	r.machines.release <- struct{}{}
	r.await(second, "completed")
	must.Equal(t, "most jobs at once", r.machines.most.Load(), 1)
}

func TestWorkerTouchesOnlyWhatItHasLeased(t *testing.T) {
	r, ctx := newRig(t, ""), t.Context()
	stale := store.Lease{Job: r.await(r.open(1, "wait"), "in_progress").ExternalID, Attempt: 2}
	_, renewErr := r.renew(ctx, stale)
	for _, err := range []error{
		renewErr, r.source(ctx, stale, io.Discard), r.events(ctx, stale, event.Event{}), r.finish(ctx, stale, event.Outcome{Conclusion: event.Success}),
	} {
		must.Equal(t, "refused", errors.Is(err, store.ErrStale), true)
	}
	must.Do(t, r.source(ctx, store.Lease{Job: stale.Job, Attempt: 1}, io.Discard))
}
