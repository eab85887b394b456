// Package egress is a job's one way out: a DNS responder that forwards nothing,
// and a proxy that connects by name.
//
// Each allowed name gets its own made-up address. When the guest connects to
// one, the proxy maps it back to the name, checks the policy and the name that
// the client itself states, records the verdict, and only then resolves and
// dials. No address that the guest supplies is ever dialled.
//
// A connection under a plain rule is then spliced, unread. One under a request
// rule or a preset becomes a session, in which the host ends TLS and judges each request.
package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// Inside is the job's side: the sockets in its namespace.
type Inside struct {
	Proxy, DNSStream net.Listener
	DNSPackets       net.PacketConn
	// Destination returns the address that the guest dialled.
	Destination func(net.Conn) (netip.AddrPort, error)
	// Drops is optional.
	Drops Drops
}

// Limits bounds one job.
type Limits struct {
	Connections, Names, Events int
	// Rate is in bytes a second, each way.
	Rate                  int64
	Upload, UploadPerHost Cap
}

// Config is all that a Gateway needs.
type Config struct {
	Inside      Inside
	Outside     Outside
	Policy      policy.Policy
	Requests    policy.Requests
	Registries  []preset.Registry
	Credentials credential.Set
	// Trial has those of Policy under which a host is inspected once a registry has linked to it.
	Trial policy.Policy
	Hold  Hold
	// Authority is needed if Inspects says so.
	Authority *Authority
	Pins      policy.Pins
	Grants    policy.Grants
	Pool      netip.Prefix
	Limits    Limits
	Sink      event.Sink

	// helloTimeout bounds the wait for a client to say where it is going.
	helloTimeout time.Duration
}

// Gateway serves one job.
type Gateway struct {
	Config
	names    *names
	up, down *rate.Limiter
	pipes    pipes
	presets  *preset.Set
	masker   mask.Masker
	// inspected has the names of request rules and presets, and ruled those of plain rules too.
	inspected, ruled policy.Policy
	inFlight         *semaphore.Weighted

	uploads, serviceUploads, heldUploads *uploads

	// online ends at Cut, and running at Close.
	online, running context.Context
	cut, stop       context.CancelFunc
	// relays is read-locked by each connection that may carry data, so that Cut can wait for them.
	relays sync.RWMutex
	tasks  sync.WaitGroup

	// open counts the guest's connections, http2 those of them that speak it,
	// pending its inspected requests, and sockets the connections made for those.
	open, http2, pending, sockets atomic.Int64
	lastID, events                atomic.Int64
	limitsReported                sync.Map
	// unsettled counts the connections, other than to the service, that have not had their last event.
	unsettled atomic.Int64
}

// Start serves the job's sockets until Close.
func Start(c Config) *Gateway {
	c.helloTimeout = cmp.Or(c.helloTimeout, 30*time.Second)
	g := &Gateway{Config: c, names: newNames(c.Pool, c.Limits.Names), presets: preset.NewSet(c.Registries), inFlight: semaphore.NewWeighted(maxInFlight)}
	g.uploads, g.serviceUploads, g.heldUploads = newUploads(c.Limits), newUploads(c.Limits), newUploads(c.Limits)
	g.inspected = slices.Concat(preset.Hosts(c.Registries), c.Requests.Hosts())
	g.ruled = slices.Concat(g.inspected, c.Policy)
	g.masker = c.Credentials.Masker(proxyToken(c.Outside.Proxy))
	burst := max(int(c.Limits.Rate/10), copyBuffer)
	g.up, g.down = rate.NewLimiter(rate.Limit(c.Limits.Rate), burst), rate.NewLimiter(rate.Limit(c.Limits.Rate), burst)
	g.running, g.stop = context.WithCancel(context.Background())
	g.online, g.cut = context.WithCancel(g.running)
	g.tasks.Go(func() { g.accept(c.Inside.Proxy, g.proxy, g.overLimit) })
	g.tasks.Go(func() { g.accept(c.Inside.DNSStream, g.serveDNSStream, func(net.Conn) {}) })
	g.tasks.Go(g.serveDNSPackets)
	if c.Inside.Drops != nil {
		g.tasks.Go(g.recordDrops)
	}
	return g
}

// Cut closes every connection and denies all from now on. When it returns, no more data moves.
func (g *Gateway) Cut() {
	g.cut()
	g.relays.Lock()
	g.relays.Unlock() //nolint:staticcheck // taking the lock is the wait
}

// Close stops serving, and returns once every event has been emitted.
func (g *Gateway) Close() {
	g.stop()
	_, _, _ = g.Inside.Proxy.Close(), g.Inside.DNSStream.Close(), g.Inside.DNSPackets.Close()
	g.tasks.Wait()
	g.pipes.close()
}

// accept outlasts errors such as a shortage of descriptors, which one job could cause for all.
func (g *Gateway) accept(l net.Listener, serve, refuse func(net.Conn)) {
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(50 * time.Millisecond)
			continue
		}
		if g.open.Add(1) > int64(g.Limits.Connections) {
			g.open.Add(-1)
			g.reportLimit("limits.connections", fmt.Sprintf("the job had %d connections open, and more were refused", g.Limits.Connections))
			refuse(conn)
			reset(conn)
			continue
		}
		g.tasks.Go(func() {
			defer g.open.Add(-1)
			defer conn.Close()
			defer context.AfterFunc(g.running, func() { reset(conn) })()
			serve(conn)
		})
	}
}

// reset ends a connection so that the client sees an error, not an orderly end of data.
func reset(conn net.Conn) {
	if tcp, ok := socketOf(conn); ok {
		_, conn = tcp.SetLinger(0), tcp
	}
	_ = conn.Close()
}

func socketOf(conn net.Conn) (*net.TCPConn, bool) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	tcp, ok := conn.(*net.TCPConn)
	return tcp, ok
}

// record reports whether e is on the record. What is not on the record must not happen.
func (g *Gateway) record(e event.Event) bool {
	if g.events.Add(1) > int64(g.Limits.Events) {
		g.reportLimit(event.NetworkEventsLimit, fmt.Sprintf("the job caused %d network events, and everything after them was refused", g.Limits.Events))
		return false
	}
	return g.Sink.Emit(e) == nil
}

func (g *Gateway) reportLimit(setting, message string) {
	if _, done := g.limitsReported.LoadOrStore(setting, true); !done {
		_ = g.Sink.Emit(event.Event{Limit: &event.Limit{Setting: setting, Message: message}})
	}
}

func verdict(d policy.Decision) event.Verdict {
	if d.Allowed() {
		return event.Allowed
	}
	return event.Denied
}

// quote makes a name that did not parse fit for the record.
func quote(name string) string { return text.Head(text.Line(text.Head(name, 256)), 256) }
