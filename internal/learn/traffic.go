package learn

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

// maxPaths is how many paths a learned rule lists. With more, they are likely to differ from run to run.
const maxPaths = 8

// endpoint is a name and port.
type endpoint struct {
	host policy.Host
	port uint16
}

// use is what the run did at one endpoint.
type use struct {
	// reached says that some connection was not refused, and unread that one passed through.
	reached, unread, private bool
	// refused says what inspection kept from the job, if anything.
	refused string
	// hungUp says that a client did not finish TLS with the host, and asked that some client got as far as a request.
	hungUp, asked bool
	// byPreset has the presets that sent requests here.
	byPreset map[int]bool
	// byRule has the job's own request rules that allow a request, and others has the paths, by method, that none does.
	byRule map[int]bool
	others map[policy.Method]*paths
}

// hindrance says how inspection got in the job's way, or returns "". A client may also hang up on a spare connection.
func (u *use) hindrance() string {
	if u.hungUp && !u.asked {
		return "the client did not accept the job's certificate"
	}
	return u.refused
}

// paths is a few paths, or any.
type paths struct {
	list []policy.PathPattern
	any  bool
}

func (p *paths) add(raw string) {
	switch pattern, ok := policy.PatternFor(raw); {
	case p.any || slices.ContainsFunc(p.list, func(known policy.PathPattern) bool { return known.String() == pattern.String() }):
	case !ok || len(p.list) == maxPaths:
		*p = paths{any: true}
	default:
		p.list = append(p.list, pattern)
	}
}

type traffic struct {
	used     map[endpoint]*use
	lookedUp map[policy.Host]bool
	// served has the presets through which something was downloaded. A preset is known by its index in given.
	served      map[int]bool
	connections map[int64]event.Connection
	requests    map[int64]event.Request
}

func newTraffic() traffic {
	return traffic{map[endpoint]*use{}, map[policy.Host]bool{}, map[int]bool{}, map[int64]event.Connection{}, map[int64]event.Request{}}
}

func (t *traffic) endpoints() []endpoint {
	return slices.SortedFunc(maps.Keys(t.used), func(a, b endpoint) int {
		return cmp.Or(strings.Compare(a.host.String(), b.host.String()), cmp.Compare(a.port, b.port))
	})
}

// at keeps nothing for what is no name.
func (t *traffic) at(name string, port uint16) *use {
	host, err := policy.ParseHost(name)
	u := t.used[endpoint{host, port}]
	if u == nil {
		u = &use{byPreset: map[int]bool{}, byRule: map[int]bool{}, others: map[policy.Method]*paths{}}
	}
	if err == nil {
		t.used[endpoint{host, port}] = u
	}
	return u
}

// Add takes the run's next event.
func (r *Run) Add(e event.Event) {
	switch {
	case e.Lookup != nil && e.Lookup.Verdict == event.Allowed && !e.Lookup.Probe:
		if host, err := policy.ParseHost(e.Lookup.Host); err == nil {
			r.lookedUp[host] = true
		}
	case e.Connection != nil && e.Connection.Verdict == event.Allowed:
		r.connections[e.Connection.ID] = *e.Connection
	case e.Connection != nil && e.Connection.Inspected:
		r.noteRefusal(e.Connection.Host, e.Connection.Port, e.Connection.Reason)
	case e.Closed != nil:
		r.addClosed(*e.Closed)
	case e.Request != nil && e.Request.Verdict == event.Allowed:
		r.addRequest(*e.Request)
	case e.Request != nil:
		r.noteRefusal(e.Request.Host, e.Request.Port, e.Request.Reason)
	case e.Reply != nil:
		r.addReply(*e.Reply)
	}
}

// ofInspection are the reasons for which a plain rule refuses nothing, or less.
var ofInspection = []event.Reason{
	event.ReasonProtocol, event.ReasonUpgrade, event.ReasonBody, event.ReasonMethod, event.ReasonCertificate,
	event.ReasonAmbiguousPath, event.ReasonReadOnly, event.ReasonNotDownload, event.ReasonNotLinked,
}

func (r *Run) noteRefusal(host string, port uint16, reason event.Reason) {
	if slices.Contains(ofInspection, reason) {
		r.at(host, port).refused = reason.Explain()
	}
}

func (r *Run) addClosed(end event.Closed) {
	c, ok := r.connections[end.ID]
	if !ok {
		return
	}
	delete(r.connections, end.ID)
	u := r.at(c.Host, c.Port)
	// One that found no server counts too: without a rule, the attempt would be a denial.
	u.reached, u.unread, u.private = u.reached || end.Refused != event.ReasonPrivate, u.unread || !c.Inspected, u.private || end.Private
	if c.Inspected {
		r.noteRefusal(c.Host, c.Port, end.Refused)
		u.hungUp = u.hungUp || end.Error != ""
	}
}

func (r *Run) addRequest(q event.Request) {
	r.requests[q.ID] = q
	u := r.at(q.Host, q.Port)
	u.asked = true
	if q.Preset != "" {
		for _, i := range r.presetsOf(q) {
			u.byPreset[i] = true
		}
		return
	}
	host, _ := policy.ParseHost(q.Host)
	allows := func(rule policy.RequestRule) bool {
		return rule.Host.Allows(host, q.Port) && rule.Judge(q.Method, q.Path) == event.ReasonRule
	}
	if i := slices.IndexFunc(r.own.Requests, allows); i >= 0 {
		u.byRule[i] = true
		return
	}
	method := policy.Method(q.Method)
	u.others[method] = cmp.Or(u.others[method], &paths{})
	u.others[method].add(q.Path)
}

// presetsOf finds the presets that can have sent a request. For git that is the repository that the path is in.
func (r *Run) presetsOf(q event.Request) (found []int) {
	for i, c := range r.given() {
		inRepository := func(at preset.Registry) bool {
			rest, ok := strings.CutPrefix(strings.ToLower(q.Path), strings.ToLower(at.Address.URL().EscapedPath()))
			return at.Address.Host.String() == q.Host && ok && strings.HasPrefix(strings.TrimPrefix(rest, ".git"), "/")
		}
		if string(c.Kind) == q.Preset && (c.Kind != preset.Git || slices.ContainsFunc(c.registries, inRepository)) {
			found = append(found, i)
		}
	}
	return found
}

func (r *Run) addReply(end event.Reply) {
	q, ok := r.requests[end.ID]
	if !ok {
		return
	}
	delete(r.requests, end.ID)
	r.noteRefusal(q.Host, q.Port, end.Refused)
	switch end.Status {
	case 0:
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound:
		if q.Stripped && q.Credential == "" {
			r.at(q.Host, q.Port).refused = "it may need the job's own credentials, which a preset leaves out"
		}
	default:
		for _, i := range r.presetsOf(q) {
			r.served[i] = r.served[i] || end.Status < http.StatusBadRequest
		}
	}
}
