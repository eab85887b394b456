package audit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/record"
)

const maxPorts = 16

// traffic sums up a record's network events by host.
type traffic struct {
	// from is the first event that counts. Earlier ones only say what later ones belong to.
	from             int64
	hosts            map[string]*HostUse
	denials, bytesUp int64

	line        record.Line
	canonical   map[string]string
	connections map[int64]*connection
	requests    map[int64]event.Request
}

// connection is an allowed one that has not been closed.
type connection struct {
	event.Connection
	opened record.Line
	// up and down are what its replies have accounted for.
	up, down int64
}

func newTraffic(from int64) *traffic {
	return &traffic{from: from, hosts: map[string]*HostUse{}, canonical: map[string]string{}, connections: map[int64]*connection{}, requests: map[int64]event.Request{}}
}

// add returns the host that the event is about, if it counts and has one.
func (t *traffic) add(l record.Line) (about *HostUse) {
	t.line = l
	if l.Seq >= t.from && l.Denial() != "" {
		t.denials++
	}
	switch {
	case l.Lookup != nil:
		return t.judged(l.Lookup.Host, SeenLookup, 0, l.Lookup.Verdict, l.Lookup.Reason)
	case l.Connection != nil:
		c := l.Connection
		if c.Verdict == event.Allowed {
			t.connections[c.ID] = &connection{Connection: *c, opened: l}
		}
		t.judged(c.Claimed, SeenClaimed, c.Port, c.Verdict, c.Reason)
		return t.judged(c.Host, SeenConnection, c.Port, c.Verdict, c.Reason)
	case l.Request != nil:
		r := l.Request
		if r.Verdict == event.Allowed {
			t.requests[r.ID] = *r
		}
		t.judged(r.Claimed, SeenClaimed, r.Port, r.Verdict, r.Reason)
		return t.judged(r.Host, SeenRequest, r.Port, r.Verdict, r.Reason)
	case l.Reply != nil:
		return t.replied(*l.Reply)
	case l.Closed != nil:
		return t.closed(*l.Closed)
	case l.Drop != nil:
		return t.judged(l.Drop.Address, SeenDropped, l.Drop.Port, event.Denied, event.ReasonPacketProtocol)
	}
	return nil
}

func (t *traffic) replied(reply event.Reply) *HostUse {
	r := t.requests[reply.ID]
	delete(t.requests, reply.ID)
	if c := t.connections[r.Connection]; c != nil {
		c.up, c.down = c.up+reply.BytesUp, c.down+reply.BytesDown
	}
	return t.ended(t.sighted(r.Host, SeenRequest, r.Port), reply.BytesUp, reply.BytesDown, reply.Refused)
}

func (t *traffic) closed(end event.Closed) *HostUse {
	c := cmp.Or(t.connections[end.ID], &connection{})
	delete(t.connections, end.ID)
	t.judged(end.Claimed, SeenClaimed, c.Port, event.Denied, cmp.Or(end.Refused, event.ReasonMismatch))
	if address := t.judged(end.Address, SeenDialled, c.Port, event.Allowed, ""); address != nil {
		address.BytesUp, address.BytesDown = address.BytesUp+end.BytesUp, address.BytesDown+end.BytesDown
	}
	return t.ended(t.sighted(c.Host, SeenConnection, c.Port), max(end.BytesUp-c.up, 0), max(end.BytesDown-c.down, 0), end.Refused)
}

func (t *traffic) ended(u *HostUse, up, down int64, refused event.Reason) *HostUse {
	if t.line.Seq >= t.from {
		t.bytesUp += up
	}
	if u == nil {
		return nil
	}
	if u.Reached, u.BytesUp, u.BytesDown = true, u.BytesUp+up, u.BytesDown+down; refused != "" {
		u.Denied, u.Reasons = u.Denied+1, with(u.Reasons, refused)
	}
	return u
}

func (t *traffic) judged(name string, how Sighting, port uint16, verdict event.Verdict, reason event.Reason) *HostUse {
	u := t.sighted(name, how, port)
	switch {
	case u == nil:
	case verdict == event.Allowed:
		u.Allowed, u.Reached = u.Allowed+1, u.Reached || how == SeenConnection || how == SeenRequest
	default:
		u.Denied, u.Reasons = u.Denied+1, with(u.Reasons, reason)
	}
	return u
}

func (t *traffic) sighted(name string, how Sighting, port uint16) *HostUse {
	if name == "" || t.line.Seq < t.from {
		return nil
	}
	host, known := t.canonical[name]
	if !known {
		host = canonicalHost(name)
		t.canonical[name] = host
	}
	u := t.hosts[host]
	if u == nil {
		u = &HostUse{Host: host, Seq: t.line.Seq, Time: t.line.Time}
		t.hosts[host] = u
	}
	if u.Seen = with(u.Seen, how); port != 0 && len(u.Ports) < maxPorts {
		u.Ports = with(u.Ports, port)
	}
	return u
}

// open returns the connections that were never closed, oldest first.
func (t *traffic) open() []*connection {
	return slices.SortedFunc(maps.Values(t.connections), func(a, b *connection) int { return cmp.Compare(a.opened.Seq, b.opened.Seq) })
}

// onlyDialled reports whether the use repeats, under an address, what is listed under a name.
func (u HostUse) onlyDialled() bool { return len(u.Seen) == 1 && u.Seen[0] == SeenDialled }

func with[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
