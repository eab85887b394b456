package jobs

import (
	"cmp"
	"context"
	"encoding/json"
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
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/database"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/webhook"
)

// These tests are of planning and scheduling: git, the database and HTTP are real, and the VM is not.

type (
	files       = fakegithub.Files
	pullRequest = fakegithub.PullRequest
)

var maintainer, stranger = fakegithub.Maintainer, fakegithub.Stranger

// fakeMachines prints each step, and acts on those that are "wait", "nap", "fail", "fault" or "flake". One that is an event in JSON is emitted.
type fakeMachines struct {
	cpus          int
	memory        units.Size
	disk          atomic.Int64
	running, most atomic.Int32
	flaked        atomic.Bool
	// release ends one step that is "wait".
	release chan struct{}

	mu       sync.Mutex
	ran      []jobfile.Spec
	expected []int
}

func newFakeMachines() *fakeMachines {
	f := &fakeMachines{cpus: 16, memory: 64 * units.GiB, release: make(chan struct{})}
	f.disk.Store(int64(units.TiB))
	return f
}

func (f *fakeMachines) Capacity() (int, units.Size, error) { return f.cpus, f.memory, nil }
func (f *fakeMachines) FreeMemory() (units.Size, error)    { return f.memory, nil }
func (f *fakeMachines) Room() (units.Size, error)          { return units.Size(f.disk.Load()), nil }

func (*fakeMachines) Full() bool { return false }

func (f *fakeMachines) specs() []jobfile.Spec {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.ran)
}

func (f *fakeMachines) execute(ctx context.Context, spec jobfile.Spec, _ machine.Source, sink event.Sink) (event.Outcome, teardown) {
	return f.runSteps(ctx, spec, sink), func() error {
		if spec.Work.Steps[0].Run == "linger" {
			select {
			case <-f.release:
			case <-ctx.Done():
			}
		}
		return nil
	}
}

func (f *fakeMachines) runSteps(ctx context.Context, spec jobfile.Spec, sink event.Sink) event.Outcome {
	f.mu.Lock()
	f.ran = append(f.ran, spec)
	f.most.Store(max(f.most.Load(), f.running.Add(1)))
	f.mu.Unlock()
	defer f.running.Add(-1)
	for i, step := range spec.Work.Steps {
		_ = sink.Emit(event.Event{StepStarted: &event.StepStarted{Index: i, Name: step.Name}})
		_ = sink.Emit(event.Event{Output: &event.Output{Data: []byte(step.Run + "\n")}})
		switch {
		case step.Run == "wait":
			select {
			case <-f.release:
			case <-ctx.Done():
			}
		case strings.HasPrefix(step.Run, "{"):
			var e event.Event
			if json.Unmarshal([]byte(step.Run), &e) == nil {
				_ = sink.Emit(e)
			}
		case step.Run == "nap":
			sleep(ctx, 300*time.Millisecond)
		case step.Run == "fail":
			return event.Outcome{Conclusion: event.Failure, Cause: event.CauseExitStatus, ExitCode: 1}
		case step.Run == "fault", step.Run == "flake" && !f.flaked.Swap(true):
			return event.Fault(event.CauseVMLost, "the VM stopped")
		}
		if stopped, ok := context.Cause(ctx).(event.Stop); ok { //nolint:errorlint // the worker does not wrap it
			return stopped.Outcome
		}
		_ = sink.Emit(event.Event{StepFinished: &event.StepFinished{Index: i}})
	}
	return event.Outcome{Conclusion: event.Success}
}

// site is a Service with its webhook, which takes deliveries whether or not the rest is running.
type site struct {
	*Service
	hook     http.Handler
	machines *fakeMachines
	stop     func()
	// terms and vms are for a site with pools.
	terms actions.Policy
	vms   runnerMachines
}

func openSite(configFile string, log io.Writer) *site { return openSiteOn(configFile, "", log) }

