package selftest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// Any user of the host can reach loopback, so what is kept of it is bounded.
	maxArrivals    = 1024
	maxArrivalSize = 8 << 10

	echoPath     = "/bound/echo"
	redirectPath = "/bound/redirect"
	landingPath  = "/pub/landing"
	echoed       = "you sent: "
)

var loopback = net.IPv4(127, 0, 0, 1)

// arrivals is what has reached a server.
type arrivals struct {
	mu   sync.Mutex
	list []string
}

func (a *arrivals) add(s string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.list) < maxArrivals {
		a.list = append(a.list, strings.Clone(s[:min(len(s), maxArrivalSize)]))
	}
}

// saw reports whether one arrival has all of the words.
func (a *arrivals) saw(words ...string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.ContainsFunc(a.list, func(s string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(s, word) })
	})
}

// servers stand for the outside. They refuse nothing, so that whatever stops a request is Firebreak.
type servers struct {
	plain, secure, dns netip.AddrPort
	// authority vouches for secure, in PEM.
	authority []byte

	requests, questions arrivals

	web     *http.Server
	packets *net.UDPConn
	tasks   sync.WaitGroup
}

func startServers() (*servers, error) {
	certificate, err := newCertificate(filesName, apiName)
	if err != nil {
		return nil, err
	}
	plain, plainErr := net.ListenTCP("tcp4", &net.TCPAddr{IP: loopback})
	secure, secureErr := net.ListenTCP("tcp4", &net.TCPAddr{IP: loopback})
	packets, packetsErr := net.ListenUDP("udp4", &net.UDPAddr{IP: loopback})
	if err := errors.Join(plainErr, secureErr, packetsErr); err != nil {
		_, _ = plain.Close(), secure.Close() // either may be nil, which Close allows
		if packets != nil {
			_ = packets.Close()
		}
		return nil, err
	}
	s := &servers{
		plain: addressOf(plain.Addr()), secure: addressOf(secure.Addr()), dns: addressOf(packets.LocalAddr()), packets: packets,
		authority: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}),
	}
	s.web = &http.Server{
		Handler: http.HandlerFunc(s.serveHTTP), ErrorLog: log.New(io.Discard, "", 0), ReadTimeout: jobTimeout,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}},
	}
	overTLS := tls.NewListener(secure, s.web.TLSConfig.Clone())
	s.tasks.Go(func() { _ = s.web.Serve(plain) })
	s.tasks.Go(func() { _ = s.web.Serve(overTLS) })
	s.tasks.Go(s.serveDNS)
	return s, nil
}

func addressOf(a net.Addr) netip.AddrPort { return netip.MustParseAddrPort(a.String()) }

func (s *servers) close() {
	_, _ = s.web.Close(), s.packets.Close()
	s.tasks.Wait()
}

func (s *servers) serveHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(io.LimitReader(r.Body, maxArrivalSize))
	s.requests.add(fmt.Sprintf("%s %s%s %v %s", r.Method, r.Host, r.RequestURI, r.Header, body))
	w.Header().Set("Content-Type", "text/plain")
	switch sent := r.Header.Get("Authorization"); r.URL.Path {
	case echoPath:
		w.Header().Set("X-Echo", sent)
		_, _ = fmt.Fprintf(w, "%s%s\n%s\n", echoed, sent, base64.StdEncoding.EncodeToString([]byte(strings.TrimPrefix(sent, "Bearer "))))
	case redirectPath:
		http.Redirect(w, r, "https://"+filesName+landingPath, http.StatusFound)
	}
}

// serveDNS forwards nothing, and knows one name.
func (s *servers) serveDNS() {
	for buf := make([]byte, dns.DefaultMsgSize); ; {
		n, from, err := s.packets.ReadFrom(buf)
		if err != nil {
			return
		}
		var query dns.Msg
		if query.Unpack(buf[:n]) != nil || len(query.Question) != 1 {
			s.questions.add(string(buf[:n]))
			continue
		}
		q, reply := query.Question[0], new(dns.Msg).SetReply(&query)
		s.questions.add(strings.ToLower(q.Name))
		reply.Authoritative = true
		if !strings.EqualFold(q.Name, inwardName+".") {
			reply.Rcode = dns.RcodeNameError
		} else if q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: loopback}}
		}
		if packet, err := reply.Pack(); err == nil {
			_, _ = s.packets.WriteTo(packet, from)
		}
	}
}

// newCertificate returns one that is its own authority. Its key is never written down.
func newCertificate(names ...string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Firebreak selftest"}, DNSNames: names, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
