package netns

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/osthread"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const owner = 1_900_000_001

func inode(fd int) uint64 {
	var s unix.Stat_t
	if err := unix.Fstat(fd, &s); err != nil {
		panic(err)
	}
	return s.Ino
}

func namespaceOf(socket syscall.Conn) (ns uint64) {
	_ = must.Get(socket.SyscallConn()).Control(func(fd uintptr) {
		handle := must.Get(unix.IoctlRetInt(int(fd), unix.SIOCGSKNS))
		ns = inode(handle)
		_ = unix.Close(handle)
	})
	return ns
}

func openDescriptors() int { return len(must.Get(os.ReadDir("/proc/self/fd"))) }

func TestB12FiftyAtOnce(t *testing.T) {
	must.BeRoot(t)
	must.Do(t, must.Get(New(owner)).Close()) // starts the runtime's poller, which keeps descriptors
	own, before := must.Get(os.Readlink("/proc/self/ns/net")), openDescriptors()
	all := make([]*Namespace, 50)
	var wg sync.WaitGroup
	for i := range all {
		wg.Go(func() { all[i] = must.Get(New(owner + i)) })
	}
	wg.Wait()

	seen := map[uint64]bool{}
	for _, n := range all {
		ns := inode(int(n.handle.Fd()))
		if seen[ns] || own == fmt.Sprintf("net:[%d]", ns) {
			t.Fatalf("namespace %d is shared", ns)
		}
		seen[ns] = true
		for _, socket := range []syscall.Conn{n.Proxy.(*net.TCPListener), n.DNSStream.(*net.TCPListener), n.DNSPackets.(*net.UDPConn), n.drops} {
			must.Equal(t, "a socket's namespace", namespaceOf(socket), ns)
		}
	}
	must.Eventually(t, "every thread to be in the first namespace", func() bool {
		return !slices.ContainsFunc(must.Get(filepath.Glob("/proc/self/task/*/ns/net")), func(link string) bool {
			ns, err := os.Readlink(link)
			return err == nil && ns != own
		})
	})
	for _, n := range all {
		must.Do(t, n.Close())
		must.Do(t, n.Close())
	}
	must.Equal(t, "open descriptors", openDescriptors(), before)
}

// inside runs fn on a thread that has joined n.
func inside(t *testing.T, n *Namespace, fn func()) {
	must.Do(t, osthread.InNew(osthread.Network, func() error {
		err := unix.Setns(int(n.handle.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			fn()
		}
		return err
	}))
}

func TestA11ForwardingAndIPv6AreOffWhateverWasInherited(t *testing.T) {
	must.BeRoot(t)
	// A namespace inherits from the host's first one, which a test must not change. So turn forwarding on in the new one.
	n := &Namespace{}
	must.Do(t, osthread.InNew(osthread.Network, func() error {
		for _, name := range []string{"ipv4/ip_forward", "ipv6/conf/all/forwarding"} {
			if err := os.WriteFile("/proc/sys/net/"+name, []byte("1"), 0); err != nil {
				return err
			}
		}
		return n.fill(owner)
	}))
	defer n.Close()
	inside(t, n, func() {
		for name, want := range map[string]string{
			"ipv4/ip_forward": "0\n", "ipv4/conf/tap0/forwarding": "0\n", "ipv6/conf/tap0/forwarding": "0\n", "ipv6/conf/tap0/disable_ipv6": "1\n",
		} {
			must.Equal(t, name, string(must.Get(os.ReadFile("/proc/sys/net/"+name))), want)
		}
		// Some kernels put an idle tunnel device into every namespace.
		var up []string
		for _, link := range must.Get(net.Interfaces()) {
			if link.Flags&net.FlagUp != 0 {
				up = append(up, link.Name)
			}
		}
		must.Equal(t, "links", fmt.Sprint(up), "[lo tap0]")
	})
}

func TestListenersSpeakPlainTCP(t *testing.T) {
	must.BeRoot(t)
	n := must.Get(New(owner))
	defer n.Close()
	for _, l := range []net.Listener{n.Proxy, n.DNSStream} {
		must.Do(t, must.Get(l.(*net.TCPListener).SyscallConn()).Control(func(fd uintptr) {
			must.Equal(t, "protocol", must.Get(unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PROTOCOL)), unix.IPPROTO_TCP)
		}))
	}
}

// frame returns what a VMM would write to the tap for one IPv4 packet to the gateway.
func frame(from netip.Addr, protocol byte, port uint16) []byte {
	const vnetHeader = 10
	ip := slices.Concat([]byte{0x45, 0, 0, 40, 0, 0, 0, 0, 64, protocol, 0, 0}, from.AsSlice(), gateway.AsSlice())
	var sum uint32
	for word := range slices.Chunk(ip, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(ip[10:], ^uint16(sum+sum>>16))
	transport := append(binary.BigEndian.AppendUint16([]byte{0x80, 0}, port), make([]byte, 16)...)
	transport[5] = byte(len(transport)) // makes it valid as UDP
	return slices.Concat(make([]byte, vnetHeader), tapMAC, []byte{6, 0, 0, 0, 0, 2, 0x08, 0}, ip, transport)
}

func TestA15EveryDropIsCounted(t *testing.T) {
	must.BeRoot(t)
	n := must.Get(New(owner))
	defer n.Close()
	tap := must.Get(n.OpenTap())
	must.Do(t, n.SetDropDeadline(time.Now().Add(time.Minute)))
	guest, spoofed := guestAddress.Addr(), netip.MustParseAddr("198.18.0.7")
	for want, packet := range map[string][]byte{
		"[{udp 198.19.255.1:123}]":   frame(guest, unix.IPPROTO_UDP, 123),
		"[{udp 198.19.255.1:15053}]": frame(guest, unix.IPPROTO_UDP, dnsPort),
		"[{udp 198.19.255.1:53}]":    frame(spoofed, unix.IPPROTO_UDP, 53),
		"[{tcp 198.19.255.1:80}]":    frame(guest, unix.IPPROTO_TCP, 80), // part of no connection
		"[{icmp 198.19.255.1:0}]":    frame(guest, unix.IPPROTO_ICMP, 0),
		"[{ip/47 198.19.255.1:0}]":   frame(guest, unix.IPPROTO_GRE, 0),
	} {
		must.Equal(t, "waiting before", n.DropsWaiting(), false)
		must.Get(tap.Write(packet))
		must.Eventually(t, "the drop to be waiting", n.DropsWaiting)
		must.Equal(t, "drop", fmt.Sprint(must.Get(n.ReadDrops())), want)
	}
	for range 5000 {
		must.Get(tap.Write(frame(guest, unix.IPPROTO_UDP, 9)))
	}
	must.Equal(t, "dropped", must.Get(n.Dropped()), 5006)
}

func FuzzDescribe(f *testing.F) {
	f.Add(uint16(unix.ETH_P_IP), frame(gateway, unix.IPPROTO_UDP, 1)[24:])
	f.Add(uint16(unix.ETH_P_IP), append([]byte{0x4f}, make([]byte, 21)...))
	f.Add(uint16(unix.ETH_P_IPV6), make([]byte, 41))
	f.Fuzz(func(t *testing.T, etherType uint16, packet []byte) {
		if d := describe(etherType, packet); d.Protocol == "" || (d.To.Port() != 0 && d.Protocol != "tcp" && d.Protocol != "udp") {
			t.Fatalf("described as %+v", d)
		}
	})
}
