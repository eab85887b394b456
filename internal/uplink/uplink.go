// Package uplink takes the host's own traffic through a company's network: by its proxy, and trusting its authorities.
package uplink

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/policy"
)

// Route is the way out. Its zero value leaves everything to the environment.
type Route struct {
	// Proxy, if set, returns the proxy with its password. It is called for each request, so a new password takes no restart.
	Proxy func() (*url.URL, error)
	// Direct is what does without the proxy, beside loopback.
	Direct policy.Policy
	// Authorities, if set, returns those to trust beside the system's, as PEM.
	Authorities func() (string, error)
}

// ProxyFor is for an http.Transport's Proxy.
func (r Route) ProxyFor(request *http.Request) (*url.URL, error) {
	if r.Proxy == nil {
		return http.ProxyFromEnvironment(request)
	}
	if r.isDirect(request.URL) {
		return nil, nil
	}
	return r.Proxy()
}

func (r Route) isDirect(to *url.URL) bool {
	if address, _ := netip.ParseAddr(to.Hostname()); address.Unmap().IsLoopback() || strings.EqualFold(to.Hostname(), "localhost") {
		return true
	}
	port, err := strconv.ParseUint(to.Port(), 10, 16)
	if err != nil {
		port = map[string]uint64{"http": 80, "https": 443}[to.Scheme]
	}
	host, err := policy.ParseTypedHost(to.Hostname())
	return err == nil && r.Direct.Connect(host, uint16(port)).Allowed()
}

// Apply has a transport that is not yet in use take the route.
func (r Route) Apply(t *http.Transport) error {
	t.Proxy = r.ProxyFor
	if r.Proxy != nil {
		t.OnProxyConnectResponse = explainRefusal
	}
	if r.Authorities == nil {
		return nil
	}
	extra, err := r.Authorities()
	if err != nil {
		return err
	}
	t.TLSClientConfig, t.ForceAttemptHTTP2 = &tls.Config{RootCAs: Roots(extra)}, true
	return nil
}

// Roots returns the system's authorities and those in a PEM bundle. With no bundle it is nil, which crypto/tls takes for the system's.
func Roots(extra string) *x509.CertPool {
	if extra == "" {
		return nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM([]byte(extra))
	return roots
}

// Transport returns a new transport with net/http's usual time limits.
func (r Route) Transport() (*http.Transport, error) {
	t := http.DefaultTransport.(*http.Transport).Clone()
	return t, r.Apply(t)
}

// explainRefusal passes on none of the proxy's own words, which may repeat what it was sent.
func explainRefusal(_ context.Context, _ *url.URL, request *http.Request, reply *http.Response) error {
	switch reply.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusProxyAuthRequired:
		return fmt.Errorf("egress.proxy answered %d and wants a valid login; check egress.proxy_credentials_file", reply.StatusCode)
	default:
		return fmt.Errorf("egress.proxy answered %d for %s; have it allow that, or add the name to egress.no_proxy", reply.StatusCode, request.Host)
	}
}

// systemBundles are where distributions keep their authorities in one file.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// Bundle returns the system's authorities and the route's, for a program that takes only one file.
// It is nil if the route has none. preferred, if it can be read, stands for the system's.
func (r Route) Bundle(preferred string) ([]byte, error) {
	if r.Authorities == nil {
		return nil, nil
	}
	var system []byte
	for _, path := range append([]string{preferred, os.Getenv("SSL_CERT_FILE")}, systemBundles...) {
		if system, _ = os.ReadFile(path); len(system) > 0 {
			break
		}
	}
	extra, err := r.Authorities()
	return append(system, "\n"+extra...), err
}
