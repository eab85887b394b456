package jobs

import (
	"context"
	"encoding/json"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	poolterms "github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/poollink"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// fakeVMs has every image, and boots with a function.
type fakeVMs func(runner.Terms, credential.Set, event.Sink) (actions.Machine, error)

func (fakeVMs) Outdated(string) {}

func (fakeVMs) Prepare(context.Context, github.Scope, runner.Terms) (poolterms.Offer, error) {
	return poolterms.Offer{Program: program.Program{Version: "2.400.0", Digest: "sha256:" + strings.Repeat("a", 64)}}, nil
}

func (f fakeVMs) Boot(_ context.Context, t runner.Terms, secrets credential.Set, sink event.Sink) (actions.Machine, error) {
	return f(t, secrets, sink)
}

// fakeRunner takes a job if one is queued as it starts, or when it is told to.
type fakeRunner struct {
	hub                 *fakegithub.Server
	secrets             credential.Set
	sink                event.Sink
	started             chan<- *fakeRunner
	signals             chan runner.Signal
	admitted, destroyed chan struct{}
	id                  int64
	name                string

	mu            sync.Mutex
	job           fakegithub.Job
	wasRegistered bool
}

func (f *fakeRunner) Signals() <-chan runner.Signal { return f.signals }

func (f *fakeRunner) Start(_ context.Context, jit github.JIT) error {
	registered, _ := f.hub.Runner(jit.RunnerID)
	f.hub.SetOnline(jit.RunnerID, true)
	f.mu.Lock()
	if f.id, f.name = jit.RunnerID, registered.Name; !isClosed(f.destroyed) {
		f.signals <- runner.Signal{Listening: true}
	}
	f.mu.Unlock()
	f.take()
	f.started <- f
	return nil
}

func (f *fakeRunner) take() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if isClosed(f.destroyed) {
		return
	}
	f.hub.Take(f.id)
	if registered, _ := f.hub.Runner(f.id); registered.Busy() && f.job.ID == 0 {
		job := f.hub.Job(registered.Job)
		f.job = job
		f.signals <- runner.Signal{Took: &runner.Hint{Repository: job.Repository.FullName, RunID: job.RunID, RunAttempt: job.Attempt}}
		_ = f.hub.Send("workflow_job", job.Payload())
	}
}

func (f *fakeRunner) Admit() { close(f.admitted) }

func (f *fakeRunner) pass() {
	_ = f.sink.Emit(event.Event{Lookup: &event.Lookup{Host: "allowed.example.test", Verdict: event.Allowed}})
	f.hub.Complete(f.job.ID, "success", "from GitHub")
	_ = f.Destroy()
}

func (f *fakeRunner) Destroy() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !isClosed(f.destroyed) {
		_, f.wasRegistered = f.hub.Runner(f.id)
		f.signals <- runner.Signal{Ended: &runner.End{Exit: runner.Done}}
		close(f.signals)
		close(f.destroyed)
	}
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func awaitClosed(t *testing.T, c <-chan struct{}) {
	t.Helper()
	must.Eventually(t, "that to happen", func() bool { return isClosed(c) })
}

// draining is something that runs until its drain is over, or the test is.
type draining struct {
	begin func()
	over  chan struct{}
}

func runDraining(t *testing.T, run func(draining, ctx context.Context)) draining {
	admitting, begin := context.WithCancel(t.Context())
	d := draining{begin, make(chan struct{})}
	go func() {
		defer close(d.over)
		run(admitting, t.Context())
	}()
	t.Cleanup(func() { <-d.over })
	return d
}

// poolRig has control nodes with real pools and a real link. The first is the rig's own site, and gets the deliveries.
type poolRig struct {
	*rig
	nodes []*poolNode
}

type poolNode struct {
	*site
	draining draining
	address  string
}

func newPoolRig(t *testing.T, settings string) *poolRig {
	r := &poolRig{rig: newStoppedRig(t, settings)}
	r.hub.EnableActions()
	r.serve(r.site)
	return r
}

func (r *poolRig) addNode(settings string) *poolNode {
	s := openSite(configure(r.t, r.hub, settings), r.t.Output())
	r.t.Cleanup(func() { must.Do(r.t, s.store.Close()) })
	return r.serve(s)
}

