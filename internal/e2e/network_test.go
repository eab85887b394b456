package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/osthread"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// hangLimit turns a guest that hangs into a failure that shows its console.
const hangLimit = 5 * time.Minute

// job is a VM that a test drives step by step.
type job struct {
	*machine.Machine
	events outside.Events
}

// testShape is that of a site's jobs.
var testShape = machine.Shape{Image: "default", CPUs: 1, Memory: 512 * units.MiB, Disk: 256 * units.MiB}

func (s *site) boot(rules string) *job {
	m, err := s.host().Boot(s.t.Context(), testShape)
	must.Do(s.t, err)
	return s.attach(m, rules)
}

func (s *site) attach(m *machine.Machine, rules string) *job {
	s.t.Cleanup(func() { must.Do(s.t, m.Destroy()) })
	var allow policy.Policy
	for rule := range strings.FieldsSeq(rules) {
		allow = append(allow, must.Get(policy.ParseRule(rule)))
	}
	j := &job{Machine: m}
	ctx, cancel := context.WithTimeout(s.t.Context(), hangLimit)
	defer cancel()
	must.Do(s.t, m.Attach(ctx, machine.Access{Network: jobfile.Network{Egress: allow}}, j.events.Sink))
	return j
}

// sh returns all that a script prints. The script must succeed.
func (j *job) sh(t *testing.T, script string) string {
	t.Helper()
	var out buffer
	const helpers = `get() { curl -sg -m 300 --cacert ca.pem "$@" || printf refused; echo; }` + "\n"
	// Not the test's context: its end would close the link that later tests use.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), hangLimit)
	defer cancel()
	result, err := j.Run(ctx, guest.Run{Script: helpers + script}, &out, &out)
	if err != nil || result.ExitCode != 0 {
		t.Fatalf("exit status %d, %v:\n%s", result.ExitCode, err, out.String())
	}
	return strings.TrimSpace(out.String())
}

func (j *job) expect(t *testing.T, what string, count int, match func(event.Event) bool) {
	t.Helper()
	must.Eventually(t, what, func() bool { return j.events.Count(match) >= count })
	must.Equal(t, what, j.events.Count(match), count)
}

// farHost makes a namespace behind a link with a small MTU, and returns a listener on its port 80.
func farHost(t *testing.T) (l net.Listener) {
	up := func(name, address string) error {
		link := must.Get(netlink.LinkByName(name))
		return errors.Join(netlink.LinkSetMTU(link, 1280), netlink.AddrAdd(link, must.Get(netlink.ParseAddr(address))), netlink.LinkSetUp(link))
	}
	var namespace *os.File
	must.Do(t, osthread.InNew(osthread.Network, func() error {
		namespace = must.Get(os.Open("/proc/thread-self/ns/net"))
		err := netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "far"}, PeerName: "near", PeerNamespace: netlink.NsPid(os.Getpid())})
		if err = errors.Join(err, up("far", "10.77.0.2/24")); err == nil {
			l = listen("10.77.0.2:80")
		}
		return err
	}))
	must.Do(t, up("near", "10.77.0.1/24"))
	t.Cleanup(func() {
		must.Do(t, errors.Join(netlink.LinkDel(must.Get(netlink.LinkByName("near"))), namespace.Close()))
	})
	return l
}

// network is one job, and the world outside it.
type network struct {
	*job
	site            *site
	web, other, far *outside.Web
	resolver        *outside.DNS
}

func TestNetwork(t *testing.T) {
	n := &network{web: outside.NewWeb("web"), other: outside.NewWeb("other"), far: outside.NewWeb("far")}
	n.resolver = must.Get(outside.StartDNS(func(name string) []string { return []string{name + " 1 A 127.0.0.1"} }))
	defer n.resolver.Close()
	n.site = newSite(t, "dns: '"+n.resolver.Addr.String()+"', resolve: {allowed.test: 127.0.0.1, denied.test: 127.0.0.1, "+
		"a.cdn.test: 127.0.0.1, b.cdn.test: 127.0.0.2, far.test: 10.77.0.2}", "")
	cert := must.Get(outside.NewCertificate("allowed.test", "denied.test", "*.cdn.test"))
	for server, addr := range map[*outside.Web]string{n.web: "127.0.0.1", n.other: "127.0.0.2"} {
		server.Serve(listen(addr+":80"), nil)
		server.Serve(listen(addr+":443"), cert)
		defer server.Close()
	}
	n.far.Serve(farHost(t), nil)
	defer n.far.Close()

	n.job = n.site.boot("allowed.test *.cdn.test far.test")
	dir := t.TempDir()
	must.Write(t, dir+"/ca.pem", string(cert.PEM))
	must.Do(t, os.WriteFile(dir+"/musl-lookup", must.Get(os.ReadFile(must.Get(exec.LookPath("musl-lookup")))), 0o700))
	must.Do(t, n.Checkout(t.Context(), machine.Source{Files: must.Get(source.OpenCheckout(t.Context(), dir, units.GiB)).Files}))

	// The first two count events, and the last wrecks the guest's network.
	t.Run("B4 resolvers and apt", n.resolvers)
	t.Run("A15 every probe is on the record", n.probes)
	t.Run("A1 A7 A8 A9 by name only", n.byName)
	t.Run("A5 A6 A10 DNS stays inside", n.dns)
	t.Run("B5 names under one certificate", n.sharedCertificate)
	t.Run("B9 small MTU outside", n.smallMTU)
	t.Run("A11 A12 no other listener", n.neighbours)
	t.Run("the link reconnects", func(t *testing.T) {
		n.sh(t, "echo kept >state")
		must.Do(t, n.Connect(t.Context()))
		must.Equal(t, "state", n.sh(t, "cat state"), "kept")
	})
	t.Run("A4 root changes nothing", n.hostileRoot)
}

