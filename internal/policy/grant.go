package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Grant is the operator's leave for some names to resolve into private networks. It allows no traffic: a job still needs a rule.
type Grant struct {
	Names    Rule
	Networks []netip.Prefix
}

// Grants are all that the operator has given.
type Grants []Grant

// ParseGrantNames reads the names of a grant. They may not be everyone's, since anyone can point a name at any address.
func ParseGrantNames(s string) (Rule, error) {
	r, err := ParseRule(s)
	if err == nil && r.wildcard && r.host == (Host{}) {
		return Rule{}, errors.New("anyone can point a name of their own into this network; grant a name, or a suffix of yours such as *.corp.example.test")
	}
	return r, err
}

// ParseNetwork reads a range of addresses, or one address.
func ParseNetwork(s string) (netip.Prefix, error) {
	s = strings.TrimSpace(s)
	if addr, err := netip.ParseAddr(s); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), nil
	}
	network, err := netip.ParsePrefix(s)
	switch {
	case err != nil || network.Addr().Is4In6():
		return netip.Prefix{}, fmt.Errorf("%q is not a network; write one like 10.1.0.0/16", s)
	case network.Bits() < 7:
		return netip.Prefix{}, fmt.Errorf("%s is wider than any private range; write the network that the servers are in, like 10.1.0.0/16", s)
	}
	return network.Masked(), nil
}

// Names reports whether some grant is for host on port.
func (gs Grants) Names(host Host, port uint16) bool {
	return slices.ContainsFunc(gs, func(g Grant) bool { return g.Names.Allows(host, port) })
}

// Permit reports whether host may be reached on port at addr. An address that leads to
// the host itself, or to its link, takes a grant of that one address.
func (gs Grants) Permit(host Host, port uint16, addr netip.Addr, own []netip.Addr) bool {
	addr = addr.Unmap()
	near := !addr.IsGlobalUnicast() || isOwn(addr, own)
	return slices.ContainsFunc(gs, func(g Grant) bool {
		return g.Names.Allows(host, port) && slices.ContainsFunc(g.Networks, func(n netip.Prefix) bool { return n.Contains(addr) && (!near || n.IsSingleIP()) })
	})
}
