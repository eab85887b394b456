package netns

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	logGroup = 1
	// Drops beyond this rate are counted but not described.
	loggedPerSecond = 100
	loggedBurst     = 500
	// ctStatusDNAT is IPS_DST_NAT: the connection was redirected.
	ctStatusDNAT = 1 << 5
)

type firewall struct {
	conn *nftables.Conn
	// dropping are the chains that end by counting and dropping.
	dropping []*nftables.Chain
}

// installFirewall must run on a thread inside the namespace.
func installFirewall(group uint16) (*firewall, error) {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, err
	}
	f := &firewall{conn: conn}
	tcp, udp := protocol(unix.IPPROTO_TCP), protocol(unix.IPPROTO_UDP)
	port53 := match(&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}, []byte{0, 53})
	fromLink := slices.Concat(etherType(unix.ETH_P_IP),
		match(&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: 12, Len: 3}, gateway.AsSlice()[:3]))
	accept := []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}

	// At the tap's ingress every frame is seen, even those of protocols that the namespace has off.
	link := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyNetdev, Name: "firebreak"})
	ingress := conn.AddChain(&nftables.Chain{
		Table: link, Name: "ingress", Type: nftables.ChainTypeFilter, Device: tapName,
		Hooknum: nftables.ChainHookIngress, Priority: nftables.ChainPriorityFilter,
	})
	f.add(ingress, etherType(unix.ETH_P_ARP), accept)
	f.add(ingress, fromLink, tcp, accept)
	f.add(ingress, fromLink, udp, port53, accept)
	f.dropTheRest(ingress, group)

	ip := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "firebreak"})
	steer := conn.AddChain(&nftables.Chain{
		Table: ip, Name: "steer", Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityNATDest,
	})
	f.add(steer, udp, port53, redirect(dnsPort))
	f.add(steer, tcp, port53, redirect(dnsPort))
	f.add(steer, tcp, redirect(proxyPort))

	// TCP that belongs to no connection is not redirected. Routing would discard it unseen.
	stray := conn.AddChain(&nftables.Chain{
		Table: ip, Name: "stray", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityFilter,
	})
	f.add(stray, []expr.Any{
		&expr.Ct{Register: 1, Key: expr.CtKeySTATUS},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: binary.NativeEndian.AppendUint32(nil, ctStatusDNAT), Xor: make([]byte, 4)},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: make([]byte, 4)},
	}, accept)
	f.dropTheRest(stray, group)

	if err := conn.Flush(); err != nil {
		return nil, errors.Join(fmt.Errorf("install the rules (the kernel needs nf_tables with nat, redir, ct, limit and log): %w", err), f.Close())
	}
	return f, nil
}

func (f *firewall) add(chain *nftables.Chain, parts ...[]expr.Any) {
	f.conn.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: slices.Concat(parts...)})
}

func (f *firewall) dropTheRest(chain *nftables.Chain, group uint16) {
	f.add(chain, []expr.Any{
		&expr.Counter{},
		&expr.Limit{Type: expr.LimitTypePkts, Rate: loggedPerSecond, Unit: expr.LimitTimeSecond, Burst: loggedBurst},
		&expr.Log{Key: 1 << unix.NFTA_LOG_GROUP, Group: group},
	})
	f.add(chain, []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}})
	f.dropping = append(f.dropping, chain)
}

func (f *firewall) Close() error { return f.conn.CloseLasting() }

func match(load expr.Any, want []byte) []expr.Any {
	return []expr.Any{load, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: want}}
}

func etherType(t uint16) []expr.Any {
	return match(&expr.Meta{Key: expr.MetaKeyPROTOCOL, Register: 1}, binary.BigEndian.AppendUint16(nil, t))
}

func protocol(p byte) []expr.Any {
	return match(&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, []byte{p})
}

func redirect(port uint16) []expr.Any {
	return []expr.Any{&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)}, &expr.Redir{RegisterProtoMin: 1}}
}

// Dropped returns how many packets the namespace has dropped in all.
func (n *Namespace) Dropped() (int64, error) {
	var total int64
	for _, chain := range n.firewall.dropping {
		rules, err := n.firewall.conn.GetRules(chain.Table, chain)
		if err != nil {
			return 0, fmt.Errorf("read the drop counters: %w", err)
		}
		for _, rule := range rules {
			if counter, ok := rule.Exprs[0].(*expr.Counter); ok {
				total += int64(counter.Packets)
			}
		}
	}
	return total, nil
}

// Destination returns the address that the guest dialled, for a connection from Proxy.
func (n *Namespace) Destination(conn net.Conn) (netip.AddrPort, error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return netip.AddrPort{}, errors.New("not a connection from the namespace's listener")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	// The option fills a sockaddr_in. IPv6Mreq is only a buffer of that size.
	var sockaddr *unix.IPv6Mreq
	controlErr := raw.Control(func(fd uintptr) {
		sockaddr, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return netip.AddrPort{}, fmt.Errorf("find the connection's destination: %w", err)
	}
	b := sockaddr.Multiaddr
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(b[4:8])), binary.BigEndian.Uint16(b[2:])), nil
}
