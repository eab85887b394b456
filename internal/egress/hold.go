package egress

import (
	"fmt"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// Hold is for a VM that needs a network before its job is known. The zero Hold changes nothing.
type Hold struct {
	// Service is reached from the start, and unread: request rules and presets count for nothing there.
	Service policy.Policy
	// Until is closed when the rest of the Config comes into force.
	Until <-chan struct{}
}

func (h Hold) holds() bool {
	select {
	case <-h.Until:
		return false
	default:
		return h.Until != nil
	}
}

// Check refuses a credential that is bound to a host of Service, since no header can be added to what is not read.
func (h Hold) Check(credentials credential.Set) error {
	for _, c := range credentials {
		if both, _ := (policy.Policy{c.Route.Host}).Under(h.Service); len(both) > 0 {
			return fmt.Errorf("the credential %s is bound to %s, which the runner itself must reach unread; "+
				"remove it from the pool, and give the workflow a secret of GitHub's for that host", c.Name, c.Route.Host)
		}
	}
	return nil
}

// onlyObserved reports what a pool reaches only because it is observing. That opens public hosts, so no pin or grant applies.
func (g *Gateway) onlyObserved(host policy.Host, port uint16) bool {
	own := func(r policy.Rule) bool { return r.Allows(host, port) && !slices.Contains(g.Trial, r) }
	return g.Hold.Until != nil && len(g.Trial) > 0 && !slices.ContainsFunc(g.ruled, own) && !slices.ContainsFunc(g.Hold.Service, own)
}

// uploadsOf returns the count that bytes to host belong to. Each has the same caps, so that
// a job is not charged for the wait before it, and can still report that it sent too much elsewhere.
func (g *Gateway) uploadsOf(host policy.Host) *uploads {
	switch {
	case g.Hold.holds():
		return g.heldUploads
	case g.Hold.Service.Lookup(host).Allowed():
		return g.serviceUploads
	default:
		return g.uploads
	}
}
