// Package netns makes the network namespace of one job.
//
// The namespace holds a tap and loopback. It has no uplink and forwards
// nothing, so no packet can leave it whatever the rules say. The rules only
// steer: DNS and all TCP go to listeners that the caller serves from outside
// the namespace, and every other packet is counted and dropped.
//
// The namespace has no name and no mount. It is held by descriptors, and the
// kernel removes it, tap and rules included, when the last of them closes.
package netns

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/osthread"
)

const (
	tapName   = "tap0"
	tapFlags  = unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR
	proxyPort = 15001
	dnsPort   = 15053
)

// Namespaces are not connected, so every job uses the same addresses.
var (
	guestAddress = netip.MustParsePrefix("198.19.255.2/24")
	gateway      = netip.MustParseAddr("198.19.255.1")
	tapMAC       = net.HardwareAddr{0x06, 0xfb, 0, 0, 0, 1}
)

// Addresses returns the guest's address, and that of its gateway and resolver.
func Addresses() (guest netip.Prefix, router netip.Addr) { return guestAddress, gateway }

// Namespace is one job's network.
type Namespace struct {
	// Proxy accepts every TCP connection but DNS. Destination says where one was headed.
	Proxy net.Listener
	// DNSStream and DNSPackets get port 53, whatever the address.
	DNSStream  net.Listener
	DNSPackets net.PacketConn

	handle, tun *os.File
	firewall    *firewall
	drops       *dropLog
	closers     []io.Closer
}

// New makes a namespace whose tap the user with uid owner may attach to.
func New(owner int) (*Namespace, error) {
	n := &Namespace{}
	if err := osthread.InNew(osthread.Network, func() error { return n.fill(owner) }); err != nil {
		return nil, errors.Join(fmt.Errorf("make the job's network: %w", err), n.Close())
	}
	return n, nil
}

func (n *Namespace) fill(owner int) (err error) {
	if n.handle, err = keep(n, os.Open)("/proc/thread-self/ns/net"); err != nil {
		return err
	}
	if err := disableRouting(); err != nil {
		return err
	}
	if err := addLinks(owner); err != nil {
		return err
	}
	// This descriptor is tied to the namespace now, and to the tap only by OpenTap.
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/net/tun: %w", err)
	}
	n.tun = os.NewFile(uintptr(fd), tapName)
	n.closers = append(n.closers, n.tun)
	if n.drops, err = keep(n, openDropLog)(logGroup); err != nil {
		return err
	}
	if n.firewall, err = keep(n, installFirewall)(logGroup); err != nil {
		return err
	}
	listen := keep(n, listenTCP)
	if n.Proxy, err = listen(proxyPort); err != nil {
		return err
	}
	if n.DNSStream, err = listen(dnsPort); err != nil {
		return err
	}
	n.DNSPackets, err = keep(n, func(port uint16) (net.PacketConn, error) {
		return net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(gateway, port)))
	})(dnsPort)
	return err
}

func listenTCP(port uint16) (net.Listener, error) {
	// Keep-alive probes are left to the caller: setting them up takes four system calls for each connection.
	config := net.ListenConfig{KeepAlive: -1}
	// Go's default would open the host kernel's Multipath TCP to the guest.
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp4", netip.AddrPortFrom(gateway, port).String())
}

// keep wraps open so that what it opens is closed with the namespace.
func keep[A any, C io.Closer](n *Namespace, open func(A) (C, error)) func(A) (C, error) {
	return func(arg A) (C, error) {
		c, err := open(arg)
		if err == nil {
			n.closers = append(n.closers, c)
		}
		return c, err
	}
}

// disableRouting sets each switch and reads it back, since a new namespace can inherit the host's.
func disableRouting() error {
	for name, value := range map[string]string{
		"ipv4/ip_forward": "0", "ipv4/conf/all/forwarding": "0", "ipv4/conf/default/forwarding": "0",
		"ipv6/conf/all/forwarding": "0", "ipv6/conf/default/forwarding": "0",
		"ipv6/conf/all/disable_ipv6": "1", "ipv6/conf/default/disable_ipv6": "1",
	} {
		path := "/proc/sys/net/" + name
		err := os.WriteFile(path, []byte(value), 0)
		if errors.Is(err, fs.ErrNotExist) && strings.HasPrefix(name, "ipv6/") {
			continue // a kernel without IPv6
		}
		got, readErr := os.ReadFile(path)
		if err := errors.Join(err, readErr); err != nil {
			return err
		}
		if strings.TrimSpace(string(got)) != value {
			return fmt.Errorf("%s is %q after being set to %s", path, got, value)
		}
	}
	return nil
}

func addLinks(owner int) error {
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: tapName},
		Mode:      netlink.TUNTAP_MODE_TAP, Flags: tapFlags, Owner: uint32(owner), Group: uint32(owner),
	}
	if err := netlink.LinkAdd(tap); err != nil {
		return fmt.Errorf("add a tap (is the tun module there?): %w", err)
	}
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	address := &net.IPNet{IP: gateway.AsSlice(), Mask: net.CIDRMask(guestAddress.Bits(), 32)}
	return errors.Join(
		netlink.LinkSetHardwareAddr(tap, tapMAC),
		netlink.AddrAdd(tap, &netlink.Addr{IPNet: address}),
		netlink.LinkSetUp(tap),
		netlink.LinkSetUp(lo),
	)
}

// Path returns a name by which a root process can join the namespace, until Close.
func (n *Namespace) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.handle.Fd()) }

// TapName returns the tap's name inside the namespace.
func (n *Namespace) TapName() string { return tapName }

// OpenTap attaches to the tap, for a VMM that takes it as a descriptor. Frames
// carry a virtio-net header. It works once, and Close closes the file.
func (n *Namespace) OpenTap() (*os.File, error) {
	request, err := unix.NewIfreq(tapName)
	if err != nil {
		return nil, err
	}
	request.SetUint16(tapFlags)
	if err := unix.IoctlIfreq(int(n.tun.Fd()), unix.TUNSETIFF, request); err != nil {
		return nil, fmt.Errorf("attach to the tap: %w", err)
	}
	return n.tun, nil
}

// Close lets go of the namespace. It is safe to repeat.
func (n *Namespace) Close() error {
	var errs []error
	for _, c := range n.closers {
		if err := c.Close(); !errors.Is(err, net.ErrClosed) && !errors.Is(err, os.ErrClosed) {
			errs = append(errs, err)
		}
	}
	n.closers = nil
	return errors.Join(errs...)
}
