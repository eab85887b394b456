// Package policy decides what a job may reach. It is pure: it opens no socket.
//
// Every name, whether from a rule, a DNS question, a TLS hello or a Host
// header, becomes a Host through ParseHost, and the Host that was judged is the
// one that gets dialled.
package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/net/idna"
)

// Host is a host name in canonical form: lower-case ASCII with no final dot.
type Host struct{ name string }

func (h Host) String() string { return h.name }

// ErrAddress reports an IP address where a name was wanted.
var ErrAddress = errors.New("is an IP address; traffic is allowed by name only")

const (
	maxName  = 253
	maxLabel = 63
)

// ParseHost reads a name as it travels on the wire. Case and one final dot do
// not matter. Any byte outside the host-name alphabet is refused, never repaired.
func ParseHost(s string) (Host, error) {
	if _, err := netip.ParseAddr(strings.Trim(s, "[]")); err == nil {
		return Host{}, fmt.Errorf("%q %w", s, ErrAddress)
	}
	name := strings.TrimSuffix(s, ".")
	if len(name) > maxName {
		return Host{}, fmt.Errorf("a host name has at most %d characters", maxName)
	}
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if err := checkLabel(label); err != nil {
			return Host{}, fmt.Errorf("%q is not a host name: %w", s, err)
		}
	}
	if isNumber(strings.ToLower(labels[len(labels)-1])) {
		return Host{}, fmt.Errorf("%q %w", s, ErrAddress)
	}
	return Host{strings.ToLower(name)}, nil
}

// ParseTypedHost reads a name that a person typed, which may be in Unicode.
func ParseTypedHost(s string) (Host, error) {
	if strings.ContainsFunc(s, func(r rune) bool { return r > '~' }) {
		ascii, err := idna.Lookup.ToASCII(s)
		if err != nil {
			return Host{}, fmt.Errorf("%q is not a host name: %w", s, err)
		}
		s = ascii
	}
	return ParseHost(s)
}

func checkLabel(label string) error {
	switch {
	case label == "":
		return errors.New("it has an empty part")
	case len(label) > maxLabel:
		return fmt.Errorf("one part is longer than %d characters", maxLabel)
	case label[0] == '-':
		return errors.New("one part starts with a hyphen")
	}
	for _, r := range label {
		letter := (r >= 'a' && r <= 'z') || (r >= 'A' && r <= 'Z')
		if !letter && (r < '0' || r > '9') && r != '-' && r != '_' {
			return fmt.Errorf("it contains %q", r)
		}
	}
	return nil
}

// isNumber spots the last label of "127.1" or "0x7f000001", which C libraries read as addresses.
func isNumber(label string) bool {
	if hex, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}