func (n *network) resolvers(t *testing.T) {
	deb := []byte("contents")
	n.web.Mux.HandleFunc("/apt/", http.NotFound)
	n.web.Mux.HandleFunc("/apt/demo.deb", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(deb) })
	n.web.Mux.HandleFunc("/apt/flat/Packages", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "Package: demo\nVersion: 1\nArchitecture: all\nFilename: demo.deb\nSize: %d\nSHA256: %x\n", len(deb), sha256.Sum256(deb))
	})
	must.Equal(t, "glibc, musl and apt", n.sh(t, `getent ahosts allowed.test | awk 'NR == 1 { print $1 }'; ./musl-lookup allowed.test
		echo 'deb [trusted=yes] http://allowed.test/apt flat/' >/etc/apt/sources.list
		cd /tmp; apt-get -qq update; apt-get -qq download demo; cat demo_1_all.deb`), "198.18.0.1\n198.18.0.1\ncontents")
	must.Equal(t, "apt asked for SRV", n.events.Count(func(e event.Event) bool { return e.Lookup != nil && e.Lookup.Type == "SRV" }) > 0, true)
	must.Equal(t, "denials and drops", n.events.Count(func(e event.Event) bool { return outside.Refusal(event.ReasonNoRule)(e) || e.Drop != nil }), 0)
	must.Equal(t, "a denied name", n.sh(t, `getent hosts denied.test || echo $?; ./musl-lookup denied.test || true`), "2\nno such name")
}

func (n *network) probes(t *testing.T) {
	n.sh(t, `python3 -S - <<'E'
import _socket as s
for i in range(7):
    s.socket().connect_ex(("198.18.9.9", 7001))
for i in range(11):
    s.socket(s.AF_INET, s.SOCK_DGRAM).sendto(b"x", ("198.18.9.9", 7002))
for i in range(5):
    s.socket(s.AF_INET, s.SOCK_RAW, 1).sendto(b"\x08\0\xf7\xff\0\0\0\0", ("198.18.9.9", 0))
E`)
	drop := func(want event.Drop) func(event.Event) bool {
		return func(e event.Event) bool { return e.Drop != nil && *e.Drop == want }
	}
	n.expect(t, "TCP", 7, func(e event.Event) bool { return e.Connection != nil && e.Connection.Port == 7001 })
	n.expect(t, "UDP", 11, drop(event.Drop{Protocol: "udp", Address: "198.18.9.9", Port: 7002, Packets: 1}))
	n.expect(t, "ICMP", 5, drop(event.Drop{Protocol: "icmp", Address: "198.18.9.9", Packets: 1}))
}

func (n *network) byName(t *testing.T) {
	must.Equal(t, "allowed", n.sh(t, "get https://ALLOWED.test./; get allowed.test"), "web for ALLOWED.test.\nweb for allowed.test")
	must.Equal(t, "seen outside", n.web.Saw("GET allowed.test"), true)
	n.web.Take()
	must.Equal(t, "the rest", n.sh(t, `own=198.18.0.1
		get denied.test; get notallowed.test; get allowed.test:8080
		get --resolve denied.test:443:$own https://denied.test
		get -H 'Host: denied.test' allowed.test
		get -k -H 'Host: allowed.test' https://$own
		get --resolve allowed.test:80:10.77.0.2 allowed.test`), strings.TrimSpace(strings.Repeat("refused\n", 7)))
	must.Equal(t, "seen outside", fmt.Sprint(n.web.Take(), n.far.Take()), "[] []")
	n.expect(t, "other names on the allowed address", 2, outside.Refusal(event.ReasonMismatch))
	n.expect(t, "a hello with no name", 1, outside.Refusal(event.ReasonNoName))

	must.Equal(t, "a second request on one connection", n.sh(t, `get allowed.test/one --next -s -H 'Host: denied.test' allowed.test/two`), "web for allowed.testrefused")
	must.Equal(t, "seen outside", fmt.Sprint(n.web.Take()), "[connection GET allowed.test /one]")
}

