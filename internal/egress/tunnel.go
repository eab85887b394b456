package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

var errProxyLogin = errors.New("the upstream proxy wants a login; the operator must set egress.proxy_credentials_file")

// proxied reports whether traffic to a name leaves by the operator's HTTP proxy.
func (g *Gateway) proxied(host policy.Host, port uint16) bool {
	return g.Outside.Proxy != nil && !g.operators(host, port) && !g.Outside.NoProxy.Lookup(host).Allowed()
}

// forwards reports whether that proxy gets whole requests. Most open no tunnel to port 80.
func (g *Gateway) forwards(host policy.Host, port uint16) bool {
	return port == 80 && g.proxied(host, port)
}

// dialProxied connects to the proxy, and through it to host unless requests are forwarded.
func (g *Gateway) dialProxied(ctx context.Context, host policy.Host, port uint16) (net.Conn, error) {
	if err := g.checkProxied(ctx, host); err != nil {
		return nil, err
	}
	proxy := g.Outside.Proxy
	conn, err := g.Outside.DialProxy(ctx, net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), proxy.Scheme)))
	if err != nil {
		return nil, errors.New("the upstream proxy cannot be reached")
	}
	raw := conn
	stop := context.AfterFunc(ctx, func() { reset(raw) })
	if proxy.Scheme == "https" {
		secure := tls.Client(conn, &tls.Config{ServerName: proxy.Hostname(), RootCAs: g.Outside.Roots})
		if conn = secure; secure.HandshakeContext(ctx) != nil {
			err = errors.New("TLS with the upstream proxy failed; the operator may need to add its authority to egress.ca_files")
		}
	}
	if err == nil && !g.forwards(host, port) {
		err = openTunnel(conn, proxy, net.JoinHostPort(host.String(), strconv.Itoa(int(port))))
	}
	if !stop() || err != nil {
		reset(raw)
		return nil, cmp.Or(err, ctx.Err())
	}
	return conn, nil
}

// checkProxied refuses a name that the host can see to be private. The proxy chooses the address, so one such is enough.
// Behind a proxy the host often resolves no public name at all, and then the proxy's own rules are all that there is.
func (g *Gateway) checkProxied(ctx context.Context, host policy.Host) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	own, err := g.Outside.Own()
	if err != nil {
		return errNoOwn
	}
	local := !strings.Contains(host.String(), ".") || strings.HasSuffix(host.String(), ".localhost")
	if found, _ := g.Outside.Resolve(ctx, host); local || slices.ContainsFunc(found, func(a netip.Addr) bool { return !policy.Public(a, own) }) {
		return &refusal{reason: event.ReasonPrivate}
	}
	return nil
}

func openTunnel(conn net.Conn, proxy *url.URL, to string) error {
	r := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: to}, Host: to, Header: http.Header{"User-Agent": {"firebreak"}}}
	authorize(r.Header, proxy)
	_ = r.Write(conn) // the answer shows whether it arrived
	// A byte at a time, since what follows the answer is the server's.
	reply, err := http.ReadResponse(bufio.NewReader(oneByte{io.LimitReader(conn, maxOpening)}), r) //nolint:bodyclose // its body is the tunnel
	switch {
	case err != nil:
		return errors.New("the upstream proxy did not answer")
	case reply.StatusCode == http.StatusProxyAuthRequired:
		return errProxyLogin
	case reply.StatusCode/100 != 2:
		return fmt.Errorf("the upstream proxy refused it with status %d", reply.StatusCode)
	}
	return nil
}

type oneByte struct{ io.Reader }

func (r oneByte) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }

func authorize(h http.Header, proxy *url.URL) {
	if token := proxyToken(proxy); token != "" {
		h.Set("Proxy-Authorization", "Basic "+token)
	}
}

func proxyToken(proxy *url.URL) string {
	if proxy == nil || proxy.User == nil {
		return ""
	}
	password, _ := proxy.User.Password()
	return base64.StdEncoding.EncodeToString([]byte(proxy.User.Username() + ":" + password))
}
