package actions

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// host is every seam but GitHub. It fails its test if any of them is used against its contract.
type host struct {
	t *testing.T
	sync.Mutex
	pools  *Pools
	config config.Config
	log    bytes.Buffer
	stop   func()
	// returned is closed when Run has.
	returned chan struct{}
	vms      []*vm
	records  []*record
	boots    []time.Time

	room, reserved  int
	wanted, leaving bool
	// departures counts the times that the worker has left.
	departures int
	version    string
	condemned  []string
	outdated   []string
	refusal    error
	admit      func(Job) error
	boot       func(context.Context) error
	// guest is what a VM does once it has its configuration, and destroying hears of its end first.
	guest, destroying func(*vm)
	nameError         error
	closing           time.Duration

	mark     string
	scopes   []string
	others   []event.Actions
	statuses []store.PoolStatus
	writes   int
}

func testPool(name string, minIdle, most int) config.Pool {
	return config.Pool{
		Name: name, Org: "acme", Labels: []string{name, "linux"}, MinIdle: minIdle, Max: most,
		StartTimeout: 3 * time.Minute, IdleTimeout: 5 * time.Minute, Rights: jobfile.Rights{Timeout: 2 * time.Hour},
	}
}

func newHost(t *testing.T, pools ...config.Pool) *host {
	return &host{
		t: t, room: 1000, version: "2.324.0", mark: "0123456789",
		config: config.Config{Repositories: config.Repositories{"acme/*"}, Actions: config.Actions{Pools: pools, PollEvery: time.Minute}},
	}
}

func (h *host) with(change func()) {
	h.Lock()
	defer h.Unlock()
	change()
}

func (h *host) Write(p []byte) (int, error) {
	h.Lock()
	defer h.Unlock()
	return h.log.Write(p)
}

func (h *host) prepare(gh GitHub, s Store) {
	log := logrus.New()
	log.SetOutput(h)
	h.pools = New(Options{Config: &h.config, Served: func(name string) bool { return h.config.Repositories.Match(name) }, GitHub: gh, Store: s, Policy: h, Room: h, Records: h, Log: logrus.NewEntry(log)})
}

func (h *host) run() {
	ctx, cancel := context.WithCancel(context.Background())
	returned := make(chan struct{})
	h.returned = returned
	go func() {
		defer close(returned)
		h.pools.Run(ctx)
	}()
	h.stop = func() {
		cancel()
		<-returned
	}
	h.t.Cleanup(func() {
		h.stop()
		must.Equal(h.t, "VMs after shutdown", len(h.alive()), 0)
		must.Equal(h.t, "room held after shutdown", h.reserved, 0)
		must.Equal(h.t, "a record is open after shutdown", slices.ContainsFunc(h.records, func(r *record) bool { return r.ending == nil }), false)
		if h.t.Failed() {
			h.t.Logf("%.6000s", &h.log)
		}
	})
}

func (h *host) Terms(_ context.Context, t Target) (runner.Terms, error) {
	h.Lock()
	defer h.Unlock()
	return runner.Terms{
		Pool: t.Name, Rights: t.Rights, Observing: time.Now().Before(t.ObserveUntil),
		Program: program.Program{Version: h.version, Expires: time.Now().Truncate(time.Hour).Add(720 * time.Hour)},
	}, h.refusal
}

func (h *host) Admit(_ Target, _ runner.Terms, job Job) error {
	if h.admit == nil {
		return nil
	}
	return h.admit(job)
}

func (h *host) Outdated(version string) { h.with(func() { h.outdated = append(h.outdated, version) }) }

func (h *host) Reserve(t runner.Terms, _ bool) (Place, string) {
	h.Lock()
	defer h.Unlock()
	if h.reserved >= h.room {
		return nil, "memory is short"
	}
	h.reserved++
	return place{h, t, h.departures}, ""
}

type place struct {
	*host
	terms runner.Terms
	stay  int
}

func (p place) Condemn(version string) { p.with(func() { p.condemned = append(p.condemned, version) }) }

func (p place) Gone() (gone bool) {
	p.with(func() { gone = p.stay != p.departures })
	return gone
}

func (p place) Worker() string      { return "" }
func (p place) Terms() runner.Terms { return p.terms }
func (p place) Release()            { p.with(func() { p.reserved-- }) }

func (p place) Leaving() (leaving bool) {
	p.with(func() { leaving = p.leaving })
	return leaving
}

func (h *host) BusyRunners(context.Context) (busy []event.Actions, _ error) {
	h.with(func() { busy = h.others })
	return busy, nil
}

