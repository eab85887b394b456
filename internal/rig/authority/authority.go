// Package authority gives tests certificates: made on the spot, or from Pebble, a real ACME server, on loopback.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
	"github.com/miekg/dns"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// SelfSigned returns a certificate with a life of 90 days, of which left remain, and its key.
func SelfSigned(name string, left time.Duration) (certPEM, keyPEM string) {
	key, end := must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), time.Now().Add(left)
	template := &x509.Certificate{DNSNames: []string{name}, NotBefore: end.Add(-90 * 24 * time.Hour), NotAfter: end}
	der := must.Get(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return encode("CERTIFICATE", der), encode("PRIVATE KEY", must.Get(x509.MarshalPKCS8PrivateKey(key)))
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// ACME is a running authority.
type ACME struct {
	Directory string
	// Roots has, as PEM, the certificate of the server itself and the root of what it issues.
	Roots string
	// Orders counts the certificates that have been asked for.
	Orders atomic.Int32
}

// StartACME checks challenges at this port of 127.0.0.1, the only address that it resolves any name to.
func StartACME(t *testing.T, port int) *ACME {
	t.Setenv("PEBBLE_VA_NOSLEEP", "1")
	t.Setenv("PEBBLE_VA_ALWAYS_VALID", "0")
	t.Setenv("PEBBLE_WFE_NONCEREJECT", "0")
	logger, store := log.New(io.Discard, "", 0), db.NewMemoryStore()
	issuer := ca.New(logger, store, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {}})
	front := wfe.New(logger, store, va.New(logger, port, port, false, startResolver(t), store), issuer, []string{"ca.example.test"}, false, false, 1, 1)
	a, handler := &ACME{}, front.Handler()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/order-plz") {
			a.Orders.Add(1)
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	a.Directory = server.URL + wfe.DirectoryPath
	a.Roots = encode("CERTIFICATE", server.Certificate().Raw) + string(issuer.GetRootCert(0).PEM())
	return a
}

// startResolver speaks TCP, as Pebble does.
func startResolver(t *testing.T) string {
	loopback := net.IPv4(127, 0, 0, 1)
	listener, started := must.Get(net.ListenTCP("tcp", &net.TCPAddr{IP: loopback})), make(chan struct{})
	server := &dns.Server{Listener: listener, NotifyStartedFunc: func() { close(started) }, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		if q := query.Question[0]; q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: loopback}}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { _ = server.Shutdown() })
	return listener.Addr().String()
}
