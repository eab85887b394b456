package report

import (
	"cmp"
	"fmt"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

type egressKey struct {
	Host string `json:"host"`
	// Port is 0 for a name that was refused at its lookup.
	Port    uint16        `json:"port"`
	Verdict event.Verdict `json:"verdict"`
	Reason  event.Reason  `json:"reason"`
	// Inspected says that the host judged each request. Such an entry that is denied counts requests.
	Inspected bool `json:"inspected,omitempty"`
	// Link says that the job could have only the URLs that a registry had named.
	Link bool `json:"link,omitempty"`
}

// Egress sums the attempts that share a host, port and verdict.
type Egress struct {
	egressKey
	Count     int   `json:"count"`
	BytesUp   int64 `json:"bytes_up"`
	BytesDown int64 `json:"bytes_down"`
	// Requests counts those that were allowed on inspected connections.
	Requests int `json:"requests,omitempty"`
	// Unseen says that TLS, or a protocol other than HTTP, passed through with no look inside.
	Unseen bool `json:"unseen,omitempty"`
	// Allow is the plain rule that would have let it through, if one could.
	Allow string `json:"allow,omitempty"`
	// Error is why an allowed host last could not be reached.
	Error string `json:"error,omitempty"`
}

// connection is an allowed one that has not closed.
type connection struct {
	event.Connection
	requests int
	lastErr  string
}

func (r *Report) entry(key egressKey) *Egress {
	e, ok := r.egress[key]
	if ok {
		return e
	}
	e = &Egress{egressKey: key}
	if host, err := policy.ParseHost(key.Host); err == nil && !key.Inspected && (key.Reason == event.ReasonNoRule || key.Reason == event.ReasonPort) {
		e.Allow = policy.RuleFor(host, key.Port).String()
	}
	r.egress[key], r.Egress = e, append(r.Egress, e)
	return e
}

func (r *Report) deny(host string, port uint16, reason event.Reason, inspected bool) {
	r.entry(egressKey{Host: host, Port: port, Verdict: event.Denied, Reason: reason, Inspected: inspected}).Count++
}

func (r *Report) addConnection(c event.Connection) {
	if c.Verdict == event.Allowed {
		r.open[c.ID] = &connection{Connection: c} // the proxy may yet refuse it
		return
	}
	r.deny(cmp.Or(c.Claimed, c.Host), c.Port, c.Reason, false)
}

func (r *Report) addClosed(end event.Closed) {
	c, ok := r.open[end.ID]
	if !ok {
		return
	}
	delete(r.open, end.ID)
	if end.Refused != "" {
		r.deny(cmp.Or(end.Claimed, c.Host), c.Port, end.Refused, c.Inspected)
		if end.Address == "" && c.requests == 0 {
			return
		}
	}
	e := r.entry(egressKey{c.Host, c.Port, c.Verdict, c.Reason, c.Inspected, c.Link})
	e.Count, e.Requests, e.BytesUp, e.BytesDown = e.Count+1, e.Requests+c.requests, e.BytesUp+end.BytesUp, e.BytesDown+end.BytesDown
	e.Error = cmp.Or(end.Error, c.lastErr, e.Error)
	if neverReached := end.Error != "" && end.Address == ""; !c.Inspected && end.Protocol != event.HTTP && !neverReached {
		e.Unseen = true
	}
}

// Target returns "host:port", or the host alone where the port is not known.
func (e *Egress) Target() string { return target(e.Host, e.Port) }

func target(host string, port uint16) string {
	switch {
	case host == "":
		return "(no name)"
	case port == 0:
		return host
	default:
		return fmt.Sprintf("%s:%d", host, port)
	}
}

// Outcome says in words how the attempts went.
func (e *Egress) Outcome() string {
	if e.Error != "" {
		return e.verdict() + ", but " + e.Error
	}
	return e.verdict()
}

// verdict is the part of the Outcome that has no text from outside.
func (e *Egress) verdict() string {
	switch {
	case e.Verdict != event.Allowed:
		return "denied: " + e.Reason.Explain()
	case e.Link:
		return fmt.Sprintf("allowed for a registry's links (%s)", count(e.Requests, "request"))
	case e.Inspected:
		return fmt.Sprintf("allowed and inspected (%s)", count(e.Requests, "request"))
	case e.Unseen:
		return "allowed, not seen into"
	default:
		return "allowed"
	}
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
