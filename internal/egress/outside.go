package egress

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

const (
	connectTimeout = 30 * time.Second
	// attemptTimeout bounds each address but the last, so that a dead one does not use up the time.
	attemptTimeout = 4 * time.Second
)

// Outside is the host's side of the proxy.
type Outside struct {
	Resolve func(ctx context.Context, host policy.Host) ([]netip.Addr, error)
	Dial    func(ctx context.Context, to netip.AddrPort) (net.Conn, error)
	// Own returns the host's own addresses, which can change while a job runs.
	Own func() ([]netip.Addr, error)
	// Roots verify the servers of inspected hosts. Nil stands for the system's.
	Roots *x509.CertPool
	// Proxy, if set, is an HTTP proxy, with any user and password. The names in NoProxy go past it.
	Proxy     *url.URL
	NoProxy   policy.Policy
	DialProxy func(ctx context.Context, address string) (net.Conn, error)
}

// System returns the real outside. It asks dnsServer if that is set, and otherwise the host's resolvers.
func System(dnsServer netip.AddrPort) Outside {
	dialer := net.Dialer{KeepAlive: -1} // see keepAlive
	resolver := &net.Resolver{PreferGo: true}
	if dnsServer.IsValid() {
		resolver.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, network, dnsServer.String())
		}
	}
	return Outside{
		Resolve: func(ctx context.Context, host policy.Host) ([]netip.Addr, error) {
			// The final dot keeps the host's search list from making it another name.
			return resolver.LookupNetIP(ctx, "ip", host.String()+".")
		},
		Dial: func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", to.String())
		},
		DialProxy: func(ctx context.Context, address string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address)
		},
		Own: ownAddresses,
	}
}

// keepAlive has the kernel probe a server that is silent. It takes four system calls, which a short connection can do without.
func keepAlive(conn net.Conn) {
	if tcp, ok := socketOf(conn); ok {
		_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true})
	}
}

func ownAddresses() ([]netip.Addr, error) {
	list, err := net.InterfaceAddrs()
	var own []netip.Addr
	for _, a := range list {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own, err
}

// place is where a name was found. It is zero where the upstream proxy did the finding.
type place struct {
	addr netip.Addr
	// private says that it took the operator's pin or grant.
	private bool
}

var errNoOwn = errors.New("the host cannot list its own addresses")

// operators reports whether the operator has pinned a name, or granted it a network.
func (g *Gateway) operators(host policy.Host, port uint16) bool {
	_, pinned := g.pin(host, port)
	return pinned || (g.Grants.Names(host, port) && !g.onlyObserved(host, port))
}

func (g *Gateway) pin(host policy.Host, port uint16) (netip.AddrPort, bool) {
	if to, pinned := g.Pins[host]; pinned && !g.onlyObserved(host, port) {
		return to, true
	}
	return netip.AddrPort{}, false
}

// dial connects to host. The addresses that it checks are the ones that it
// dials. Its errors reach the job's author, so they tell nothing of the host's network.
func (g *Gateway) dial(ctx context.Context, host policy.Host, port uint16) (net.Conn, place, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if g.proxied(host, port) {
		conn, err := g.dialProxied(ctx, host, port)
		return conn, place{}, err
	}
	candidates, err := g.addressesOf(ctx, host, port)
	if err != nil {
		return nil, place{}, err
	}
	pinned, _ := g.pin(host, port)
	for i, addr := range candidates {
		attempt, cancel := ctx, func() {}
		if i < len(candidates)-1 {
			attempt, cancel = context.WithTimeout(ctx, attemptTimeout)
		}
		var conn net.Conn
		conn, err = g.Outside.Dial(attempt, netip.AddrPortFrom(addr.Unmap(), cmp.Or(pinned.Port(), port)))
		cancel()
		if err == nil {
			return conn, place{addr.Unmap(), g.operators(host, port)}, nil
		}
	}
	if op := new(net.OpError); errors.As(err, &op) {
		err = op.Err
	}
	return nil, place{}, fmt.Errorf("the server cannot be reached: %w", err)
}

func (g *Gateway) addressesOf(ctx context.Context, host policy.Host, port uint16) ([]netip.Addr, error) {
	if pinned, ok := g.pin(host, port); ok {
		return []netip.Addr{pinned.Addr()}, nil
	}
	found, err := g.Outside.Resolve(ctx, host)
	if err != nil || len(found) == 0 {
		return nil, errors.New("the name does not resolve")
	}
	own, err := g.Outside.Own()
	if err != nil {
		return nil, errNoOwn
	}
	granted := g.operators(host, port)
	permitted := slices.DeleteFunc(found, func(a netip.Addr) bool {
		return !policy.Public(a, own) && (!granted || !g.Grants.Permit(host, port, a, own))
	})
	if len(permitted) == 0 {
		return nil, &refusal{reason: event.ReasonPrivate}
	}
	return permitted, nil
}
