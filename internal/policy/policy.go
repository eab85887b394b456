package policy

import (
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// Policy is an allowlist. The empty one allows nothing.
type Policy []Rule

// Decision is a verdict with its reason. The zero Decision denies.
type Decision struct {
	Reason event.Reason
	Rule   Rule
}

// Allowed reports whether a rule matched.
func (d Decision) Allowed() bool { return d.Reason == event.ReasonRule }

// Lookup decides whether host may be reached on any port.
func (p Policy) Lookup(host Host) Decision {
	for _, r := range p {
		if r.coversNames(Rule{host: host}) {
			return Decision{event.ReasonRule, r}
		}
	}
	return Decision{Reason: event.ReasonNoRule}
}

// Connect decides whether host may be reached on port.
func (p Policy) Connect(host Host, port uint16) Decision {
	d := Decision{Reason: event.ReasonNoRule}
	for _, r := range p {
		if !r.coversNames(Rule{host: host}) {
			continue
		}
		if port != 0 && r.ports.covers(ports(port)) {
			return Decision{event.ReasonRule, r}
		}
		d.Reason = event.ReasonPort
	}
	return d
}

// Covers reports whether one rule of p allows all that r does.
func (p Policy) Covers(r Rule) bool {
	return slices.ContainsFunc(p, func(c Rule) bool { return c.coversNames(r) && c.ports.covers(r.ports) })
}

// Under returns what both p and ceiling allow, in a fixed order, and the rules of p that lost something.
func (p Policy) Under(ceiling Policy) (granted, narrowed Policy) {
	for _, r := range p {
		if ceiling.Covers(r) {
			granted = append(granted, r)
			continue
		}
		narrowed = append(narrowed, r)
		for _, c := range ceiling {
			if both, ok := r.intersect(c); ok {
				granted = append(granted, both)
			}
		}
	}
	slices.SortFunc(granted, func(a, b Rule) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(granted), narrowed
}

func (p Policy) String() string {
	if len(p) == 0 {
		return "none"
	}
	rules := make([]string, len(p))
	for i, r := range p {
		rules[i] = r.String()
	}
	return strings.Join(rules, ", ")
}
