package policy

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestA10AGrantOfARangeLeavesOutTheHostItself(t *testing.T) {
	own := []netip.Addr{netip.MustParseAddr("10.1.0.1")}
	for line, want := range map[string]bool{
		"10.1.0.0/16 10.1.0.2": true, "10.1.0.0/16 ::ffff:10.1.0.2": true, "fd00::/8 fd00::1": true, "10.1.0.0/16 10.2.0.2": false,
		"10.1.0.0/16 10.1.0.1": false, "10.1.0.1 10.1.0.1": true, "127.0.0.0/8 127.0.0.1": false, "127.0.0.1 127.0.0.1": true, "169.254.0.0/16 169.254.0.9": false,
	} {
		network, addr, _ := strings.Cut(line, " ")
		grants := Grants{{must.Get(ParseGrantNames("*.corp.test")), []netip.Prefix{must.Get(ParseNetwork(network))}}}
		must.Equal(t, line, grants.Permit(must.Get(ParseHost("a.corp.test")), 443, netip.MustParseAddr(addr), own), want)
		must.Equal(t, line+" on another port", grants.Permit(must.Get(ParseHost("a.corp.test")), 22, netip.MustParseAddr(addr), own), false)
	}
}
