package jobs

import (
	"context"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// linked is a rig whose control has no worker of its own, and serves those that dial in.
type linked struct {
	*rig
	desk     *desk
	address  string
	registry link.Registry
}

// newLinked lets tune change control before it starts.
func newLinked(t *testing.T, settings string, tune ...func(*desk)) *linked {
	r := &linked{rig: newStoppedRig(t, settings)}
	server := link.NewServer(link.ServerOptions{Store: r.store, Log: r.log})
	r.desk = r.newDesk(server)
	for _, change := range tune {
		change(r.desk)
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopControl := must.Get(r.Start(ctx))
	var serving sync.WaitGroup
	serving.Go(func() { server.Run(ctx) })
	serving.Go(func() { r.desk.watch(ctx) })
	listener := httptest.NewServer(server)
	r.address, r.registry = listener.Listener.Addr().String(), link.Registry{DB: r.store, Ledger: r.sealer.ledger, Actor: "test"}
	r.stop = sync.OnceFunc(func() {
		listener.Close()
		cancel()
		serving.Wait()
		stopControl()
	})
	return r
}

// dialled is a worker that reaches control through a cable of its own.
type dialled struct {
	*remote
	*cable
	fake *fakeMachines
	node *link.Node
	rig  *linked
}

// dial adds a worker, which does nothing by itself until work is called. Any other control nodes come first in its list.
func (r *linked) dial(name, settings string, others ...string) *dialled {
	w := &dialled{cable: newCable(r.t, r.address), fake: newFakeMachines(), rig: r}
	dir, url := r.t.TempDir(), "http://"+w.Addr().String()
	must.Write(r.t, dir+"/token", must.Get(r.registry.Add(r.t.Context(), name, nil)))
	c := must.Get(config.Parse("firebreak.yml", dir, []byte("worker: {token_file: token, control: ["+strings.Join(append(others, url), ", ")+"]}\n"+settings)))
	client := must.Get(link.NewClient(c, r.log.WithField("as", name)))
	r.t.Cleanup(client.Close)
	w.remote, w.node = newRemote(client, c, w.fake), client.Node(url)
	return w
}

func (w *dialled) work() *dialled {
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	working.Go(func() { w.newWorker(w.rig.log).workUntil(ctx, ctx) })
	w.rig.t.Cleanup(func() {
		cancel()
		working.Wait()
	})
	return w
}

// take claims the next job by hand.
func (w *dialled) take() (a assignment) {
	w.rig.t.Helper()
	must.Eventually(w.rig.t, "a claim", func() bool {
		var err error
		a, err = w.claim(w.rig.t.Context(), room{})
		return err == nil
	})
	return a
}

func (r *linked) folderOf(l store.Lease) joblog.Dir {
	return joblog.Of(r.config.StateDir, l.Job, l.Attempt)
}

func (r *linked) logOf(l store.Lease) string {
	return string(must.Get(os.ReadFile(r.folderOf(l).Log())))
}

// sealedEvents waits for an attempt's seal, and returns its events as they are stored.
func (r *linked) sealedEvents(l store.Lease) string {
	r.t.Helper()
	must.Eventually(r.t, "the seal", func() bool {
		return must.Get(r.store.Attempts(r.t.Context(), l.Job))[l.Attempt-1].Seal != ""
	})
	return string(must.Get(os.ReadFile(r.folderOf(l).Events())))
}

func printed(s string) event.Event { return event.Event{Output: &event.Output{Data: []byte(s)}} }

// cable passes TCP on, and can fail as a network does.
type cable struct {
	net.Listener
	// deaf loses what control sends, and mute what the worker does. lost counts the pieces.
	deaf, mute atomic.Bool
	lost       atomic.Int64
	// breakAfter, if positive, resets the connections once so many more bytes have come from control.
	breakAfter atomic.Int64

	mu    sync.Mutex
	conns []net.Conn
}

func newCable(t testing.TB, to string) *cable {
	c := &cable{Listener: must.Get(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))}
	t.Cleanup(func() {
		_ = c.Close()
		c.mend()
	})
	go func() {
		for {
			near, err := c.Accept()
			if err != nil {
				return
			}
			far, err := new(net.Dialer).DialContext(context.Background(), "tcp", to)
			if err != nil {
				_ = near.Close()
				continue
			}
			c.mu.Lock()
			c.conns = append(c.conns, near, far)
			c.mu.Unlock()
			go c.carry(far, near, &c.mute)
			go c.carry(near, far, &c.deaf)
		}
	}()
	return c
}

func (c *cable) carry(to io.WriteCloser, from io.Reader, loses *atomic.Bool) {
	for buffer, damaged := make([]byte, 32<<10), false; ; {
		n, err := from.Read(buffer)
		if damaged = damaged || loses.Load(); damaged {
			c.lost.Add(1)
		} else if left := c.breakAfter.Load(); loses == &c.deaf && left > 0 && c.breakAfter.Add(-int64(n)) <= 0 {
			c.mend()
		} else if _, _ = to.Write(buffer[:n]); err != nil {
			_ = to.Close()
		}
		if err != nil {
			return
		}
	}
}

// cut has packets vanish, so that neither side hears of it.
func (c *cable) cut() {
	c.deaf.Store(true)
	c.mute.Store(true)
}

// mend resets the connections that there are, and lets new ones work.
func (c *cable) mend() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		_ = conn.Close()
	}
	c.conns = nil
	c.deaf.Store(false)
	c.mute.Store(false)
}
