package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// Rule allows some names on some ports. The zero Rule allows nothing.
type Rule struct {
	host     Host // with wildcard, the suffix; empty for every name
	wildcard bool
	ports    ports
}

// Everything allows every name on every port.
var Everything = Rule{wildcard: true, ports: allPorts}

// ports is a single port, or one of the sets below.
type ports int

const (
	webPorts ports = 0
	allPorts ports = -1
)

func (p ports) covers(q ports) bool {
	return p == q || p == allPorts || (p == webPorts && (q == 80 || q == 443))
}

// ParseRule reads "host" or "*.suffix", which mean ports 80 and 443 unless
// ":port" or ":*" follows, or "*", which is every name on every port.
func ParseRule(s string) (Rule, error) {
	s = strings.TrimSpace(s)
	if s == "*" {
		return Everything, nil
	}
	if u, err := url.Parse(s); err == nil && u.Host != "" {
		return Rule{}, fmt.Errorf("%q is a URL; write only the host: %s", s, u.Host)
	}
	_, notPrefix := netip.ParsePrefix(s)
	_, notAddr := netip.ParseAddr(s)
	if notPrefix == nil || notAddr == nil || strings.HasPrefix(s, "[") {
		return Rule{}, fmt.Errorf("%q %w", s, ErrAddress)
	}
	if host, _, ok := strings.Cut(s, "/"); ok {
		return Rule{}, fmt.Errorf("%q has a path; write only the host: %s", s, host)
	}

	var r Rule
	name, port, hasPort := strings.Cut(s, ":")
	if port == "*" {
		r.ports = allPorts
	} else if hasPort {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return Rule{}, fmt.Errorf("%q: the port must be a number from 1 to 65535, or *", s)
		}
		r.ports = ports(n)
	}
	if name == "*" {
		r.wildcard = true
		return r, nil
	}
	name, r.wildcard = strings.CutPrefix(name, "*.")
	switch {
	case strings.Contains(name, "*"):
		return Rule{}, fmt.Errorf("%q: a wildcard stands alone at the front, as in *.example.test", s)
	case strings.HasPrefix(name, "."):
		return Rule{}, fmt.Errorf("%q starts with a dot; for every name under it write \"*%s\"", s, s)
	case strings.ContainsAny(name, ", "):
		return Rule{}, errors.New(strconv.Quote(s) + " holds several names; give each its own rule")
	}
	var err error
	r.host, err = ParseTypedHost(name)
	return r, err
}

// RuleFor returns the plainest rule that allows host on port. Port 0 stands for an unknown one.
func RuleFor(host Host, port uint16) Rule {
	if webPorts.covers(ports(port)) {
		return Rule{host: host}
	}
	return Rule{host: host, ports: ports(port)}
}

// Exactly returns the rule that allows host on one port.
func Exactly(host Host, port uint16) Rule { return Rule{host: host, ports: ports(port)} }

// Allows reports whether the rule covers host on port.
func (r Rule) Allows(host Host, port uint16) bool { return Policy{r}.Connect(host, port).Allowed() }

// Wildcard reports whether the rule leaves part of the name to the job.
func (r Rule) Wildcard() bool { return r.wildcard }

func (r Rule) String() string {
	name := r.host.name
	switch {
	case r.wildcard && name == "" && r.ports == allPorts:
		return "*"
	case r.wildcard && name == "":
		name = "*"
	case r.wildcard:
		name = "*." + name
	}
	switch r.ports {
	case webPorts:
		return name
	case allPorts:
		return name + ":*"
	default:
		return fmt.Sprintf("%s:%d", name, r.ports)
	}
}

// MarshalText writes the rule as ParseRule reads it.
func (r Rule) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText is ParseRule.
func (r *Rule) UnmarshalText(b []byte) (err error) {
	*r, err = ParseRule(string(b))
	return err
}

// coversNames reports whether r matches every name that o does. Wildcards match whole labels.
func (r Rule) coversNames(o Rule) bool {
	switch {
	case !r.wildcard:
		return !o.wildcard && r.host == o.host && r.host != Host{}
	case r.host == Host{}:
		return true
	default:
		return (o.wildcard && r.host == o.host) || strings.HasSuffix(o.host.name, "."+r.host.name)
	}
}

// intersect returns what both rules allow. Two sets of names, or of ports, are
// always nested or disjoint, so that is again one rule or nothing.
func (r Rule) intersect(o Rule) (Rule, bool) {
	both := r
	if r.coversNames(o) {
		both = o
	} else if !o.coversNames(r) {
		return Rule{}, false
	}
	switch {
	case r.ports.covers(o.ports):
		both.ports = o.ports
	case o.ports.covers(r.ports):
		both.ports = r.ports
	default:
		return Rule{}, false
	}
	return both, true
}
