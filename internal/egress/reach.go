package egress

import (
	"slices"

	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// reach is what a job may do on one name and port.
type reach struct {
	policy.Decision
	// inspected says that each request is judged: by the presets, and then by requests.
	inspected bool
	requests  policy.Requests
	// link says that no rule covers the name, so there is nothing but what the presets admit.
	link bool
	// service says that Hold.Service allows it.
	service bool
}

// reachOf decides on a name and port. Where a plain rule and an inspected one overlap, the plain one counts for nothing.
func (g *Gateway) reachOf(host policy.Host, port uint16) reach {
	narrow, plain := g.inspected.Connect(host, port), g.Policy.Connect(host, port)
	switch service := g.Hold.Service.Connect(host, port); {
	case g.online.Err() != nil:
		return reach{Decision: policy.Decision{Reason: event.ReasonNetworkOff}}
	case g.uploadsOf(host).spent(host):
		return reach{Decision: policy.Decision{Reason: event.ReasonUpload}}
	case service.Allowed():
		return reach{Decision: service, service: true, inspected: g.forwards(host, port), requests: policy.Requests{{Host: service.Rule}}}
	case g.Hold.holds():
		return reach{Decision: policy.Decision{Reason: event.ReasonHeld}}
	case narrow.Allowed():
		return reach{Decision: narrow, inspected: true, requests: g.Requests.For(host, port)}
	case plain.Allowed():
		// A header can be added only to a request that the host sends itself.
		inspected := g.Credentials.On(host, port) || g.forwards(host, port) || (slices.Contains(g.Trial, plain.Rule) && g.presets.Linked(host, port))
		return reach{Decision: plain, inspected: inspected, requests: policy.Requests{{Host: plain.Rule}}}
	case port != 0 && g.presets.Linked(host, port):
		return reach{Decision: policy.Decision{Reason: event.ReasonRule}, inspected: true, link: true}
	case narrow.Reason == event.ReasonPort || service.Reason == event.ReasonPort:
		return reach{Decision: policy.Decision{Reason: event.ReasonPort}}
	default:
		return reach{Decision: plain}
	}
}

// mayLookUp decides whether a name gets an address.
func (g *Gateway) mayLookUp(host policy.Host) policy.Decision {
	switch d, service := g.ruled.Lookup(host), g.Hold.Service.Lookup(host); {
	case g.online.Err() != nil:
		return policy.Decision{Reason: event.ReasonNetworkOff}
	case service.Allowed():
		return service
	case g.Hold.holds():
		return policy.Decision{Reason: event.ReasonHeld}
	case !d.Allowed() && g.presets.Linked(host, 0):
		return policy.Decision{Reason: event.ReasonRule}
	default:
		return d
	}
}

// Inspects reports whether the job can come to an inspected connection in TLS, and so needs an Authority.
func (c Config) Inspects() bool {
	return len(c.Requests)+len(c.Registries) > 0 || slices.ContainsFunc(c.Credentials, func(bound credential.Credential) bool {
		granted, _ := policy.Policy{bound.Route.Host}.Under(c.Policy)
		return len(granted) > 0
	})
}