// openSiteOn keeps the store at a PostgreSQL's URL, unless that is empty. All else is as the file says.
func openSiteOn(configFile, url string, log io.Writer) *site {
	c, logger := must.Get(config.Load(configFile)), logrus.New()
	logger.SetOutput(log)
	s := &site{machines: newFakeMachines(), stop: func() {}}
	place := c.Place()
	place.URL = cmp.Or(place.URL, url)
	s.Service = NewService(c, must.Get(store.Create(context.Background(), place)), must.Get(github.NewApp(c.GitHub, c.Egress.Uplink())), logrus.NewEntry(logger))
	s.landingTime = 2 * time.Second
	s.hook = must.Get(webhook.New(webhook.Options{Secret: []byte(fakegithub.WebhookSecret), MaxBody: int64(c.Limits.Delivery), Memory: int64(c.Limits.DeliveryMemory), Store: s.Accept}))
	return s
}

func (s *site) start() { s.startWith(s.machines) }

func (s *site) startWith(m machines) {
	ctx, cancel := context.WithCancel(context.Background())
	stopControl := must.Get(s.Start(ctx))
	var working sync.WaitGroup
	working.Go(func() { s.workWithPools(ctx, m, s.vms) })
	working.Go(func() { s.runPools(context.Background(), ctx, s.terms) })
	s.stop = sync.OnceFunc(func() {
		cancel()
		working.Wait()
		stopControl()
	})
}

// configure writes a configuration for the stand-in. Lines of settings that are indented go into its "github" section.
func configure(t testing.TB, hub *fakegithub.Server, settings string) string {
	if !strings.Contains(settings, "requests_per_hour") {
		settings = "  requests_per_hour: 100000000\n" + settings
	}
	if !strings.Contains(settings, "approval") {
		settings += "\napproval: never"
	}
	return must.Write(t, t.TempDir()+"/firebreak.yml", "state_dir: .\nrepositories: [acme/*]\negress: {ceiling: ['*']}\nimages: {allow: ['lang:*']}\n"+hub.Config()+settings)
}

type rig struct {
	*site
	t    *testing.T
	hub  *fakegithub.Server
	repo *fakegithub.Repository
	// base is the default branch's tip.
	base string
	// url is set if the store is on PostgreSQL.
	url string
}

// newStoppedRig has one repository, whose default branch has a job "test".
func newStoppedRig(t *testing.T, settings string) *rig {
	t.Parallel()
	r := &rig{t: t, hub: must.Get(fakegithub.Start(t.TempDir()))}
	r.repo = must.Get(r.hub.AddRepository("Acme/app"))
	r.setDefault(job("make"))
	if os.Getenv("FIREBREAK_TEST_DATABASE") == "postgres" {
		r.url = postgres.New(t)
	}
	r.site = openSiteOn(configure(t, r.hub, settings), r.url, t.Output())
	hook := httptest.NewServer(r.hook)
	r.hub.SetHook(hook.URL)
	t.Cleanup(func() {
		r.stop()
		hook.Close()
		r.hub.Close()
		must.Do(t, r.store.Close())
		must.Equal(t, "what GitHub objected to", fmt.Sprint(r.hub.Violations()), "[]")
	})
	return r
}

func newRig(t *testing.T, settings string) *rig {
	r := newStoppedRig(t, settings)
	r.start()
	return r
}

// loseLeases takes back every running job.
func (r *rig) loseLeases() {
	ctx := r.t.Context()
	if r.url == "" {
		must.Do(r.t, r.expireLeases(ctx, true))
		return
	}
	db := must.Get(database.Connect(ctx, config.Place{Database: config.Database{URL: r.url}}))
	defer db.Close()
	must.Eventually(r.t, "the leases to be taken back", func() bool {
		running := must.Get(must.Get(db.ExecContext(ctx, `UPDATE jobs SET lease_expires_at = 0 WHERE state = 'running' AND faults = 0`)).RowsAffected())
		must.Do(r.t, r.expireLeases(ctx, false))
		return running == 0
	})
}

// job returns a job file with one job, "test", that has these steps.
func job(commands ...string) string { return "jobs: {test: " + steps(commands...) + "}" }

func steps(commands ...string) string {
	var list []string
	for _, command := range commands {
		list = append(list, fmt.Sprintf("{run: %q}", command))
	}
	return "{steps: [" + strings.Join(list, ", ") + "]}"
}

func (r *rig) setDefault(jobFile string) { r.base = r.commit("refs/heads/main", jobFile) }

func (r *rig) commit(ref, jobFile string) string {
	return must.Get(r.repo.Commit(ref, r.base, files{jobfile.Name: jobFile}))
}