func (h *host) Wanted() (wanted bool) {
	h.with(func() { wanted = h.wanted && h.reserved >= h.room-1 })
	return wanted
}

func (h *host) SetPools(_ context.Context, all []store.PoolStatus) error {
	h.with(func() { h.statuses, h.writes = all, h.writes+1 })
	return nil
}

func (h *host) ClaimRunnerScopes(_ context.Context, scopes []string) (string, []string, error) {
	h.Lock()
	defer h.Unlock()
	h.scopes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(h.scopes, scopes))))
	return h.mark, slices.Clone(h.scopes), nil
}

func (h *host) ReleaseRunnerScope(_ context.Context, scope string) error {
	h.with(func() { h.scopes = slices.DeleteFunc(h.scopes, func(s string) bool { return s == scope }) })
	return nil
}

func (h *host) status(pool int) (s store.PoolStatus) {
	h.with(func() { s = h.statuses[pool] })
	return s
}

func (h *host) logged() (log string) {
	h.with(func() { log = h.log.String() })
	return log
}

type record struct {
	host   *host
	stops  chan event.Outcome
	vm     *vm
	job    Job
	ending *Ending
}

func (h *host) Begin(Target, runner.Terms, string) Record {
	r := &record{host: h, stops: make(chan event.Outcome, 1)}
	h.with(func() { h.records = append(h.records, r) })
	return r
}

// Add hands over the record itself, so that a VM knows which is its own.
func (r *record) Add(event.Event) error { return r }
func (r *record) Error() string         { return "a record" }

func (r *record) Stops() <-chan event.Outcome { return r.stops }
func (*record) Job() string                   { return "j1" }

func (r *record) Name(_ context.Context, runner github.Runner, job Job) error {
	r.host.Lock()
	defer r.host.Unlock()
	if r.job.ID != 0 || runner.ID != r.vm.id || job.Run.ID != job.RunID {
		r.host.t.Errorf("the record of runner %d and job %d is named %v, %v", r.vm.id, r.job.ID, runner, job)
	}
	if r.host.nameError == nil {
		r.job = job
	}
	return r.host.nameError
}

func (r *record) Close(ctx context.Context, e Ending) error {
	sleep(ctx, r.host.closing)
	r.host.with(func() {
		if r.ending != nil || r.vm != nil && !r.vm.dead() {
			r.host.t.Error("a record is closed twice, or before its VM is destroyed")
		}
		r.ending = &e
	})
	return nil
}

// summary is a record's job and how it ended.
func (r *record) summary() string {
	r.host.Lock()
	defer r.host.Unlock()
	switch e := r.ending; {
	case e == nil:
		return fmt.Sprint(r.job.ID, " open")
	case !e.Used:
		return "unused"
	case e.Outcome == nil:
		return fmt.Sprint(r.job.ID, " closed")
	default:
		return fmt.Sprint(r.job.ID, " ", e.Outcome.Cause)
	}
}

type vm struct {
	*record
	terms               runner.Terms
	id                  int64
	signals             chan runner.Signal
	admitted, destroyed chan struct{}
	ended               bool
}

func (p place) Boot(ctx context.Context, sink event.Sink) (Machine, error) {
	h, terms := p.host, p.terms
	v := &vm{terms: terms, signals: make(chan runner.Signal, 3), admitted: make(chan struct{}), destroyed: make(chan struct{})}
	errors.As(sink(event.Event{}), &v.record)
	var boot func(context.Context) error
	h.with(func() { h.boots, boot = append(h.boots, time.Now()), h.boot })
	if boot != nil {
		if err := boot(ctx); err != nil {
			return nil, err
		}
	}
	h.with(func() { v.vm, h.vms = v, append(h.vms, v) })
	pool, _ := h.config.Actions.Pool(terms.Pool)
	if n := len(slices.DeleteFunc(h.alive(), func(v *vm) bool { return v.terms.Pool != pool.Name })); n > pool.Max {
		h.t.Errorf("%s has %d VMs, and a max of %d", pool.Name, n, pool.Max)
	}
	return v, nil
}

func (h *host) alive() (vms []*vm) {
	h.with(func() { vms = slices.DeleteFunc(slices.Clone(h.vms), (*vm).dead) })
	return vms
}

func (h *host) booted() (n int) {
	h.with(func() { n = len(h.boots) })
	return n
}

func (v *vm) Start(_ context.Context, jit github.JIT) error {
	v.host.with(func() {
		v.id = jit.RunnerID
		go v.host.guest(v)
	})
	return nil
}

