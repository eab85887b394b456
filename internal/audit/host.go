package audit

import (
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/idna"

	"github.com/firebreak-ci/firebreak/internal/lazy"
)

// broadLabels is the length up to which a suffix has a term of its own, as it may cover most of the index.
const broadLabels = 2

var trailingPort = lazy.MustCompile(`:\d{1,5}$`)

// canonicalHost is for names on the record as well as typed ones. A job can send any bytes as a name, so it refuses none.
func canonicalHost(s string) string {
	if addr, err := netip.ParseAddr(s); err == nil {
		return addr.Unmap().WithZone("").String()
	}
	s = strings.TrimSuffix(trailingPort().ReplaceAllString(s, ""), ".")
	if addr, err := netip.ParseAddr(strings.Trim(s, "[]")); err == nil {
		return addr.Unmap().WithZone("").String()
	}
	if !strings.ContainsFunc(s, func(r rune) bool { return r > '~' }) {
		return strings.ToLower(s)
	}
	// Label by label, so that one which is no IDN, such as _dmarc, does not spoil the others.
	labels := strings.Split(s, ".")
	for i, label := range labels {
		if ascii, err := idna.Lookup.ToASCII(label); err == nil {
			labels[i] = ascii
		}
	}
	return strings.TrimSuffix(strings.ToLower(strings.Join(labels, ".")), ".")
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// hostKey has the labels from last to first, so that a suffix is a span of keys.
func hostKey(host string) string {
	labels := strings.Split(host, ".")
	slices.Reverse(labels)
	return hostKeys + strings.Join(labels, ".") + "."
}

// broadHostKeys returns the keys of a host's shortest suffixes.
func broadHostKeys(host string) (keys []string) {
	labels := strings.Split(host, ".")
	for n := 1; n <= min(broadLabels, len(labels)) && !isAddress(host); n++ {
		keys = append(keys, broad+hostKey(strings.Join(labels[len(labels)-n:], ".")))
	}
	return keys
}

// hostPattern is a host, or with below, that and every name that ends in it.
type hostPattern struct {
	host  string
	below bool
}

// refang undoes what advisories do to an address so that nobody clicks on it.
var refang = strings.NewReplacer("[.]", ".", "(.)", ".", "[:]", ":", "[://]", "://")

func parseHostPattern(typed string) (hostPattern, error) {
	s := refang.Replace(strings.TrimSpace(typed))
	if _, err := netip.ParsePrefix(s); err == nil {
		return hostPattern{}, mistake("host", "%q is a network; ask for one address at a time", typed)
	}
	if _, rest, isURL := strings.Cut(s, "://"); isURL {
		s = rest
	}
	if end := strings.IndexAny(s, "/?#"); end >= 0 {
		s = s[:end]
	}
	s = s[strings.LastIndexByte(s, '@')+1:]
	var p hostPattern
	if s, p.below = strings.CutPrefix(s, "*."); !p.below {
		s, p.below = strings.CutPrefix(s, ".")
	}
	p.host = canonicalHost(s)
	if p.host == "" || strings.ContainsAny(p.host, "*, \t\r\n\x00\"'<>") || (p.below && isAddress(p.host)) {
		return p, mistake("host", "%q is not one host; write a name, an address, a URL or *.example.test", typed)
	}
	return p, nil
}

// keys returns the span of the hosts that match.
func (p hostPattern) keys() span {
	if p.below {
		return starting(hostKey(p.host))
	}
	return exactly(hostKey(p.host))
}

// terms is keys, or a shorter way to the same records.
func (p hostPattern) terms() span {
	if p.below && strings.Count(p.host, ".") < broadLabels {
		return exactly(broad + hostKey(p.host))
	}
	return p.keys()
}
