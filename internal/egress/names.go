package egress

import (
	"net/netip"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/policy"
)

// names gives each host an address of its own for the life of the job. Were two
// to share one, an HTTP/2 client could send both over a single connection.
type names struct {
	mu        sync.Mutex
	pool      netip.Prefix
	limit     int
	last      netip.Addr
	addresses map[policy.Host]netip.Addr
	hosts     map[netip.Addr]policy.Host
}

func newNames(pool netip.Prefix, limit int) *names {
	return &names{pool: pool, limit: limit, last: pool.Addr(), addresses: map[policy.Host]netip.Addr{}, hosts: map[netip.Addr]policy.Host{}}
}

// address returns host's address, or else the setting that has to be raised for it to get one.
func (n *names) address(host policy.Host) (addr netip.Addr, exhausted string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if addr, ok := n.addresses[host]; ok {
		return addr, ""
	}
	switch addr = n.last.Next(); {
	case len(n.hosts) >= n.limit:
		return netip.Addr{}, "limits.names"
	case !n.pool.Contains(addr):
		return netip.Addr{}, "egress.pool"
	}
	n.last, n.addresses[host], n.hosts[addr] = addr, addr, host
	return addr, ""
}

func (n *names) host(addr netip.Addr) (policy.Host, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	host, ok := n.hosts[addr]
	return host, ok
}
