package egress

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

// passesAsSNI reports whether a hello with exactly these bytes as its name reaches the server.
func (r *rig) passesAsSNI(addr netip.Addr, name string) bool {
	hello := captureHello(&tls.Config{ServerName: strings.Repeat("x", len(name))})
	r.serveRaw(443, func(conn net.Conn) {
		_, _, _ = readHello(conn)
		_, _ = conn.Write([]byte("!"))
	})
	conn := r.connectTo(addr, 443)
	_, _ = conn.Write([]byte(strings.Replace(string(hello), strings.Repeat("x", len(name)), name, 1)))
	n, _ := conn.Read(make([]byte, 1))
	return n == 1
}

func TestA1OneVerdictForEverySpelling(t *testing.T) {
	r := newRig(t, "allowed.test bücher.test *.cdn.test")
	for spelling, sameAs := range map[string]string{
		"allowed.test": "allowed.test", "ALLOWED.Test": "allowed.test", "allowed.test.": "allowed.test",
		"XN--BCHER-KVA.test": "xn--bcher-kva.test", "a.b.CDN.test": "a.b.cdn.test",
		"notallowed.test": "", "allowed.test.other.test": "", "[allowed.test]": "", "bücher.test": "", "cdn.test": "", "evilcdn.test": "",
	} {
		addr, want := r.lookup("allowed.test"), sameAs != ""
		if want {
			addr = r.lookup(sameAs)
		}
		must.Equal(t, spelling+" in DNS", r.lookup(spelling).IsValid(), want)
		must.Equal(t, spelling+" keeps its address", r.lookup(spelling) == addr, want)
		must.Equal(t, spelling+" as Host", get(r.connectTo(addr, 80), spelling) != "", want)
		must.Equal(t, spelling+" as SNI", r.passesAsSNI(addr, spelling), want)
	}
}

func TestA2OddBytesReachNoResolver(t *testing.T) {
	r := newRig(t, "*.test")
	addr := r.lookup("allowed.test")
	for _, name := range []string{`evil.example\000.allowed.test`, `allowed\.test`, `a\.b.test`, `a\010b.test`, `a\032b.test`, `a\255.test`} {
		must.Equal(t, name, r.ask("udp", name, dns.TypeA).Rcode, dns.RcodeNameError)
	}
	for _, name := range []string{"allowed.test\x00.evil.test", "allowed.test\x00", "allowed.test%00", "allowed.test\x7f", "allowed.test:80@evil.test"} {
		must.Equal(t, fmt.Sprintf("%q as SNI", name), r.passesAsSNI(addr, name), false)
		must.Equal(t, fmt.Sprintf("%q as Host", name), get(r.connectTo(addr, 80), name), "")
	}
	r.expectRefusal(event.ReasonBadName)
	r.expectNothingLeft()
	r.expectWorks()
}

func TestA5NamesLeaveOnlyAfterAnAllowVerdict(t *testing.T) {
	r := newRig(t, "allowed.test *.cdn.test")
	const marked = "marker.evil.test"
	addr := r.lookup("allowed.test")
	for _, kind := range []uint16{dns.TypeA, dns.TypeTXT, dns.TypeSRV} {
		r.ask("udp", marked, kind)
		r.ask("tcp", "marker.cdn.test", kind)
	}
	get(r.connectTo(addr, 80), marked)
	get(r.secure(r.connectTo(addr, 443), marked), marked)
	get(r.connectTo(addr, 8080), "allowed.test")
	r.expectNothingLeft()
	r.expectWorks()

	// What a wildcard does let out is flagged.
	get(r.connect("chosen.cdn.test", 80), "chosen.cdn.test")
	r.expect("a flag", func(e event.Event) bool {
		return e.Connection != nil && e.Connection.Wildcard && e.Connection.Host == "chosen.cdn.test"
	})
}

func TestA6DNSOverUDPAndTCPIsOneHandler(t *testing.T) {
	r := newRig(t, "allowed.test")
	for _, network := range []string{"udp", "tcp"} {
		must.Equal(t, network, r.ask(network, "denied.test", dns.TypeA).Rcode, dns.RcodeNameError)
		must.Equal(t, network, len(r.ask(network, "allowed.test", dns.TypeA).Answer), 1)
	}
	must.Equal(t, "denials on record", r.events.Count(outside.Refusal(event.ReasonNoRule)), 2)
	r.expectNothingLeft()
}

