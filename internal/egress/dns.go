package egress

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/miekg/dns"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

const (
	answerTTL      = 3600 // an address holds for the whole job
	dnsIdleTimeout = 10 * time.Second
)

// serveDNSPackets answers one at a time, so a flood costs no memory.
func (g *Gateway) serveDNSPackets() {
	buf := make([]byte, dns.DefaultMsgSize)
	for {
		n, from, err := g.Inside.DNSPackets.ReadFrom(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			continue
		}
		if reply := g.answer(buf[:n]); reply != nil {
			_, _ = g.Inside.DNSPackets.WriteTo(reply, from)
		}
	}
}

func (g *Gateway) serveDNSStream(conn net.Conn) {
	stream := &dns.Conn{Conn: conn}
	buf := make([]byte, dns.DefaultMsgSize)
	for {
		_ = conn.SetDeadline(time.Now().Add(dnsIdleTimeout))
		n, err := stream.Read(buf)
		if err != nil {
			return
		}
		reply := g.answer(buf[:n])
		if reply == nil {
			return
		}
		if _, err := stream.Write(reply); err != nil {
			return
		}
	}
}

// answer replies from the policy alone: no question ever leaves the host.
func (g *Gateway) answer(packet []byte) []byte {
	var query dns.Msg
	if query.Unpack(packet) != nil || query.Response || query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		g.record(event.Event{Lookup: &event.Lookup{Type: "malformed", Verdict: event.Denied, Reason: event.ReasonBadName}})
		return nil
	}
	q := query.Question[0]
	lookup, addr := g.judgeQuestion(q)
	reply := new(dns.Msg).SetReply(&query)
	reply.RecursionAvailable, reply.Compress = true, true
	switch {
	case !g.record(event.Event{Lookup: &lookup}) || lookup.Reason == event.ReasonNameLimit:
		reply.Rcode = dns.RcodeServerFailure
	case lookup.Verdict == event.Denied:
		// Not REFUSED, which some resolvers wait out and others take as the end of all DNS.
		reply.Rcode = dns.RcodeNameError
	case addr.IsValid():
		reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: answerTTL}, A: addr.AsSlice()}}
	}
	out, _ := reply.Pack()
	return out
}

// onlyNamesImages reports whether host is what images call the default registry, which is served under other names.
// dockerd looks it up before each pull, even from a mirror, and neither connects to it nor minds the answer.
func onlyNamesImages(host string) bool {
	registry, err := name.NewRegistry(host)
	return err == nil && host != name.DefaultRegistry && registry.RegistryStr() == name.DefaultRegistry
}

// judgeQuestion returns an address only for an allowed A question. Other types of an allowed name get an empty answer.
func (g *Gateway) judgeQuestion(q dns.Question) (event.Lookup, netip.Addr) {
	lookup := event.Lookup{
		Host: quote(q.Name), Type: dns.Type(q.Qtype).String(), Verdict: event.Denied, Reason: event.ReasonBadName,
		Probe: q.Qtype == dns.TypeSRV || q.Qtype == dns.TypePTR,
	}
	// A dot or any odd byte inside a label arrives here escaped with a backslash, which ParseHost refuses.
	host, err := policy.ParseHost(q.Name)
	if err != nil {
		return lookup, netip.Addr{}
	}
	lookup.Host = host.String()
	lookup.Probe = lookup.Probe || onlyNamesImages(lookup.Host)
	// apt asks for _http._tcp.NAME before each NAME.
	if _, name, ok := strings.Cut(lookup.Host, "._tcp."); ok && q.Qtype == dns.TypeSRV {
		if service, err := policy.ParseHost(name); err == nil {
			host = service
		}
	}
	decision := g.mayLookUp(host)
	var addr netip.Addr
	if decision.Allowed() && q.Qtype == dns.TypeA {
		var exhausted string
		if addr, exhausted = g.names.address(host); exhausted != "" {
			g.reportLimit(exhausted, "the job looked up more names than it has addresses for, and the rest were refused")
			decision = policy.Decision{Reason: event.ReasonNameLimit}
		}
	}
	lookup.Verdict, lookup.Reason = verdict(decision), decision.Reason
	if lookup.Link = decision.Allowed() && decision.Rule == (policy.Rule{}); decision.Allowed() && !lookup.Link {
		lookup.Rule = decision.Rule.String()
	}
	return lookup, addr
}
