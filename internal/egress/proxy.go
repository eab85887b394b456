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
func (g *Gateway) judge(guest net.Conn) (event.Connection, policy.Host) {
	c := event.Connection{ID: g.lastID.Add(1), Verdict: event.Denied, Reason: event.ReasonLiteral}
	to, err := g.Inside.Destination(guest)
	if err != nil {
		return c, policy.Host{}
	}
	c.Host, c.Port = to.Addr().String(), to.Port()
	host, known := g.names.host(to.Addr())
	if !known {
		return c, host
	}
	decision := g.whileOnline(g.Policy.Connect(host, c.Port))
	c.Host, c.Verdict, c.Reason = host.String(), verdict(decision), decision.Reason
	if decision.Allowed() {
		c.Rule, c.Wildcard = decision.Rule.String(), decision.Rule.Wildcard()
	}
	return c, host
}

func (g *Gateway) overLimit(guest net.Conn) {
	c, _ := g.judge(guest)
	c.Verdict, c.Reason = event.Denied, event.ReasonTooManyOpen
	g.record(event.Event{Connection: &c})
}

func (g *Gateway) proxy(guest net.Conn) {
	g.relays.RLock()
	defer g.relays.RUnlock()
	c, host := g.judge(guest)
	client := newClient(guest, host, c.Port, g.helloTimeout)
	if c.Verdict == event.Allowed {
		defer context.AfterFunc(g.online, func() { reset(guest) })()
		if refused := client.inspect(); refused != nil {
			c.Verdict, c.Reason, c.Claimed = event.Denied, refused.reason, refused.claimed
		}
	}
	if !g.record(event.Event{Connection: &c}) || c.Verdict != event.Allowed {
		reset(guest)
		return
	}

	end := event.Closed{ID: c.ID}
	server, addr, err := g.dial(g.online, host, c.Port)
	if err == nil {
		end.Address = addr.String()
		end.BytesUp, end.BytesDown, err = g.relay(client, server)
	}
	end.Protocol, end.ECH = client.protocol, client.ech
	if refused := new(refusal); errors.As(err, &refused) {
		end.Refused, end.Claimed = refused.reason, refused.claimed
	} else if err != nil && g.online.Err() == nil {
		end.Error = err.Error()
	}
	_ = g.Sink.Emit(event.Event{Closed: &end})
	if err != nil {
		reset(guest)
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
	sendErr := client.send(up)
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
