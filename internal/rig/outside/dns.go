package outside

import (
	"net"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
)

// DNS is a recursive resolver, as the host sees one. It records each question's name.
type DNS struct {
	Recorder
	Addr   netip.AddrPort
	server *dns.Server
}

// StartDNS answers an A question with the records that zone returns for its name, in the form of a zone file.
func StartDNS(zone func(name string) []string) (*DNS, error) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	started := make(chan struct{})
	d := &DNS{Addr: Addr(conn.LocalAddr())}
	d.server = &dns.Server{PacketConn: conn, NotifyStartedFunc: func() { close(started) }, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		q := query.Question[0]
		d.note(strings.ToLower(q.Name))
		reply := new(dns.Msg).SetReply(query)
		if reply.RecursionAvailable = true; q.Qtype == dns.TypeA {
			for _, line := range zone(q.Name) {
				if record, err := dns.NewRR(line); err == nil {
					reply.Answer = append(reply.Answer, record)
				}
			}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = d.server.ActivateAndServe() }()
	<-started
	return d, nil
}

// Close stops the server.
func (d *DNS) Close() { _ = d.server.Shutdown() }