func (v *vm) Signals() <-chan runner.Signal { return v.signals }

func (v *vm) Admit() {
	v.host.with(func() {
		if v.job.ID == 0 {
			v.host.t.Error("a job is admitted before its record is named")
		}
	})
	close(v.admitted)
}

func (v *vm) Destroy() error {
	if v.host.destroying != nil {
		v.host.destroying(v)
	}
	v.say(runner.Signal{Ended: &runner.End{Exit: runner.Stopped, Outcome: &event.Outcome{Cause: event.CauseCancelled}}})
	close(v.destroyed)
	return nil
}

func (v *vm) say(s runner.Signal) {
	v.host.with(func() {
		if v.ended {
			return
		}
		if v.signals <- s; s.Ended != nil {
			v.ended = true
			close(v.signals)
		}
	})
}

func (v *vm) exit(how runner.Exit, message string) {
	v.say(runner.Signal{Ended: &runner.End{Exit: how, Message: message}})
}

func (v *vm) dead() bool    { return isClosed(v.destroyed) }
func (v *vm) working() bool { return isClosed(v.admitted) && !v.dead() }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// world is a host and a hub in virtual time. Its runners listen, and do no more unless a test has them.
type world struct {
	*host
	gh *hub
}

func inWorld(t *testing.T, test func(*testing.T, world), pools ...config.Pool) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, newHub(), pools...)
		w.gh.deliver = w.pools.Notice
		test(t, w)
	})
}

func newWorld(t *testing.T, gh *hub, pools ...config.Pool) world {
	w := world{newHost(t, pools...), gh}
	w.guest = w.listen
	w.prepare(gh, w.host)
	return w
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// moment is long enough for all that waits for nothing, and for the status to be stored.
const moment = 1500 * time.Millisecond

func (w world) start() {
	w.run()
	pass(moment)
}

func (w world) listen(v *vm) {
	w.gh.with(func() {
		if r := w.gh.runners[v.id]; r != nil {
			r.Online = true
		}
	})
	v.say(runner.Signal{Listening: true})
}

func (w world) loseDeliveries() { w.gh.with(func() { w.gh.deliver = nil }) }

// failing has these requests fail, and no others.
func (w world) failing(err error, methods ...string) {
	w.gh.with(func() {
		w.gh.before = func(_ context.Context, method string, _ int64) error {
			if slices.Contains(methods, method) {
				return err
			}
			return nil
		}
	})
}

func (w world) queue(r github.Repository, labels ...string) (id int64) {
	w.gh.with(func() { id = w.gh.add(r, 0, labels...) })
	pass(moment)
	return id
}

func (w world) job(id int64) (job github.WorkflowJob) {
	w.gh.with(func() { job = *w.gh.jobs[id] })
	return job
}

func (w world) move(id int64, status github.JobStatus) {
	w.gh.with(func() { w.gh.move(id, status) })
	pass(moment)
}

func (w world) assign(id int64, v *vm) { w.gh.with(func() { w.gh.assign(id, v.id) }) }

func hintOf(job github.WorkflowJob) runner.Signal {
	return runner.Signal{Took: &runner.Hint{Repository: job.Repository.FullName, RunID: job.RunID, RunAttempt: job.RunAttempt}}
}

func (w world) give(id int64, v *vm) {
	w.assign(id, v)
	v.say(hintOf(w.job(id)))
	pass(moment)
}

func (w world) finish(id int64, v *vm) {
	w.gh.with(func() { w.gh.move(id, github.JobCompleted) })
	v.exit(runner.Done, "")
	pass(moment)
}

// only returns the one VM that there must be.
func (w world) only() *vm {
	w.t.Helper()
	vms := w.alive()
	if len(vms) != 1 {
		w.t.Fatalf("there are %d VMs, want one", len(vms))
	}
	return vms[0]
}

// counts is a pool's state, with its starting, idle and busy runners and its queued jobs.
func (w world) counts(pool int) string {
	s := w.status(pool)
	return fmt.Sprintf("%s %d %d %d %d", s.State, s.Starting, s.Idle, s.Busy, s.Queued)
}

// endsAfter checks that a VM lives for about this much longer.
func (w world) endsAfter(v *vm, d time.Duration) {
	w.t.Helper()
	pass(d - 10*time.Second)
	must.Equal(w.t, "destroyed before its deadline", v.dead(), false)
	pass(45 * time.Second)
	must.Equal(w.t, "destroyed after its deadline", v.dead(), true)
}