func TestA10NoDialToARefusedAddress(t *testing.T) {
	r := newRig(t, "*", func(c *Config) {
		c.Outside.Own = func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr("11.0.0.9")}, nil }
		c.Pins = policy.Pins{must.Get(policy.ParseHost("mirror.test")): netip.MustParseAddrPort("10.0.0.5:80")}
	})
	r.expectWorks()
	resolveTo := func(addrs ...string) {
		r.locked(func() {
			r.zone = func(name string) (records []string) {
				for _, a := range addrs {
					records = append(records, name+" 1 A "+a)
				}
				return records
			}
		})
	}
	for _, addr := range []string{"127.0.0.1", "169.254.169.254", "100.64.0.1", "10.0.0.5", "0.0.0.0", "11.0.0.9"} {
		resolveTo(addr)
		must.Equal(t, "answer from "+addr, get(r.connect("allowed.test", 80), "allowed.test"), "")
		must.Equal(t, "dials for "+addr, len(r.takeDialled()), 0)
	}
	r.expectRefusal(event.ReasonPrivate)

	resolveTo("10.0.0.1", public)
	get(r.connect("allowed.test", 80), "allowed.test")
	must.Equal(t, "a pin's port", get(r.connect("mirror.test", 22), "mirror.test"), "web for mirror.test")
	must.Equal(t, "dials", fmt.Sprint(r.takeDialled()), "["+public+" 10.0.0.5]")
}

func TestOwnAddressesIncludeLoopback(t *testing.T) {
	must.Contain(t, fmt.Sprint(must.Get(ownAddresses())), "127.0.0.1")
}

func TestB3ChainsAndRotationStayOnTheHost(t *testing.T) {
	r := newRig(t, "allowed.test")
	turn := 0
	r.locked(func() {
		r.zone = func(name string) []string {
			turn++
			return []string{name + " 1 CNAME hop1.test.", "hop1.test. 1 CNAME hop2.test.", "hop2.test. 1 CNAME hop3.test.", fmt.Sprintf("hop3.test. 1 A 11.0.0.%d", turn)}
		}
	})
	answer := r.ask("udp", "allowed.test", dns.TypeA).Answer
	if len(answer) != 1 || answer[0].Header().Rrtype != dns.TypeA {
		t.Fatalf("the guest was told %v", answer)
	}
	addr := r.lookup("allowed.test")
	long := r.connectTo(addr, 80)
	for range 3 {
		must.Equal(t, "the long connection", get(long, "allowed.test"), "web for allowed.test")
		must.Equal(t, "a late reconnect", get(r.connectTo(addr, 80), "allowed.test"), "web for allowed.test")
	}
	must.Equal(t, "dials", fmt.Sprint(r.takeDialled()), "[11.0.0.1 11.0.0.2 11.0.0.3 11.0.0.4]")
	must.Equal(t, "the guest's address", r.lookup("allowed.test"), addr)
	must.Equal(t, "a hop resolves", r.lookup("hop3.test").IsValid(), false)
}

func TestB4EveryQuestionGetsTheRightAnswer(t *testing.T) {
	r := newRig(t, "allowed.test")
	for name, kinds := range map[string][]uint16{
		"allowed.test":            {dns.TypeAAAA, dns.TypeHTTPS, dns.TypeSVCB, dns.TypeTXT, dns.TypeSRV},
		"_http._tcp.allowed.test": {dns.TypeSRV},
	} {
		for _, kind := range kinds {
			if reply := r.ask("udp", name, kind); reply.Rcode != dns.RcodeSuccess || len(reply.Answer) != 0 {
				t.Errorf("want an empty success, got %v", reply)
			}
		}
	}
	must.Equal(t, "denials", r.events.Count(outside.Refusal(event.ReasonNoRule)), 0)

	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", r.Inside.DNSPackets.LocalAddr().String())
	}}
	must.Equal(t, "Go's resolver", fmt.Sprint(must.Get(resolver.LookupHost(t.Context(), "allowed.test."))), "[198.18.0.1]")
	_, err := resolver.LookupHost(t.Context(), "denied.test.")
	must.Fail(t, err, "no such host")
}

func TestB5EachNameHasItsOwnAddress(t *testing.T) {
	r := newRig(t, "*.cdn.test", func(c *Config) { c.Pool = netip.MustParsePrefix("198.18.7.0/30") })
	for i, name := range []string{"a.cdn.test", "b.cdn.test", "c.cdn.test"} {
		must.Equal(t, name, r.lookup(name).String(), fmt.Sprintf("198.18.7.%d", i+1))
		conn := tls.Client(r.connect(name, 443), &tls.Config{ServerName: name, RootCAs: r.cert.Pool})
		must.Equal(t, name, get(conn, name), "web for "+name)
		must.Equal(t, name+" was resolved", r.resolver.Saw(name), true)
	}
	must.Equal(t, "past the pool", r.ask("udp", "d.cdn.test", dns.TypeA).Rcode, dns.RcodeServerFailure)
	r.expect("the limit", outside.Limit("egress.pool"))
}
