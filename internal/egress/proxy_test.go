package egress

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

func TestA3EmptyPolicyDeniesAll(t *testing.T) {
	r := newRig(t, "")
	must.Equal(t, "resolves", r.lookup("allowed.test").IsValid(), false)
	must.Equal(t, "answer", get(r.connectTo(netip.MustParseAddr("198.18.0.1"), 80), "allowed.test"), "")
	r.expectNothingLeft()
}

func TestA3CutEndsOpenConnectionsAndRefusesNewOnes(t *testing.T) {
	r := newRig(t, "allowed.test")
	addr := r.lookup("allowed.test")
	open, silent := r.connectTo(addr, 80), r.connectTo(addr, 80)
	must.Equal(t, "before", get(open, "allowed.test"), "web for allowed.test")
	r.Cut()
	r.web.Take()
	for _, conn := range []net.Conn{open, silent, r.connectTo(addr, 80)} {
		must.Equal(t, "after", get(conn, "allowed.test"), "")
	}
	must.Equal(t, "resolves", r.lookup("allowed.test").IsValid(), false)
	must.Equal(t, "seen outside", len(r.web.Take()), 0)
	r.expectRefusal(event.ReasonNetworkOff)
}

func TestA7AnAllowedNameDoesNotOpenItsAddress(t *testing.T) {
	r := newRig(t, "allowed.test")
	r.expectWorks()
	addr := r.lookup("allowed.test")
	must.Equal(t, "by Host", get(r.connectTo(addr, 80), "other.test"), "")
	must.Equal(t, "by SNI", get(r.secure(r.connectTo(addr, 443), "other.test"), "other.test"), "")
	r.expect("the name that was wanted", func(e event.Event) bool {
		return e.Connection != nil && e.Connection.Reason == event.ReasonMismatch && e.Connection.Claimed == "other.test"
	})
	r.expectNothingLeft()
}

func TestA8NoAddressesAndNoNamelessClients(t *testing.T) {
	r := newRig(t, "*")
	must.Equal(t, "own address", get(r.connectTo(netip.MustParseAddr(public), 80), "allowed.test"), "")
	r.expectRefusal(event.ReasonLiteral)
	must.Equal(t, "no SNI", get(r.secure(r.connect("allowed.test", 443), ""), "allowed.test"), "")
	r.expectRefusal(event.ReasonNoName)
	must.Equal(t, "no Host", exchange(r.connect("allowed.test", 80), "GET / HTTP/1.0\r\n\r\n"), "")
	must.Equal(t, "an address as Host", get(r.connect("allowed.test", 80), public), "")
	must.Equal(t, "SSH on 443", exchange(r.connect("allowed.test", 443), "SSH-2.0-x\r\n\r\n"), "")
	r.expectRefusal(event.ReasonProtocol)
	r.expectNothingLeft()
	r.expectWorks()
}

func TestA9EveryRequestNamesTheSameHost(t *testing.T) {
	const first = "GET / HTTP/1.1\r\nHost: allowed.test\r\n"
	for _, port := range []uint16{80, 8080} {
		for name, second := range map[string]string{
			"Host":            "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n",
			"absolute target": "GET http://other.test/ HTTP/1.1\r\nHost: allowed.test\r\n\r\n",
			"two Hosts":       first + "Host: other.test\r\n\r\n",
			"a spaced Host":   first + "Host : other.test\r\n\r\n",
			"CONNECT":         "CONNECT allowed.test:443 HTTP/1.1\r\nHost: allowed.test\r\n\r\n",
			"HTTP/2":          "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
			"a huge head":     first + "X: " + strings.Repeat("x", 2*maxOpening) + "\r\n\r\n",
		} {
			t.Run(fmt.Sprint(port, " ", name), func(t *testing.T) {
				r := newRig(t, "allowed.test:*")
				conn := r.connect("allowed.test", port)
				// An upgrade that the server declines must not blind the proxy.
				must.Equal(t, "first", exchange(conn, first+"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"), "web for allowed.test")
				must.Equal(t, "second", get(conn, "Allowed.Test:80"), "web for Allowed.Test:80")
				r.web.Take()
				must.Equal(t, "third", exchange(conn, second), "")
				r.expect("a refusal", func(e event.Event) bool { return e.Closed != nil && e.Closed.Refused != "" })
				must.Equal(t, "seen outside", fmt.Sprint(r.web.Take()), "[]")
			})
		}
	}
}

