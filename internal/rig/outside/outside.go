// Package outside is the world beyond the proxy, for tests: servers that record all that reaches them.
//
// They listen on loopback, or in a namespace that the test has made.
package outside

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// Recorder lists what a server has seen.
type Recorder struct {
	mu   sync.Mutex
	seen []string
}

func (r *Recorder) note(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen = append(r.seen, what)
}

// Take returns what has been seen since the last call.
func (r *Recorder) Take() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := r.seen
	r.seen = nil
	return seen
}

// Saw reports whether anything since the last Take contains text.
func (r *Recorder) Saw(text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.seen, func(s string) bool { return strings.Contains(s, text) })
}

// Addr returns a socket's address.
func Addr(a net.Addr) netip.AddrPort { return netip.MustParseAddrPort(a.String()) }

// Packets records each datagram on conn, until that is closed.
func Packets(conn net.PacketConn) *Recorder {
	r := &Recorder{}
	go func() {
		for buf := make([]byte, 2048); ; {
			n, _, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			r.note("packet " + string(buf[:n]))
		}
	}()
	return r
}
