package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/goleak"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// public stands for a server on the internet. The rig's dialer connects to loopback instead.
const public = "11.0.0.1"

// rig is a Gateway on loopback, with the test in the part of the guest and of the namespace.
type rig struct {
	t *testing.T
	*Gateway
	events   outside.Events
	web      *outside.Web
	resolver *outside.DNS
	cert     *outside.Certificate

	mu      sync.Mutex
	zone    func(name string) []string
	ports   map[uint16]string // a port outside, to the loopback listener that plays it
	headed  map[string]netip.AddrPort
	dialled []netip.Addr
}

func listen() net.Listener {
	config := net.ListenConfig{KeepAlive: -1} // as a namespace's is
	config.SetMultipathTCP(false)
	return must.Get(config.Listen(context.Background(), "tcp", "127.0.0.1:0"))
}

func newRig(t *testing.T, rules string, adjust ...func(*Config)) *rig {
	r := &rig{
		t: t, web: outside.NewWeb("web"), cert: must.Get(outside.NewCertificate("allowed.test", "other.test", "*.cdn.test")),
		zone:   func(name string) []string { return []string{name + " 1 A " + public} },
		headed: map[string]netip.AddrPort{},
	}
	plain, secure := listen(), listen()
	r.web.Serve(plain, nil)
	r.web.Serve(secure, r.cert)
	r.ports = map[uint16]string{80: plain.Addr().String(), 8080: plain.Addr().String(), 443: secure.Addr().String(), 8443: secure.Addr().String()}
	r.resolver = must.Get(outside.StartDNS(func(name string) []string {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.zone(name)
	}))
	c := Config{
		Inside: Inside{
			Proxy: listen(), DNSStream: listen(), DNSPackets: must.Get(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})),
			Destination: r.destination,
		},
		Outside: System(r.resolver.Addr), Pool: netip.MustParsePrefix("198.18.0.0/16"), Sink: r.events.Sink,
		Limits: Limits{Connections: 1024, Names: 4096, Events: 100_000, Rate: 1 << 30, Upload: Cap{units.GiB, "limits.upload"}, UploadPerHost: Cap{units.GiB, "limits.upload_per_host"}},
	}
	c.Outside.Dial, c.Outside.Roots, c.Authority = r.dialLoopback, r.cert.Pool, must.Get(NewAuthority("test"))
	for rule := range strings.FieldsSeq(rules) {
		c.Policy = append(c.Policy, must.Get(policy.ParseRule(rule)))
	}
	for _, f := range adjust {
		f(&c)
	}
	r.Gateway = Start(c)
	t.Cleanup(func() {
		r.Close()
		r.web.Close()
		r.resolver.Close()
	})
	return r
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) destination(conn net.Conn) (to netip.AddrPort, _ error) {
	r.locked(func() { to = r.headed[conn.RemoteAddr().String()] })
	return to, nil
}

func (r *rig) dialLoopback(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	var address string
	r.locked(func() { r.dialled, address = append(r.dialled, to.Addr()), r.ports[to.Port()] })
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// serveRaw plays a server on port that is not a web server.
func (r *rig) serveRaw(port uint16, serve func(net.Conn)) {
	l := listen()
	r.t.Cleanup(func() { _ = l.Close() })
	r.locked(func() { r.ports[port] = l.Addr().String() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
}

func (r *rig) ask(network, name string, kind uint16) *dns.Msg {
	r.t.Helper()
	server := r.Inside.DNSPackets.LocalAddr()
	if network == "tcp" {
		server = r.Inside.DNSStream.Addr()
	}
	reply, _, err := (&dns.Client{Net: network, Timeout: time.Minute}).Exchange(new(dns.Msg).SetQuestion(dns.Fqdn(name), kind), server.String())
	must.Do(r.t, err)
	return reply
}

// lookup returns the zero address for a refusal.
func (r *rig) lookup(name string) netip.Addr {
	r.t.Helper()
	for _, record := range r.ask("udp", name, dns.TypeA).Answer {
		return netip.MustParseAddr(record.(*dns.A).A.String())
	}
	return netip.Addr{}
}

// refusedConn is a connection that was reset before its dial returned.
type refusedConn struct{ net.Conn }

func (refusedConn) Read([]byte) (int, error)  { return 0, io.ErrClosedPipe }
func (refusedConn) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }
func (refusedConn) Close() error              { return nil }

func (r *rig) connectTo(addr netip.Addr, port uint16) net.Conn {
	r.mu.Lock()
	defer r.mu.Unlock()
	conn, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", r.Inside.Proxy.Addr().String())
	if err != nil {
		return refusedConn{}
	}
	r.headed[conn.LocalAddr().String()] = netip.AddrPortFrom(addr, port)
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *rig) connect(name string, port uint16) net.Conn { return r.connectTo(r.lookup(name), port) }

func (r *rig) secure(conn net.Conn, serverName string) net.Conn {
	return tls.Client(conn, &tls.Config{ServerName: serverName, InsecureSkipVerify: true})
}

// exchange sends raw text and returns the body of one response, or "" if none comes.
func exchange(conn net.Conn, request string) string {
	_, _ = io.WriteString(conn, request)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return ""
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return string(body)
}

func get(conn net.Conn, host string) string {
	return exchange(conn, fmt.Sprintf("GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host))
}

func (r *rig) expect(what string, match func(event.Event) bool) {
	r.t.Helper()
	must.Eventually(r.t, what, func() bool { return r.events.Count(match) > 0 })
}

func (r *rig) expectRefusal(reason event.Reason) {
	r.t.Helper()
	r.expect(string(reason), outside.Refusal(reason))
}

// expectNothingLeft checks the host's resolver and dialer since the last call.
func (r *rig) expectNothingLeft() {
	r.t.Helper()
	if asked, dialled := r.resolver.Take(), r.takeDialled(); len(asked)+len(dialled) > 0 {
		r.t.Errorf("the host looked up %v and dialled %v", asked, dialled)
	}
}

// expectWorks is the twin of expectNothingLeft: it shows that the recorders do see traffic.
func (r *rig) expectWorks() {
	r.t.Helper()
	conn := r.connect("allowed.test", 80)
	must.Equal(r.t, "answer", get(conn, "allowed.test"), "web for allowed.test")
	if len(r.resolver.Take()) == 0 || len(r.takeDialled()) == 0 {
		r.t.Error("an allowed request was not seen outside")
	}
	_ = conn.Close()
}

func (r *rig) takeDialled() (dialled []netip.Addr) {
	r.locked(func() { dialled, r.dialled = r.dialled, nil })
	return dialled
}

// captureHello returns the first flight of Go's TLS client.
func captureHello(config *tls.Config) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, config).HandshakeContext(context.Background()) }()
	buf := make([]byte, maxRecord)
	n, err := server.Read(buf)
	if err != nil {
		panic(errors.Join(errHello, err))
	}
	return buf[:n]
}
