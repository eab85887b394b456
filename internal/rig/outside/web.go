package outside

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"time"
)

// Certificate is a self-signed certificate, which clients take as their authority too.
type Certificate struct {
	TLS  tls.Certificate
	PEM  []byte
	Pool *x509.CertPool
}

// NewCertificate returns one certificate for all the names.
func NewCertificate(names ...string) (*Certificate, error) {
	return NewCertificateFrom(time.Now().Add(-time.Minute), names...)
}

// NewCertificateFrom is NewCertificate for one that is not valid before a given time.
func NewCertificateFrom(start time.Time, names ...string) (*Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// Of several trusted certificates with one subject, OpenSSL tries only the first.
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "outside", OrganizationalUnit: names[:min(len(names), 1)]}, DNSNames: names,
		NotBefore: start, NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, err
	}
	c := &Certificate{
		TLS: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, Pool: x509.NewCertPool(),
		PEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
	}
	c.Pool.AppendCertsFromPEM(c.PEM)
	return c, nil
}

// Web is an HTTP server for any name. It records "connection", and "METHOD host target" for each request.
//
// A path with no handler in Mux answers "NAME for HOST", followed by the digest of any body.
type Web struct {
	Recorder
	Mux    *http.ServeMux
	name   string
	server *http.Server
}

// NewWeb returns a server that calls itself name.
func NewWeb(name string) *Web {
	w := &Web{Mux: http.NewServeMux(), name: name}
	w.Mux.HandleFunc("/", w.identify)
	w.server = &http.Server{
		ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Minute,
		Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			w.note(r.Method + " " + r.Host + " " + r.RequestURI)
			w.Mux.ServeHTTP(rw, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				w.note("connection")
			}
		},
	}
	return w
}

func (w *Web) identify(rw http.ResponseWriter, r *http.Request) {
	hash := sha256.New()
	size, _ := io.Copy(hash, r.Body)
	_, _ = fmt.Fprintf(rw, "%s for %s", w.name, r.Host)
	if size > 0 {
		_, _ = fmt.Fprintf(rw, " %x", hash.Sum(nil))
	}
}

// Serve also serves on l, with TLS if cert is not nil.
func (w *Web) Serve(l net.Listener, cert *Certificate) {
	if cert != nil {
		l = tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{cert.TLS}, NextProtos: []string{"h2", "http/1.1"}})
	}
	go func() { _ = w.server.Serve(l) }()
}

// Close ends every listener and connection.
func (w *Web) Close() { _ = w.server.Close() }