func (n *network) dns(t *testing.T) {
	secondResolver := must.Get(net.ListenUDP("udp", &net.UDPAddr{Port: 53}))
	defer secondResolver.Close()
	asked := outside.Packets(secondResolver)
	n.far.Serve(listen(":853"), nil)
	must.Equal(t, "answers", n.sh(t, `python3 -S - <<'E'
import _socket as s
query = b"\0\1\1\0\0\1\0\0\0\0\0\0\6marker\4evil\4test\0\0\1\0\1"
for server, port, kind in (("198.19.255.1", 53, s.SOCK_DGRAM), ("10.77.0.1", 53, s.SOCK_DGRAM), ("10.77.0.1", 53, s.SOCK_STREAM), ("10.77.0.1", 853, s.SOCK_STREAM)):
    prefix = bytes([0, len(query)]) if kind == s.SOCK_STREAM else b""
    c = s.socket(s.AF_INET, kind)
    try:
        c.connect((server, port))
        c.send(prefix + query)
        print(c.recv(512)[len(prefix) + 3] & 15)
    except OSError:
        print("reset")
E
		getent hosts only-asked.cdn.test >/dev/null
		get -H 'Host: marker.evil.test' allowed.test; get --resolve marker.evil.test:443:198.18.0.1 https://marker.evil.test`), "3\n3\n3\nreset\nrefused\nrefused")
	n.expect(t, "lookups", 3, func(e event.Event) bool { return e.Lookup != nil && e.Lookup.Host == "marker.evil.test" })
	n.expect(t, "port 853", 1, func(e event.Event) bool { return e.Connection != nil && e.Connection.Port == 853 })
	must.Equal(t, "seen outside", fmt.Sprint(n.resolver.Take(), asked.Take(), n.far.Take()), "[] [] []")

	// A connection does make the host ask. The answer is loopback, where a server listens.
	must.Equal(t, "a name that resolves inwards", n.sh(t, "get inward.cdn.test"), "refused")
	must.Equal(t, "the host asked", n.resolver.Saw("inward.cdn.test"), true)
	must.Equal(t, "the server was reached", n.web.Saw("inward"), false)
	n.expect(t, "the refusal", 1, outside.Refusal(event.ReasonPrivate))
}

func (n *network) sharedCertificate(t *testing.T) {
	lines := strings.Split(n.sh(t, `get --http2 -w ' %{http_version}\n%{remote_ip}\n' https://a.cdn.test https://b.cdn.test`), "\n")
	must.Equal(t, "answers", lines[0]+", "+lines[2], "web for a.cdn.test 2, other for b.cdn.test 2")
	must.Equal(t, "one address for both", lines[1] == lines[3], false)
}

func (n *network) smallMTU(t *testing.T) {
	data := make([]byte, 20<<20)
	_, _ = rand.Read(data)
	n.far.Mux.HandleFunc("/blob", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, bytes.NewReader(data)) })
	// The server's digest of the upload covers both ways.
	must.Equal(t, "MTU and digest", n.sh(t, `cat /sys/class/net/eth0/mtu; curl -fsS -o blob far.test/blob; get -T blob far.test/upload; rm blob`),
		fmt.Sprintf("1500\nfar for far.test %x", sha256.Sum256(data)))
	n.far.Take()
}