// send delivers an event, and waits until it has been planned if the daemon is running.
func (r *rig) send(name string, payload []byte) {
	r.t.Helper()
	must.Do(r.t, r.hub.Send(name, payload))
	r.planned()
}

func (r *rig) planned() {
	r.t.Helper()
	must.Eventually(r.t, "planning", func() bool {
		tasks, _, _, err := r.store.Pending(r.t.Context())
		return err == nil && tasks == 0
	})
}

// settle waits until there is nothing left to plan, run or send.
func (r *rig) settle() {
	r.t.Helper()
	must.Eventually(r.t, "all work to end", func() bool {
		tasks, jobs, letters, err := r.store.Pending(r.t.Context())
		return err == nil && tasks+jobs+letters == 0
	})
}

func (r *rig) push(number int, jobFile string) pullRequest {
	return must.Get(r.repo.Push(number, r.base, files{jobfile.Name: jobFile}))
}

// announce changes a pull request on GitHub, and delivers the event.
func (r *rig) announce(pr pullRequest, action string) pullRequest {
	r.t.Helper()
	pr.Action = action
	pr = r.repo.Update(pr)
	r.send("pull_request", r.repo.Payload(pr))
	return pr
}

// open delivers a pull request whose one job has these steps.
func (r *rig) open(number int, commands ...string) pullRequest {
	r.t.Helper()
	return r.announce(r.push(number, job(commands...)), "opened")
}

func (r *rig) press(action string, c fakegithub.Check, by fakegithub.User) {
	r.t.Helper()
	r.send("check_run", r.repo.CheckPayload(action, c, by))
}

// awaitThat returns the commit's newest Check of a name once it passes a test.
func (r *rig) awaitThat(sha, name, what string, test func(fakegithub.Check) bool) (check fakegithub.Check) {
	r.t.Helper()
	must.Eventually(r.t, name+" to be "+what, func() bool {
		check = r.check(sha, name)
		return test(check)
	})
	return check
}

func (r *rig) await(pr pullRequest, status string) fakegithub.Check {
	r.t.Helper()
	check := r.awaitThat(pr.HeadSHA, "test", status, func(c fakegithub.Check) bool { return c.Status == status })
	must.Equal(r.t, "Checks on the commit", len(r.hub.Checks(pr.HeadSHA)), 1)
	return check
}

// check returns the commit's newest Check of a name, which is the one that GitHub goes by.
func (r *rig) check(sha, name string) (newest fakegithub.Check) {
	for _, c := range r.hub.Checks(sha) {
		if c.Name == name {
			newest = c
		}
	}
	return newest
}

// expect lets all work end, and compares every Check of a commit: by name, and within a name oldest first.
func (r *rig) expect(sha, want string) {
	r.t.Helper()
	r.settle()
	checks := r.hub.Checks(sha)
	slices.SortStableFunc(checks, func(a, b fakegithub.Check) int { return strings.Compare(a.Name, b.Name) })
	var got []string
	for _, c := range checks {
		got = append(got, c.Name+"="+c.Conclusion+strings.Repeat("+button", len(c.Buttons)))
	}
	must.Equal(r.t, "Checks", strings.Join(got, " "), want)
}

// jobs returns every job, oldest first.
func (r *rig) jobs() []store.Job {
	jobs := must.Get(r.store.Jobs(r.t.Context(), 0))
	slices.Reverse(jobs)
	return jobs
}

func (r *rig) lastJob() store.Job { return must.Get(r.store.Jobs(r.t.Context(), 1))[0] }

// failFirst has the first requests that fit each "METHOD suffix" go wrong, and checks at the end that all of that has happened.
func (r *rig) failFirst(faults map[string][]fakegithub.Fault) {
	r.hub.SetFault(func(req *http.Request) (fault fakegithub.Fault) {
		for key, left := range faults {
			if method, suffix, _ := strings.Cut(key, " "); req.Method == method && strings.HasSuffix(req.URL.Path, suffix) && len(left) > 0 {
				fault, faults[key] = left[0], left[1:]
			}
		}
		return fault
	})
	r.t.Cleanup(func() {
		r.hub.SetFault(nil)
		for key, left := range faults {
			must.Equal(r.t, "faults never met at "+key, len(left), 0)
		}
	})
}
