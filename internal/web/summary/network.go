package summary

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// What is allowed and what is denied have room of their own, so that a job cannot bury one under the other.
const (
	maxAllowedHosts, maxDeniedHosts = 1000, 500
	maxAllowedMarks, maxDeniedMarks = 1500, 1000
	maxRefused, maxPackages         = 500, 5000
	// maxOpen bounds the connections, and the requests, whose ends are awaited.
	maxOpen = 16 << 10
)

type hostKey struct {
	host      string
	port      uint16
	reason    event.Reason
	inspected bool
}

// link is an allowed connection that has not closed. Its row is nil if there was no room for one.
type link struct {
	event.Connection
	row  *api.Host
	mark api.Mark
}

type network struct {
	events, leftOut int64
	sums            api.NetworkTotals

	rows            map[hostKey]*api.Host
	allowed, denied []*api.Host
	reached, kept   *marks
	open            map[int64]*link
	sent            map[int64]event.Request
	refused         []api.RefusedRequest
	refusedAt       map[api.RefusedRequest]int
	packages        []api.Package
	fetched         map[api.Package]bool
	credentials     []api.Credential
	// advice gets one of each denial, and knows which rule would have allowed it.
	advice *report.Report
}

func newNetwork() *network {
	return &network{
		rows: map[hostKey]*api.Host{}, reached: newMarks(maxAllowedMarks), kept: newMarks(maxDeniedMarks), open: map[int64]*link{},
		sent: map[int64]event.Request{}, refusedAt: map[api.RefusedRequest]int{}, fetched: map[api.Package]bool{}, advice: report.New(nil),
	}
}

func (n *network) memory() int64 {
	texts := len(n.rows) + len(n.open) + len(n.sent) + 2*len(n.refused) + len(n.packages)
	return int64(1<<10*texts + 256*(len(n.reached.list)+len(n.kept.list)))
}

// add reports whether e is of the network alone.
func (n *network) add(e event.Event, step *int) bool {
	at := api.Mark{Step: step, StartedAt: e.Time, Count: 1}
	switch {
	case e.Lookup != nil:
		if e.Denial() == "" {
			return true
		}
		n.deny(hostKey{e.Lookup.Host, 0, e.Lookup.Reason, false}, api.MarkLookup, at)
	case e.Connection != nil:
		n.connect(*e.Connection, at)
	case e.Closed != nil:
		n.disconnect(*e.Closed, at)
	case e.Request != nil:
		n.request(*e.Request, at)
	case e.Reply != nil:
		n.reply(*e.Reply, at)
	case e.Package != nil:
		n.fetch(*e.Package, step)
	case e.Drop != nil:
		at.Count = e.Drop.Packets
		n.deny(hostKey{e.Drop.Address, e.Drop.Port, event.ReasonPacketProtocol, false}, api.MarkPacket, at)
	case e.Access != nil:
		for _, name := range e.Access.Credentials {
			n.credential(name)
		}
	case e.Denial() != "":
		n.deny(hostKey{reason: e.Denial()}, api.MarkConnection, at)
		n.events++
		return false
	default:
		return false
	}
	n.events++
	return true
}

// row returns nil if there is no room for a new one.
func (n *network) row(key hostKey, verdict event.Verdict, at api.Mark) (row *api.Host, isNew bool) {
	list, most := &n.allowed, maxAllowedHosts
	if key.host = field(key.host); verdict == event.Denied {
		list, most = &n.denied, maxDeniedHosts
	}
	if row = n.rows[key]; row == nil && len(*list) == most {
		n.leftOut++
		return nil, false
	} else if isNew = row == nil; isNew {
		row = &api.Host{
			ID: len(n.rows), Host: key.host, Port: key.port, Verdict: verdict, Reason: key.reason, Explanation: key.reason.Explain(),
			Inspected: key.inspected, FirstAt: at.StartedAt,
		}
		n.rows[key], *list = row, append(*list, row)
	}
	if row.Count += at.Count; at.Step != nil && !slices.Contains(row.Steps, *at.Step) {
		row.Steps = append(row.Steps, *at.Step)
	}
	return row, isNew
}