func (r *poolRig) serve(s *site) *poolNode {
	s.reportWait = 2 * time.Second
	server := link.NewServer(link.ServerOptions{Store: s.store, Log: s.log})
	watch := s.ServeWorkers(server)
	ctx, cancel := context.WithCancel(context.Background())
	stop := must.Get(s.Start(ctx))
	var serving sync.WaitGroup
	serving.Go(func() { server.Run(ctx) })
	serving.Go(func() { watch(ctx) })
	listener := httptest.NewServer(server)
	r.t.Cleanup(func() {
		listener.Close()
		cancel()
		serving.Wait()
		stop()
	})
	n := &poolNode{site: s, address: listener.Listener.Addr().String(), draining: runDraining(r.t, s.RunPools)}
	r.nodes = append(r.nodes, n)
	return n
}

type poolWorker struct {
	t        *testing.T
	name     string
	fake     *fakeMachines
	booted   chan *fakeRunner
	draining draining
	// client and cables are for one that is apart.
	client *link.Client
	cables []*cable
}

func (r *poolRig) newPoolWorker(name string) (*poolWorker, fakeVMs) {
	w := &poolWorker{t: r.t, name: name, fake: newFakeMachines(), booted: make(chan *fakeRunner, 64)}
	return w, func(_ runner.Terms, secrets credential.Set, sink event.Sink) (actions.Machine, error) {
		return &fakeRunner{
			hub: r.hub, secrets: secrets, sink: sink, started: w.booted,
			signals: make(chan runner.Signal, 3), admitted: make(chan struct{}), destroyed: make(chan struct{}),
		}, nil
	}
}

func (r *poolRig) ownWorker() *poolWorker {
	w, vms := r.newPoolWorker("")
	w.draining = runDraining(r.t, func(draining, ctx context.Context) {
		defer context.AfterFunc(draining, r.stopAdmitting)()
		r.workWithPools(ctx, w.fake, vms)
	})
	return w
}

func (r *poolRig) addWorker(name, settings string, labels ...string) *poolWorker {
	w, vms := r.newPoolWorker(name)
	var urls []string
	for _, n := range r.nodes {
		c := newCable(r.t, n.address)
		w.cables, urls = append(w.cables, c), append(urls, "http://"+c.Addr().String())
	}
	dir := r.t.TempDir()
	must.Write(r.t, dir+"/token", must.Get(link.Registry{DB: r.store, Ledger: r.sealer.ledger, Actor: "test"}.Add(r.t.Context(), name, labels)))
	c := must.Get(config.Parse("firebreak.yml", dir, []byte("worker: {token_file: token, control: ["+strings.Join(urls, ", ")+"]}\n"+settings)))
	log := r.log.WithField("as", name)
	w.client = must.Get(link.NewClient(c, log))
	r.t.Cleanup(w.client.Close)
	w.draining = runDraining(r.t, func(draining, ctx context.Context) {
		newRemote(w.client, c, w.fake).workWithPools(ctx, draining, vms, new(poollink.Programs), log)
	})
	return w
}

// next returns the next runner to start.
func (w *poolWorker) next() *fakeRunner {
	w.t.Helper()
	select {
	case runner := <-w.booted:
		return runner
	case <-time.After(time.Minute):
		w.t.Fatal("no runner has started")
		return nil
	}
}

func (w *poolWorker) admitted() *fakeRunner {
	w.t.Helper()
	runner := w.next()
	must.Eventually(w.t, "its job to be admitted", func() bool { return isClosed(runner.admitted) })
	return runner
}

func (r *poolRig) queue() {
	r.t.Helper()
	must.Do(r.t, r.hub.Send("workflow_job", r.repo.Queue(fakegithub.Job{Labels: []string{"firebreak"}}).Payload()))
}

// employ gives an idle runner a job, before any other can have been started for it.
func (r *poolRig) employ(runner *fakeRunner) *fakeRunner {
	r.t.Helper()
	must.Get(r.hub.Assign(r.repo.Queue(fakegithub.Job{Labels: []string{"firebreak"}}).ID, runner.id))
	runner.take()
	awaitClosed(r.t, runner.admitted)
	return runner
}

// awaitStatus waits for some text in the JSON of the pools' status.
func (r *poolRig) awaitStatus(text string) {
	r.t.Helper()
	must.Eventually(r.t, "a status with "+text, func() bool {
		pools, _ := r.store.Pools(r.t.Context())
		return strings.Contains(string(must.Get(json.Marshal(pools))), text)
	})
}

// ranBy returns the worker and the node of a job that is running.
func (r *poolRig) ranBy(job string) string {
	for _, p := range must.Get(r.store.Placements(r.t.Context())) {
		if p.Job == job {
			return p.Worker + " " + p.Node
		}
	}
	return "nobody"
}