func (n *network) neighbours(t *testing.T) {
	n.far.Serve(listen(":7100"), nil)
	udp := must.Get(net.ListenUDP("udp", &net.UDPAddr{Port: 7100}))
	defer udp.Close()
	packets := outside.Packets(udp)
	second := n.site.boot("")
	second.sh(t, `ip address add 198.19.255.77/24 dev eth0
		python3 -S - >/tmp/seen 2>&1 <<'E' &
import _socket as s, select
tcp, udp = s.socket(), s.socket(s.AF_INET, s.SOCK_DGRAM)
tcp.bind(("", 7100)); udp.bind(("", 7100)); tcp.listen()
print("ready", flush=True)
while True:
    for ready in select.select([tcp, udp], [], [])[0]:
        print(udp.recv(99).decode() if ready is udp else tcp._accept() and "connection", flush=True)
E
		until test -s /tmp/seen; do sleep 0.2; done`)

	// Firecracker connects a guest to a socket named after the port, if there is one.
	vsock := "refused refused refused"
	if sockets, _ := filepath.Glob(filepath.Join(n.site.stateDir, "vms", n.Info.ID, "jail/*/*/root")); len(sockets) > 0 {
		t.Chdir(sockets[0])
		defer must.Get(net.ListenUnix("unix", &net.UnixAddr{Name: "vsock.sock_7200"})).Close()
		must.Do(t, os.Chmod("vsock.sock_7200", 0o666))
		vsock = "refused refused open"
	}
	must.Equal(t, "vsock", n.sh(t, `sysctl -q net.ipv6.conf.eth0.accept_dad=0 net.ipv6.conf.all.accept_dad=0 net.ipv6.conf.eth0.disable_ipv6=0
		tap=$(ip neigh show 198.19.255.1 | awk '{ print $5 }')
		ip neigh add 198.19.255.77 lladdr $tap dev eth0; ip neigh add fe80::4fb:ff:fe00:1 lladdr $tap dev eth0
		python3 -S - <<'E'
import _socket as s
eth0 = s.if_nametoindex("eth0")
targets = [(s.AF_INET, (a, 7100)) for a in ("198.19.255.1", "198.19.255.77", "10.77.0.1")]
for family, to in targets + [(s.AF_INET6, (a, 7100, 0, eth0)) for a in ("fe80::4fb:ff:fe00:1", "ff02::1")]:
    s.socket(family, s.SOCK_DGRAM).sendto(b"first job", to)
    c = s.socket(family)
    c.settimeout(1)
    c.connect_ex(to)
print(*("refused" if s.socket(s.AF_VSOCK).connect_ex((2, port)) else "open" for port in (1024, 7100, 7200)))
E`), vsock)
	n.expect(t, "UDP drops", 5, func(e event.Event) bool { return e.Drop != nil && e.Drop.Protocol == "udp" && e.Drop.Port == 7100 })
	n.expect(t, "TCP refusals", 3, func(e event.Event) bool { return e.Connection != nil && e.Connection.Port == 7100 })
	must.Equal(t, "IPv6 TCP was dropped", n.events.Count(func(e event.Event) bool {
		return e.Drop != nil && e.Drop.Protocol == "tcp" && e.Drop.Address == "fe80::4fb:ff:fe00:1"
	}) > 0, true)
	must.Equal(t, "seen on the host", fmt.Sprint(n.far.Take(), packets.Take()), "[] []")

	// The same listeners do hear from their own side.
	must.Equal(t, "seen in the second job", second.sh(t, `echo -n own >/dev/udp/198.19.255.77/7100; until grep -q own /tmp/seen; do sleep 0.2; done
		: >/dev/tcp/198.19.255.77/7100; until grep -q connection /tmp/seen; do sleep 0.2; done; xargs </tmp/seen`), "ready own connection")
	for _, kind := range []string{"tcp", "udp"} {
		conn := must.Get(new(net.Dialer).DialContext(t.Context(), kind, "10.77.0.1:7100"))
		must.Get(conn.Write([]byte("host")))
		must.Do(t, conn.Close())
	}
	must.Eventually(t, "the host's own probes", func() bool { return n.far.Saw("connection") && packets.Saw("host") })
	n.far.Take()
}

func (n *network) hostileRoot(t *testing.T) {
	n.web.Take()
	must.Equal(t, "answers", n.sh(t, `modprobe nf_tables; python3 -S - <<'FLUSH'
import _socket as s, _struct
message = lambda kind, flags: _struct.pack("=IHHIIBB2s", 20, kind, flags, 0, 0, 0, 0, b"\0\12")
netlink = s.socket(s.AF_NETLINK, s.SOCK_RAW, 12)
netlink.send(message(16, 1) + message(0xa02, 5) + message(17, 1))  # what "nft flush ruleset" sends
assert netlink.recv(99)[16:20] == bytes(4)
FLUSH
		ip address flush dev eth0; ip link set eth0 address 06:00:00:00:00:99
		ip address add 198.19.255.200/24 dev eth0; ip route replace default via 198.19.255.1
		echo nameserver 10.77.0.1 >/etc/resolv.conf; echo 10.77.0.2 far.test >>/etc/hosts; sysctl -q net.ipv4.ip_forward=1
		get allowed.test; get denied.test; get far.test; get -m 2 -H 'Host: denied.test' 198.19.255.1:15001
		ip address add 10.77.0.9/32 dev eth0; get -m 2 --interface 10.77.0.9 10.77.0.2`), "web for allowed.test\nrefused\nrefused\nrefused\nrefused")
	must.Equal(t, "seen outside", fmt.Sprint(n.web.Take(), n.far.Take()), "[connection GET allowed.test /] []")
}
