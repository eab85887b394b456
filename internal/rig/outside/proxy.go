package outside

import (
	"context"
	"encoding/base64"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"time"
)

// Proxy is a company's HTTP proxy. It records "METHOD target" for each request, and like most opens no tunnel to port 80.
type Proxy struct {
	Recorder
	login  string
	route  func(hostPort string) string
	server *http.Server
}

// StartProxy serves on l. It asks for login, as USER:PASSWORD, unless that is empty. route gives the address
// of the test's own server that plays a name and port, or "" for none: the proxy resolves nothing.
func StartProxy(l net.Listener, login string, route func(hostPort string) string) *Proxy {
	p := &Proxy{login: login, route: route}
	p.server = &http.Server{Handler: p, ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Minute}
	go func() { _ = p.server.Serve(l) }()
	return p
}

func (p *Proxy) dial(ctx context.Context, _, hostPort string) (net.Conn, error) {
	address := p.route(hostPort)
	if address == "" {
		return nil, net.UnknownNetworkError(hostPort)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.note(r.Method + " " + r.RequestURI)
	switch {
	case p.login != "" && r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(p.login)):
		w.WriteHeader(http.StatusProxyAuthRequired)
	case r.Method == http.MethodConnect && r.URL.Port() != "80":
		p.tunnel(w, r)
	case r.URL.Scheme == "http":
		forward := &httputil.ReverseProxy{
			Rewrite: func(*httputil.ProxyRequest) {}, Transport: &http.Transport{DialContext: p.dial, DisableKeepAlives: true},
			// As some proxies' error pages do, this one quotes the request.
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
				w.WriteHeader(http.StatusServiceUnavailable)
				_ = r.Header.Write(w)
			},
		}
		forward.ServeHTTP(w, r)
	default:
		w.WriteHeader(http.StatusForbidden)
	}
}

func (p *Proxy) tunnel(w http.ResponseWriter, r *http.Request) {
	server, err := p.dial(r.Context(), "tcp", r.Host)
	if err != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	defer server.Close()
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	_, _ = io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n")
	go func() {
		_, _ = io.Copy(server, buffered)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// Close ends the listener. A tunnel ends with either of its sides.
func (p *Proxy) Close() { _ = p.server.Close() }
