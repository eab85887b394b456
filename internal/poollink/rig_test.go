package poollink

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/hosts"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

var (
	release = program.Program{Version: "2.400.0", Digest: "sha256:" + strings.Repeat("a", 64), Drive: "/drives/a"}
	limits  = jobfile.RecordLimits{Console: units.KiB, NetworkEvents: 100, Processes: 10}
	acme    = github.Scope{Installation: 1, Name: "acme"}
)

// host has room for one VM, which does what a test tells it to.
type host struct {
	offer    terms.Offer
	taken    atomic.Bool
	vms      chan *vm
	outdated chan string
	// stall, if set, holds up each reservation, and boot each boot.
	stall chan struct{}
	boot  func(context.Context) error
}

func (h *host) Prepare(context.Context, github.Scope, runner.Terms) (terms.Offer, error) {
	return h.offer, nil
}
func (h *host) Outdated(version string) { h.outdated <- version }
func (h *host) Status() hosts.Status    { return hosts.Status{Slots: 1, Wanted: h.taken.Load()} }
func (h *host) Release()                { h.taken.Store(false) }

func (h *host) Reserve(jobfile.Rights, bool) (hosts.Slot, string) {
	if h.stall != nil {
		<-h.stall
	}
	if h.taken.Swap(true) {
		return nil, "it is \x1b[31mfull"
	}
	return h, ""
}

func (h *host) Boot(ctx context.Context, t runner.Terms, secrets credential.Set, sink event.Sink) (actions.Machine, error) {
	if h.boot != nil {
		return nil, h.boot(ctx)
	}
	v := &vm{terms: t, secrets: secrets, sink: sink, signals: make(chan runner.Signal, 8), admitted: make(chan struct{}), destroyed: make(chan struct{})}
	h.vms <- v
	return v, nil
}

type vm struct {
	terms               runner.Terms
	secrets             credential.Set
	sink                event.Sink
	jit                 github.JIT
	signals             chan runner.Signal
	admitted, destroyed chan struct{}
	once                sync.Once
}

func (v *vm) Start(_ context.Context, jit github.JIT) error { v.jit = jit; return nil }
func (v *vm) Signals() <-chan runner.Signal                 { return v.signals }
func (v *vm) Admit()                                        { close(v.admitted) }

func (v *vm) Destroy() error {
	v.once.Do(func() {
		_ = v.sink.Emit(event.Event{Phase: &event.Phase{Name: event.PhaseDestroy}})
		v.signals <- runner.Signal{Ended: &runner.End{Exit: runner.Done}}
		close(v.signals)
		close(v.destroyed)
	})
	return nil
}

// cable is one end of a connection. Once it is cut, what is written to it vanishes, and so does its closing.
type cable struct {
	net.Conn
	cut *atomic.Bool
	// heard has all that was read.
	mu    sync.Mutex
	heard []byte
}

func (c *cable) Write(p []byte) (int, error) {
	if c.cut.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *cable) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard = append(c.heard, p[:n]...)
	return n, err
}

func (c *cable) Close() error {
	if c.cut.Load() {
		return c.SetDeadline(longAgo)
	}
	return c.Conn.Close()
}

type rig struct {
	*Remote
	t         *testing.T
	host      *host
	programs  Programs
	cut       atomic.Bool
	toWorker  *cable
	left      chan error
	stopServe func()
	terms     runner.Terms
}

func newRig(t *testing.T, p pace, gh GitHub) *rig {
	r := &rig{t: t, host: &host{offer: terms.Offer{Program: release}, vms: make(chan *vm, 1), outdated: make(chan string, 1)}, left: make(chan error, 2)}
	near, far := net.Pipe()
	r.toWorker = &cable{Conn: far, cut: &r.cut}
	log := logrus.New()
	log.SetOutput(io.Discard)
	ctx, cancel := context.WithCancel(t.Context())
	r.stopServe = cancel
	var both sync.WaitGroup
	t.Cleanup(both.Wait)
	joined := make(chan *Remote)
	both.Go(func() { r.left <- p.serve(ctx, r.toWorker, r.host, &r.programs, log) })
	both.Go(func() {
		r.left <- p.attend(t.Context(), &cable{Conn: near, cut: &r.cut}, Options{Arch: "arm64", GitHub: gh, Limits: limits}, func(remote *Remote) func() {
			joined <- remote
			return func() {}
		})
	})
	r.Remote = <-joined
	return r
}

func (r *rig) reserve() (slot hosts.Slot) {
	r.terms.Program = must.Get(r.Prepare(r.t.Context(), acme, r.terms)).Program
	must.Eventually(r.t, "room", func() bool { slot, _ = r.Reserve(r.terms.Rights, false); return slot != nil })
	return slot
}

// booted returns both ends of a runner.
func (r *rig) booted(sink event.Sink) (actions.Machine, *vm) {
	m := must.Get(r.reserve().Boot(r.t.Context(), r.terms, nil, sink))
	return m, <-r.host.vms
}

func discard(event.Event) error { return nil }

// lastOf returns a runner's end, after its other signals.
func lastOf(m actions.Machine) (end runner.End) {
	for s := range m.Signals() {
		if s.Ended != nil {
			end = *s.Ended
		}
	}
	return end
}

func (r *rig) expectLost(m actions.Machine, v *vm, why string) {
	r.t.Helper()
	end := lastOf(m)
	if end.Exit != runner.Lost {
		r.t.Fatalf("it is not lost, but ended as %+v", end)
	}
	must.Equal(r.t, "its cause", end.Outcome.Cause, event.CauseInterrupted)
	must.Contain(r.t, end.Message, why)
	must.Equal(r.t, "Destroy says that it is lost", errors.Is(m.Destroy(), actions.ErrLost), true)
	<-v.destroyed
	must.Eventually(r.t, "its room to be free", func() bool { return !r.host.taken.Load() })
}
