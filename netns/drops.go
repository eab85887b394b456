package netns

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_log.h.
const (
	nflogConfig        = unix.NFNL_SUBSYS_ULOG<<8 | 1
	nflogAttrCommand   = 1
	nflogAttrMode      = 2
	nflogAttrThreshold = 5
	nflogBind          = 1
	nflogCopyPacket    = 2
	nflogAttrHeader    = 1
	nflogAttrPayload   = 9
	nfgenmsgSize       = 4
	// copiedBytes covers the largest IPv4 header and the ports behind it.
	copiedBytes = 64
)

// Drop describes one dropped packet.
type Drop struct {
	// Protocol is "tcp", "udp" or "icmp", or else a number such as "ip/47" or "ether/0x88cc".
	Protocol string
	// To has no address outside IP, and port 0 outside TCP and UDP.
	To netip.AddrPort
}

type dropLog struct{ *netlink.Conn }

// openDropLog must run on a thread inside the namespace.
func openDropLog(group uint16) (*dropLog, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	attrs, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: nflogAttrCommand, Data: []byte{nflogBind}},
		{Type: nflogAttrMode, Data: []byte{0, 0, 0, copiedBytes, nflogCopyPacket, 0}},
		{Type: nflogAttrThreshold, Data: []byte{0, 0, 0, 1}},
	})
	if err == nil {
		_, err = conn.Execute(netlink.Message{
			Header: netlink.Header{Type: nflogConfig, Flags: netlink.Request | netlink.Acknowledge},
			Data:   append(binary.BigEndian.AppendUint16([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0}, group), attrs...),
		})
	}
	// An overflow loses only descriptions: the counters still have every packet.
	if err = errors.Join(err, conn.SetOption(netlink.NoENOBUFS, true)); err != nil {
		return nil, errors.Join(fmt.Errorf("listen for dropped packets (the kernel needs nfnetlink_log): %w", err), conn.Close())
	}
	return &dropLog{conn}, nil
}

// ReadDrops waits for dropped packets. Under a flood it describes only some; Dropped counts them all.
func (n *Namespace) ReadDrops() ([]Drop, error) {
	messages, err := n.drops.Receive()
	if err != nil {
		return nil, err
	}
	var drops []Drop
	for _, m := range messages {
		attrs, err := netlink.UnmarshalAttributes(m.Data[min(nfgenmsgSize, len(m.Data)):])
		if err != nil {
			continue
		}
		var etherType uint16
		var packet []byte
		for _, a := range attrs {
			if a.Type == nflogAttrHeader && len(a.Data) >= 2 {
				etherType = binary.BigEndian.Uint16(a.Data)
			} else if a.Type == nflogAttrPayload {
				packet = a.Data
			}
		}
		drops = append(drops, describe(etherType, packet))
	}
	return drops, nil
}

// DropsWaiting reports whether ReadDrops has something to return at once. The kernel queues each description as it drops the packet.
func (n *Namespace) DropsWaiting() (waiting bool) {
	if raw, err := n.drops.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_, _, err := unix.Recvfrom(int(fd), nil, unix.MSG_PEEK|unix.MSG_DONTWAIT)
			waiting = err == nil
		})
	}
	return waiting
}

// SetDropDeadline makes ReadDrops fail from time t on.
func (n *Namespace) SetDropDeadline(t time.Time) error { return n.drops.SetReadDeadline(t) }

// describe reads the start of a packet, all of which the guest chose.
func describe(etherType uint16, packet []byte) Drop {
	var to netip.Addr
	var protocol byte
	var transport []byte
	switch {
	case etherType == unix.ETH_P_IP && len(packet) >= 20:
		to, protocol = netip.AddrFrom4([4]byte(packet[16:20])), packet[9]
		if laterFragment := binary.BigEndian.Uint16(packet[6:])&0x1fff != 0; !laterFragment {
			transport = packet[min(int(packet[0]&0xf)*4, len(packet)):]
		}
	case etherType == unix.ETH_P_IPV6 && len(packet) >= 40:
		to, protocol, transport = netip.AddrFrom16([16]byte(packet[24:40])), packet[6], packet[40:]
	default:
		return Drop{Protocol: fmt.Sprintf("ether/0x%04x", etherType)}
	}
	var port uint16
	if len(transport) >= 4 {
		port = binary.BigEndian.Uint16(transport[2:])
	}
	switch protocol {
	case unix.IPPROTO_TCP:
		return Drop{"tcp", netip.AddrPortFrom(to, port)}
	case unix.IPPROTO_UDP:
		return Drop{"udp", netip.AddrPortFrom(to, port)}
	case unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6:
		return Drop{"icmp", netip.AddrPortFrom(to, 0)}
	default:
		return Drop{fmt.Sprintf("ip/%d", protocol), netip.AddrPortFrom(to, 0)}
	}
}
