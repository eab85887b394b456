package access

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
)

// address returns where a request is from: the nearest hop that is not a trusted proxy. One IPv6 visitor has a whole /64.
func (g *Gate) address(r *http.Request) string {
	parse := func(s string) (netip.Addr, error) {
		hop, err := config.ParseAddress(strings.TrimSpace(s))
		return hop.Addr().Unmap().WithZone(""), err
	}
	addr, _ := parse(r.RemoteAddr)
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")) {
		before, err := parse(hop)
		if err != nil || !slices.ContainsFunc(g.config.Now().Web.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(addr) }) {
			break
		}
		addr = before
	}
	if addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().String()
	}
	return addr.String()
}

// Each minute, GitHub hears of this many codes from one address, and from this many addresses.
const (
	exchangesPerAddress = 30
	exchangingAddresses = 1000
)

// throttle keeps strangers from having the daemon flood GitHub with made-up codes. Codes that work do not count.
type throttle struct {
	mu     sync.Mutex
	since  time.Time
	counts map[string]int
}

func (t *throttle) take(address string, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.since) >= time.Minute {
		t.since, t.counts = now, map[string]int{}
	}
	if n := t.counts[address]; n >= exchangesPerAddress || (n == 0 && len(t.counts) >= exchangingAddresses) {
		return false
	}
	t.counts[address]++
	return true
}

func (t *throttle) refund(address string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts[address]--; t.counts[address] <= 0 {
		delete(t.counts, address)
	}
}