func (n *network) deny(key hostKey, kind api.MarkKind, at api.Mark) {
	n.sums.Denials += at.Count
	row, isNew := n.row(key, event.Denied, at)
	if row == nil {
		return
	}
	if known := len(n.advice.Egress); isNew && !key.inspected {
		n.advice.Add(event.Event{Connection: &event.Connection{Host: row.Host, Port: row.Port, Verdict: event.Denied, Reason: row.Reason}})
		row.Allow = n.advice.Egress[known].Allow
	}
	if at.Host, at.Kind, at.Verdict = row.ID, kind, event.Denied; !n.kept.add(at) {
		n.leftOut++
	}
}

func (n *network) connect(c event.Connection, at api.Mark) {
	if c.Verdict != event.Allowed {
		n.deny(hostKey{cmp.Or(c.Claimed, c.Host), c.Port, c.Reason, false}, api.MarkConnection, at)
		return
	}
	n.sums.Connections++
	row, _ := n.row(hostKey{c.Host, c.Port, event.ReasonRule, c.Inspected}, event.Allowed, at)
	if at.Kind, at.Verdict = api.MarkConnection, event.Allowed; row != nil {
		at.Host, row.Rule = row.ID, cmp.Or(row.Rule, field(c.Rule))
		if c.Link && c.Rule == "" && row.Rule == "" {
			row.Explanation = "a registry named URLs on it"
		}
	}
	if len(n.open) < maxOpen {
		n.open[c.ID] = &link{c, row, at}
	}
}

func (n *network) disconnect(end event.Closed, at api.Mark) {
	n.sums.BytesUp, n.sums.BytesDown = n.sums.BytesUp+end.BytesUp, n.sums.BytesDown+end.BytesDown
	l := n.open[end.ID]
	if l == nil {
		return
	}
	delete(n.open, end.ID)
	row := cmp.Or(l.row, &api.Host{})
	if end.Refused != "" {
		n.deny(hostKey{cmp.Or(end.Claimed, l.Host), l.Port, end.Refused, l.Inspected}, api.MarkConnection, at)
		if end.Address == "" && l.mark.Requests == 0 && end.BytesUp+end.BytesDown == 0 { // nothing had left
			n.sums.Connections, row.Count = n.sums.Connections-1, row.Count-1
			return
		}
	}
	row.BytesUp, row.BytesDown, row.Error = row.BytesUp+end.BytesUp, row.BytesDown+end.BytesDown, cmp.Or(field(end.Error), row.Error)
	if neverReached := end.Error != "" && end.Address == ""; !l.Inspected && end.Protocol != event.HTTP && !neverReached {
		row.Unseen = true
	}
	l.mark.DurationMS, l.mark.BytesUp, l.mark.BytesDown = between(l.mark.StartedAt, at.StartedAt), end.BytesUp, end.BytesDown
	if l.row != nil && !n.reached.add(l.mark) {
		n.leftOut++
	}
}

// rowOf returns that of a request's connection, or one that is not shown.
func (n *network) rowOf(q event.Request) *api.Host {
	if l := n.open[q.Connection]; l != nil && l.row != nil {
		return l.row
	}
	return &api.Host{}
}

func (n *network) request(q event.Request, at api.Mark) {
	if q.Verdict != event.Allowed {
		n.refuse(q, q.Reason, at)
		return
	}
	row := n.rowOf(q)
	n.sums.Requests, row.Requests = n.sums.Requests+1, row.Requests+1
	if row.Rule == "" && q.Preset != "" {
		row.Rule = "preset: " + field(q.Preset)
	}
	if l := n.open[q.Connection]; l != nil {
		l.mark.Requests++
	}
	if q.Credential != "" {
		n.credential(q.Credential).Requests++
	}
	if len(n.sent) < maxOpen {
		n.sent[q.ID] = q
	}
}

