package egress

import (
	"context"
	"errors"
	"net"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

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
	if !reach.service {
		g.unsettled.Add(1)
		defer g.unsettled.Add(-1)
	}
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
