package policy

import (
	"net/netip"
	"slices"
)

// globalUnicast6 is the only IPv6 space that is handed out. Loopback, link-local,
// unique-local and multicast addresses, and NAT64's wrapping of IPv4, lie outside it.
var globalUnicast6 = netip.MustParsePrefix("2000::/3")

var reserved = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),        // this network
	netip.MustParsePrefix("10.0.0.0/8"),       // private
	netip.MustParsePrefix("100.64.0.0/10"),    // carrier NAT, overlay networks, some clouds' metadata
	netip.MustParsePrefix("127.0.0.0/8"),      // loopback
	netip.MustParsePrefix("168.63.129.16/32"), // Azure's host endpoint, in public space
	netip.MustParsePrefix("169.254.0.0/16"),   // link-local, cloud metadata
	netip.MustParsePrefix("172.16.0.0/12"),    // private
	netip.MustParsePrefix("192.0.0.0/24"),     // protocol assignments
	netip.MustParsePrefix("192.0.2.0/24"),     // documentation
	netip.MustParsePrefix("192.88.99.0/24"),   // 6to4 relays
	netip.MustParsePrefix("192.168.0.0/16"),   // private
	netip.MustParsePrefix("198.18.0.0/15"),    // benchmarking, and Firebreak's own addresses
	netip.MustParsePrefix("198.51.100.0/24"),  // documentation
	netip.MustParsePrefix("203.0.113.0/24"),   // documentation
	netip.MustParsePrefix("224.0.0.0/3"),      // multicast, reserved, broadcast
	netip.MustParsePrefix("2001::/23"),        // protocol assignments, Teredo
	netip.MustParsePrefix("2001:db8::/32"),    // documentation
	netip.MustParsePrefix("2002::/16"),        // 6to4, which wraps IPv4
	netip.MustParsePrefix("3fff::/20"),        // documentation
}

// Public reports whether addr is on the public internet and is none of own, the host's addresses.
func Public(addr netip.Addr, own []netip.Addr) bool {
	addr = addr.Unmap()
	if !addr.Is4() && !globalUnicast6.Contains(addr) {
		return false
	}
	return !slices.ContainsFunc(reserved, func(p netip.Prefix) bool { return p.Contains(addr) }) && !isOwn(addr, own)
}

func isOwn(addr netip.Addr, own []netip.Addr) bool {
	return slices.ContainsFunc(own, func(a netip.Addr) bool { return a.Unmap() == addr })
}

// Pins are the operator's fixed answers for names. A pinned address may be private.
// A pin with a port takes every connection for its name, and port 0 leaves the port to the job.
type Pins map[Host]netip.AddrPort
