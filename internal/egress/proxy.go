package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

const copyBuffer = 32 << 10

// refusal is an error that is a verdict.
type refusal struct {
	reason  event.Reason
	claimed string
}

func (r *refusal) Error() string { return r.reason.Explain() }

// judge decides on a connection from where it was headed. Until a rule allows it, it is denied.
func (g *Gateway) judge(guest net.Conn) (event.Connection, policy.Host, reach) {
	c := event.Connection{ID: g.lastID.Add(1), Verdict: event.Denied, Reason: event.ReasonLiteral}
	to, err := g.Inside.Destination(guest)
	if err != nil {
		return c, policy.Host{}, reach{}
	}
	c.Host, c.Port = to.Addr().String(), to.Port()
	host, known := g.names.host(to.Addr())
	if !known {
		return c, host, reach{}
	}
	r := g.reachOf(host, c.Port)
	c.Host, c.Verdict, c.Reason, c.Inspected, c.Link = host.String(), verdict(r.Decision), r.Reason, r.inspected, r.link
	if r.Allowed() && !r.link {
		c.Rule, c.Wildcard = r.Rule.String(), r.Rule.Wildcard()
	}
	return c, host, r
}

func (g *Gateway) overLimit(guest net.Conn) {
	c, _, _ := g.judge(guest)
	c.Verdict, c.Reason = event.Denied, event.ReasonTooManyOpen
	g.record(event.Event{Connection: &c})
}

func (g *Gateway) proxy(guest net.Conn) {
	g.relays.RLock()
	defer g.relays.RUnlock()
	c, host, reach := g.judge(guest)
	client := newClient(guest, host, c.Port, c.Inspected, g.helloTimeout)
	if c.Verdict == event.Allowed {
		defer context.AfterFunc(g.online, func() { reset(guest) })()
		if refused := client.open(); refused != nil {
			c.Verdict, c.Reason, c.Claimed = event.Denied, refused.reason, refused.claimed
		}
	}
	if !g.record(event.Event{Connection: &c}) || c.Verdict != event.Allowed {
		reset(guest)
		return
	}

	var end event.Closed
	if c.Inspected {
		end = g.serveSession(client, c, reach)
	} else {
		end = g.passThrough(client, c.Port)
	}
	end.ID, end.Protocol, end.ECH = c.ID, client.protocol, client.ech
	_ = g.Sink.Emit(event.Event{Closed: &end})
	if end.Refused != "" || end.Error != "" || g.online.Err() != nil {
		reset(guest)
	}
}

func (g *Gateway) passThrough(client *client, port uint16) (end event.Closed) {
	server, at, err := g.dial(g.online, client.host, port)
	if err == nil {
		end.BytesUp, end.BytesDown, err = g.relay(client, server)
	}
	g.describeEnd(&end, at, err)
	return end
}

func (g *Gateway) describeEnd(end *event.Closed, at place, err error) {
	if at.addr.IsValid() {
		end.Address, end.Private = at.addr.String(), at.private
	}
	if refused := new(refusal); errors.As(err, &refused) {
		end.Refused, end.Claimed = refused.reason, refused.claimed
	} else if err != nil && g.online.Err() == nil {
		end.Error = err.Error()
	}
}

// relay carries data both ways until both have ended. Its only error is a refusal.
func (g *Gateway) relay(client *client, server net.Conn) (bytesUp, bytesDown int64, err error) {
	defer server.Close()
	defer context.AfterFunc(g.online, func() { reset(server) })()
	up := &meter{ctx: g.online, w: server, limit: g.up}
	down := &meter{ctx: g.online, w: client.conn, limit: g.down}
	// One side's failure is passed to the other as a failure, so that a cut download does not look whole.
	finish := func(to net.Conn, err error) {
		if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil {
			_ = half.CloseWrite()
			return
		}
		reset(client.conn)
		reset(server)
	}
	downDone := make(chan struct{})
	go func() {
		defer close(downDone)
		finish(client.conn, client.receive(down, server))
	}()
	sendErr := client.send(capped{g, client.host, up})
	if up.failed.Load() {
		sendErr = nil // a server may answer, then close, before it has taken all of an upload
	}
	finish(server, sendErr)
	<-downDone
	if refused := new(refusal); errors.As(sendErr, &refused) {
		err = refused
	}
	return up.bytes.Load(), down.bytes.Load(), err
}

// meter counts and paces what is written.
type meter struct {
	ctx    context.Context
	w      io.Writer
	limit  *rate.Limiter
	bytes  atomic.Int64
	failed atomic.Bool
}

func (m *meter) Write(p []byte) (written int, err error) {
	for len(p) > written && err == nil {
		chunk := p[written:min(len(p), written+copyBuffer)]
		if err = m.limit.WaitN(m.ctx, len(chunk)); err == nil {
			var n int
			n, err = m.w.Write(chunk)
			written += n
		}
	}
	m.bytes.Add(int64(written))
	m.failed.Store(err != nil)
	return written, err
}