// This is the documented limit of passing TLS through: the proxy cannot see the Host inside, and says so.
func TestA9PassthroughCannotSeeTheInnerHost(t *testing.T) {
	r := newRig(t, "allowed.test")
	conn := r.secure(r.connect("allowed.test", 443), "allowed.test")
	must.Equal(t, "answer", get(conn, "other.test"), "web for other.test")
	_ = conn.Close()
	r.expect("the protocol", func(e event.Event) bool { return e.Closed != nil && e.Closed.Protocol == event.TLS })
}

func TestA9WaitingOrDawdlingDoesNotSkipTheCheck(t *testing.T) {
	r := newRig(t, "allowed.test:*")
	late, lateTLS, slow := r.connect("allowed.test", 8080), r.connect("allowed.test", 8443), r.connect("allowed.test", 8080)
	_, _ = io.WriteString(slow, "GE")
	must.Eventually(t, "both silent clients to be connected", func() bool {
		return r.events.Count(func(e event.Event) bool { return e.Connection != nil }) >= 2
	})
	time.Sleep(quietWait / 2)
	must.Equal(t, "late HTTP", get(late, "other.test"), "")
	must.Equal(t, "late TLS", get(r.secure(lateTLS, "other.test"), "other.test"), "")
	must.Equal(t, "slow HTTP", exchange(slow, "T / HTTP/1.1\r\nHost: other.test\r\n\r\n"), "")
	must.Equal(t, "seen outside", r.web.Saw("other.test"), false)
}

