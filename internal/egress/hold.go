package egress

import (
	"fmt"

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
