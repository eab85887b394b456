package report

import (
	"cmp"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// A job chooses how many different requests it makes and packages it fetches. Past these, they are only counted.
const (
	maxRefused  = 1000
	maxPackages = 20_000
	maxField    = 256
)

// Inspection is what the host saw on inspected connections.
type Inspection struct {
	Registries  []event.Registry `json:"registries"`
	Packages    []Package        `json:"packages"`
	Credentials []*Credential    `json:"credentials"`
	Refused     []*Refused       `json:"refused_requests"`
	// MorePackages and MoreRefused count the events that those lists had no room for.
	MorePackages int `json:"packages_left_out,omitempty"`
	MoreRefused  int `json:"refused_requests_left_out,omitempty"`
	// Stripped counts the requests that went out without the job's own credentials.
	Stripped int `json:"stripped_requests,omitempty"`

	packages map[Package]bool
	refused  map[refusedKey]*Refused
	// sent has the requests that await their replies.
	sent map[int64]event.Request
}

// Package is one version of a package that a preset fetched.
type Package struct {
	Preset  string `json:"preset"`
	Name    string `json:"name"`
	Version string `json:"version"`
}

func (p Package) String() string { return text.Line(p.Preset + " " + p.Name + " " + p.Version) }

// Credential is one of the operator's that the job had.
type Credential struct {
	Name string `json:"name"`
	// Requests counts those that it was added to, and Masked the replies that it was taken out of.
	Requests int `json:"requests"`
	Masked   int `json:"masked,omitempty"`
}

type refusedKey struct {
	Host   string       `json:"host"`
	Port   uint16       `json:"port"`
	Method string       `json:"method"`
	Path   string       `json:"path"`
	Reason event.Reason `json:"reason"`
}

// Refused sums the like requests that were refused. Its method and path are the job's own text.
type Refused struct {
	refusedKey
	Count int `json:"count"`
	// Allow is the request rule that would have let it through, if one could.
	Allow string `json:"allow,omitempty"`
}

// String returns the request as one line that is safe to print.
func (q *Refused) String() string { return text.Line(q.Method + " " + target(q.Host, q.Port) + q.Path) }

func newInspection() Inspection {
	return Inspection{
		Registries: []event.Registry{}, Packages: []Package{}, Credentials: []*Credential{}, Refused: []*Refused{},
		packages: map[Package]bool{}, refused: map[refusedKey]*Refused{}, sent: map[int64]event.Request{},
	}
}

func (n *Inspection) addAccess(a event.Access) {
	n.Registries = append(n.Registries, a.Registries...)
	for _, name := range a.Credentials {
		n.credential(name)
	}
}

func (n *Inspection) credential(name string) *Credential {
	i := slices.IndexFunc(n.Credentials, func(c *Credential) bool { return c.Name == name })
	if i < 0 {
		i, n.Credentials = len(n.Credentials), append(n.Credentials, &Credential{Name: name})
	}
	return n.Credentials[i]
}

func (n *Inspection) addPackage(e event.Package) {
	switch p := (Package{e.Preset, text.Head(e.Name, maxField), text.Head(e.Version, maxField)}); {
	case n.packages[p]:
	case len(n.Packages) == maxPackages:
		n.MorePackages++
	default:
		n.packages[p], n.Packages = true, append(n.Packages, p)
	}
}

func (r *Report) addRequest(q event.Request) {
	if q.Verdict != event.Allowed {
		r.refuse(q, q.Reason)
		return
	}
	r.sent[q.ID] = q
	if c := r.open[q.Connection]; c != nil {
		c.requests++
	}
	if q.Credential != "" {
		r.credential(q.Credential).Requests++
	}
	if q.Stripped {
		r.Stripped++
	}
}

func (r *Report) addReply(end event.Reply) {
	q, ok := r.sent[end.ID]
	if !ok {
		return
	}
	delete(r.sent, end.ID)
	if end.Refused != "" {
		r.refuse(q, end.Refused)
	}
	if end.Masked && q.Credential != "" {
		r.credential(q.Credential).Masked++
	}
	if c := r.open[q.Connection]; c != nil && end.Error != "" {
		c.lastErr = end.Error
	}
}

func (r *Report) refuse(q event.Request, reason event.Reason) {
	host := cmp.Or(q.Claimed, q.Host)
	r.deny(host, q.Port, reason, true)
	key := refusedKey{host, q.Port, text.Head(q.Method, maxField), text.Head(q.Path, maxField), reason}
	switch {
	case r.refused[key] != nil:
		r.refused[key].Count++
	case len(r.Refused) == maxRefused:
		r.MoreRefused++
	default:
		r.refused[key] = &Refused{key, 1, key.rule()}
		r.Refused = append(r.Refused, r.refused[key])
	}
}

// wantOfARule are the reasons that a request rule takes away.
var wantOfARule = []event.Reason{
	event.ReasonNoRule, event.ReasonMethod, event.ReasonPath, event.ReasonReadOnly, event.ReasonNotDownload, event.ReasonNotLinked,
}

// rule returns the narrowest one that allows the request, or "".
func (k refusedKey) rule() string {
	host, badHost := policy.ParseHost(k.Host)
	method, badMethod := policy.ParseMethod(k.Method)
	path, ok := policy.PatternFor(k.Path)
	if badHost != nil || badMethod != nil || string(method) != k.Method || !ok || !slices.Contains(wantOfARule, k.Reason) {
		return ""
	}
	return policy.RequestRule{Host: policy.RuleFor(host, k.Port), Methods: []policy.Method{method}, Paths: []policy.PathPattern{path}}.String()
}
