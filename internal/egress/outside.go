package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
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
}

// System returns the real outside. It asks dnsServer if that is set, and otherwise the host's resolvers.
func System(dnsServer netip.AddrPort) Outside {
	var dialer net.Dialer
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
		Own: ownAddresses,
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

// dial connects to host. The addresses that it checks are the ones that it
// dials. Its errors reach the job's author, so they tell nothing of the host's network.
func (g *Gateway) dial(ctx context.Context, host policy.Host, port uint16) (net.Conn, netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	port = cmp.Or(g.Pins[host].Port(), port)
	candidates, err := g.addressesOf(ctx, host)
	if err != nil {
		return nil, netip.Addr{}, err
	}
	for i, addr := range candidates {
		timeout := attemptTimeout
		if i == len(candidates)-1 {
			timeout = connectTimeout
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		var conn net.Conn
		conn, err = g.Outside.Dial(attempt, netip.AddrPortFrom(addr.Unmap(), port))
		cancel()
		if err == nil {
			return conn, addr.Unmap(), nil
		}
	}
	if op := new(net.OpError); errors.As(err, &op) {
		err = op.Err
	}
	return nil, netip.Addr{}, fmt.Errorf("the server cannot be reached: %w", err)
}

func (g *Gateway) addressesOf(ctx context.Context, host policy.Host) ([]netip.Addr, error) {
	if pinned, ok := g.Pins[host]; ok {
		return []netip.Addr{pinned.Addr()}, nil
	}
	found, err := g.Outside.Resolve(ctx, host)
	if err != nil || len(found) == 0 {
		return nil, errors.New("the name does not resolve")
	}
	own, err := g.Outside.Own()
	if err != nil {
		return nil, errors.New("the host cannot list its own addresses")
	}
	public := slices.DeleteFunc(found, func(a netip.Addr) bool { return !policy.Public(a, own) })
	if len(public) == 0 {
		return nil, &refusal{reason: event.ReasonPrivate}
	}
	return public, nil
}