func TestRequestsArriveWhole(t *testing.T) {
	r := newRig(t, "allowed.test")
	conn := r.connect("allowed.test", 80)
	body := "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"
	want := fmt.Sprintf("web for allowed.test %x", sha256.Sum256([]byte(body)))
	const head = "POST /@scope%2fname?a=%zz|b HTTP/1.1\r\nHost: allowed.test\r\n"
	chunks := fmt.Sprintf("\r\n%x\r\n%s\r\n0\r\n\r\n", len(body), body)
	must.Equal(t, "with a length", exchange(conn, fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", head, len(body), body)), want)
	must.Equal(t, "in chunks", exchange(conn, head+"Transfer-Encoding: chunked\r\n"+chunks), want)
	must.Equal(t, "with both", exchange(conn, head+"Content-Length: 4\r\nTransfer-Encoding: chunked\r\n"+chunks), want)
	must.Equal(t, "seen outside", fmt.Sprint(r.web.Take()), "[connection"+strings.Repeat(" POST allowed.test /@scope%2fname?a=%zz|b", 3)+"]")
}

func TestOtherProtocolsPassOnANamedPort(t *testing.T) {
	for name, c := range map[string]struct{ banner, opening string }{
		"server first": {"220 hello\r\n", "EHLO guest\r\n"},
		"binary":       {"", "\x00\x01\x02"},
		"no newline":   {"", "ping"},
		"like HTTP":    {"", "GET key\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "allowed.test:25")
			r.serveRaw(25, func(conn net.Conn) {
				_, _ = io.WriteString(conn, c.banner)
				_, _ = io.Copy(conn, conn)
			})
			conn := r.connect("allowed.test", 25)
			got := make([]byte, len(c.banner+c.opening))
			must.Get(io.ReadFull(conn, got[:len(c.banner)]))
			must.Get(io.WriteString(conn, c.opening))
			must.Get(io.ReadFull(conn, got[len(c.banner):]))
			must.Equal(t, "echo", string(got), c.banner+c.opening)
			_ = conn.Close()
			r.expect("the record", func(e event.Event) bool {
				return e.Closed != nil && *e.Closed == event.Closed{ID: 1, Protocol: event.Opaque, Address: public, BytesUp: int64(len(c.opening)), BytesDown: int64(len(got))}
			})
		})
	}
}

func TestWebSocket(t *testing.T) {
	const accepted = "HTTP/1.1 101 Switching Protocols\r\n\r\n"
	r := newRig(t, "allowed.test")
	r.serveRaw(80, func(conn net.Conn) {
		in := bufio.NewReader(conn)
		for line := "x"; len(line) > 0 && line != "\r\n"; {
			line, _ = in.ReadString('\n')
		}
		_, _ = io.WriteString(conn, accepted)
		_, _ = in.WriteTo(conn)
	})
	conn := r.connect("allowed.test", 80)
	must.Get(io.WriteString(conn, "GET / HTTP/1.1\r\nHost: allowed.test\r\nUpgrade: websocket\r\n\r\n\x81frame"))
	must.Do(t, conn.(*net.TCPConn).CloseWrite())
	must.Equal(t, "stream", string(must.Get(io.ReadAll(conn))), accepted+"\x81frame")
}

func TestA15NothingLeavesUnrecorded(t *testing.T) {
	r := newRig(t, "allowed.test")
	addr := r.lookup("allowed.test")
	r.events.Break(errors.New("disk full"))
	must.Equal(t, "answer", get(r.connectTo(addr, 80), "allowed.test"), "")
	must.Equal(t, "lookup", r.ask("udp", "allowed.test", dns.TypeA).Rcode, dns.RcodeServerFailure)
	r.expectNothingLeft()
	r.events.Break(nil)
	r.expectWorks()
}

func TestA30Limits(t *testing.T) {
	t.Run("connections", func(t *testing.T) {
		r := newRig(t, "allowed.test", func(c *Config) { c.Limits.Connections = 2 })
		first := r.connect("allowed.test", 80)
		for _, conn := range []net.Conn{first, r.connect("allowed.test", 80)} {
			must.Equal(t, "within", get(conn, "allowed.test"), "web for allowed.test")
		}
		must.Equal(t, "beyond", get(r.connect("allowed.test", 80), "allowed.test"), "")
		r.expect("the limit", outside.Limit("limits.connections"))
		_ = first.Close()
		must.Eventually(t, "room for another", func() bool { return get(r.connect("allowed.test", 80), "allowed.test") != "" })
	})
	t.Run("names", func(t *testing.T) {
		r := newRig(t, "*.cdn.test", func(c *Config) { c.Limits.Names = 1 })
		for name, want := range []bool{true, false, false} {
			must.Equal(t, "resolves", r.lookup(fmt.Sprintf("n%d.cdn.test", name)).IsValid(), want)
		}
		must.Equal(t, "reports", r.events.Count(outside.Limit("limits.names")), 1)
	})
	t.Run("events", func(t *testing.T) {
		r := newRig(t, "allowed.test", func(c *Config) { c.Limits.Events = 5 })
		addr := r.lookup("allowed.test")
		for range 50 {
			r.lookup("denied.test")
		}
		must.Equal(t, "answer", get(r.connectTo(addr, 80), "allowed.test"), "")
		must.Equal(t, "events", len(r.events.All()), 6)
		r.expect("the limit", outside.Limit("limits.network_events"))
		r.expectNothingLeft()
	})
}

type shortOfDescriptors struct {
	net.Listener
	failures atomic.Int32
}

func (l *shortOfDescriptors) Accept() (net.Conn, error) {
	if l.failures.Add(1) <= 3 {
		return nil, syscall.EMFILE
	}
	return l.Listener.Accept()
}

func TestA30AcceptOutlastsAShortageOfDescriptors(t *testing.T) {
	newRig(t, "allowed.test", func(c *Config) { c.Inside.Proxy = &shortOfDescriptors{Listener: c.Inside.Proxy} }).expectWorks()
}