func (n *network) reply(end event.Reply, at api.Mark) {
	q, ok := n.sent[end.ID]
	if delete(n.sent, end.ID); ok && end.Refused != "" {
		n.refuse(q, end.Refused, at)
	} else if ok && end.Error != "" {
		n.rowOf(q).Error = field(end.Error)
	}
}

func (n *network) refuse(q event.Request, reason event.Reason, at api.Mark) {
	host := cmp.Or(q.Claimed, q.Host)
	n.deny(hostKey{host, q.Port, reason, true}, api.MarkRequest, at)
	key := api.RefusedRequest{Host: field(host), Port: q.Port, Method: field(q.Method), Path: field(q.Path), Reason: reason, Explanation: reason.Explain()}
	i, ok := n.refusedAt[key]
	if !ok && len(n.refused) == maxRefused {
		n.leftOut++
		return
	} else if !ok {
		i, n.refusedAt[key], n.refused = len(n.refused), len(n.refused), append(n.refused, key)
		q.Verdict, q.Reason = event.Denied, reason
		n.advice.Add(event.Event{Request: &q})
	}
	n.refused[i].Count++
}

func (n *network) fetch(e event.Package, step *int) {
	p := api.Package{Preset: field(e.Preset), Name: field(e.Name), Version: field(e.Version)}
	if n.fetched[p] {
		return
	}
	n.rowOf(n.sent[e.Request]).Packages++
	if n.sums.Packages++; len(n.packages) == maxPackages {
		n.leftOut++
		return
	}
	n.fetched[p], p.Step = true, step
	n.packages = append(n.packages, p)
}

func (n *network) credential(name string) *api.Credential {
	name = field(name)
	i := slices.IndexFunc(n.credentials, func(c api.Credential) bool { return c.Name == name })
	if i < 0 {
		i, n.credentials = len(n.credentials), append(n.credentials, api.Credential{Name: name})
	}
	return &n.credentials[i]
}

func (n *network) totals() api.NetworkTotals {
	sums, names := n.sums, map[string]bool{}
	for _, row := range n.allowed {
		if row.Count > 0 {
			names[row.Host] = true
		}
	}
	sums.Hosts = len(names)
	return sums
}

// Network returns what the attempt has reached, and has tried to.
func (s *Summary) Network(c Circumstances) api.Network {
	n := s.network
	shown := api.Network{
		Totals: n.totals(), Hosts: []api.Host{}, Timeline: append(append([]api.Mark{}, n.kept.list...), n.reached.list...),
		Refused: append([]api.RefusedRequest{}, n.refused...), Packages: append([]api.Package{}, n.packages...),
		Credentials: []api.Credential{}, Allow: n.advice.AllowLines(), LeftOut: n.leftOut,
	}
	if !c.Anonymous {
		shown.Credentials = append(shown.Credentials, n.credentials...)
	}
	for _, row := range slices.Concat(n.denied, n.allowed) {
		host := *row
		if host.Steps = append([]int{}, row.Steps...); c.Anonymous && host.Error != "" {
			host.Error = "it could not be reached; the job's Check says why"
		}
		if c.Anonymous {
			host.Rule = ""
		}
		if host.Count > 0 {
			shown.Hosts = append(shown.Hosts, host)
		}
	}
	open := newMarks(maxAllowedMarks)
	for _, id := range slices.Sorted(maps.Keys(n.open)) {
		if l := n.open[id]; l.row != nil && !open.add(l.mark) {
			shown.LeftOut++
		}
	}
	for _, m := range open.list {
		// A crash leaves connections that never closed.
		if m.Open = c.Running; !m.Open {
			m.DurationMS = between(m.StartedAt, s.ended)
		}
		shown.Timeline = append(shown.Timeline, m)
	}
	slices.SortStableFunc(shown.Timeline, func(a, b api.Mark) int { return time.Time.Compare(a.StartedAt, b.StartedAt) })
	return shown
}
