package oci

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"syscall"
	"time"

	"github.com/firebreak-ci/firebreak/internal/policy"
)

const answerTimeout = 30 * time.Second

// refusal is a request that the gate did not send.
type refusal string

func (r refusal) Error() string { return string(r) }

const (
	errPrivate   refusal = "its registry is at a private address; the operator can name the registry in images.allow, or import the image"
	errPlainHTTP refusal = "its registry does not offer HTTPS; the operator can permit that in images.plain_http"
)

// gate sees every request of a pull, redirects and sign-ins included.
type gate struct {
	remote          Remote
	direct, proxied *http.Transport
}

func newGate(r Remote) (*gate, error) {
	g := &gate{remote: r}
	g.direct, g.proxied = newTransport(g.checkDial), newTransport(nil)
	err := cmp.Or(r.Uplink.Apply(g.direct), r.Uplink.Apply(g.proxied))
	g.direct.Proxy = nil
	return g, err
}

func newTransport(control func(network, address string, _ syscall.RawConn) error) *http.Transport {
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: answerTimeout, Control: control}).DialContext,
		TLSHandshakeTimeout: answerTimeout, ResponseHeaderTimeout: 4 * answerTimeout, IdleConnTimeout: answerTimeout,
		MaxResponseHeaderBytes: 1 << 20, ForceAttemptHTTP2: true, DisableCompression: true,
	}
}

func (g *gate) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && !g.remote.PlainHTTP {
		if request.Response == nil && request.URL.Host == g.remote.Host {
			// The library tries this by itself at private addresses. The failure of HTTPS is the one to report.
			return nil, errors.New(string(errPlainHTTP))
		}
		return nil, errPlainHTTP
	}
	proxy, err := g.proxied.Proxy(request)
	if err != nil {
		return nil, err
	}
	if proxy == nil {
		return g.direct.RoundTrip(request)
	}
	// The proxy resolves the name again, and is alone in doing so where the host cannot.
	addresses, _ := net.DefaultResolver.LookupNetIP(request.Context(), "ip", request.URL.Hostname())
	for _, address := range addresses {
		if err := g.checkAddress(address); err != nil {
			return nil, err
		}
	}
	return g.proxied.RoundTrip(request)
}

// checkDial runs after the name is resolved, so no later answer from DNS can get round it.
func (g *gate) checkDial(_, address string, _ syscall.RawConn) error {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	return g.checkAddress(to.Addr())
}

func (g *gate) checkAddress(address netip.Addr) error {
	if g.remote.Private {
		return nil
	}
	interfaces, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	var own []netip.Addr
	for _, a := range interfaces {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	if !policy.Public(address, own) {
		return errPrivate
	}
	return nil
}

func (g *gate) close() {
	g.direct.CloseIdleConnections()
	g.proxied.CloseIdleConnections()
}

func withoutURL(err error) error {
	if withURL := new(url.Error); errors.As(err, &withURL) {
		return withURL.Err
	}
	return err
}
