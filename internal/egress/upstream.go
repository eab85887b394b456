package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

// maxSockets bounds the connections to one server that stand for one of the guest's.
const maxSockets = 8

// upstream is a session's connections to servers. No other session, and so no other job, shares them.
type upstream struct {
	*Gateway
	ctx       context.Context
	origin    preset.Origin
	transport *http.Transport

	mu    sync.Mutex
	conns map[*socket]bool // nil once closed
	at    place
}

// dialError is an error of Gateway.dial, and so fit for the job's author.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

func (g *Gateway) newUpstream(ctx context.Context, origin preset.Origin) *upstream {
	u := &upstream{Gateway: g, ctx: ctx, origin: origin, conns: map[*socket]bool{}}
	u.transport = &http.Transport{
		DialContext: u.open, TLSClientConfig: &tls.Config{RootCAs: g.Outside.Roots}, TLSHandshakeTimeout: connectTimeout,
		ForceAttemptHTTP2: true, DisableCompression: true, MaxResponseHeaderBytes: 4 * maxOpening,
		MaxConnsPerHost: maxSockets, MaxIdleConnsPerHost: maxSockets, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20},
	}
	return u
}

// roundTrip's errors quote nothing that the server said, which could be part of a credential, and no address of the host's.
func (u *upstream) roundTrip(r *http.Request, to preset.Origin) (*http.Response, error) {
	forwarded := u.forwards(to.Host, to.Port)
	if forwarded && to.TLS {
		return nil, &refusal{reason: event.ReasonProtocol}
	} else if forwarded {
		r.URL.Opaque = "//" + r.URL.Host + cmp.Or(r.URL.Opaque, r.URL.EscapedPath())
		authorize(r.Header, u.Outside.Proxy)
	}
	reply, err := u.transport.RoundTrip(r)
	switch inDial := (dialError{}); {
	case err == nil && forwarded && reply.StatusCode == http.StatusProxyAuthRequired:
		_ = reply.Body.Close()
		return nil, errProxyLogin
	case err == nil:
		return reply, nil
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return nil, &refusal{reason: event.ReasonCertificate}
	case errors.As(err, &inDial):
		return nil, inDial.error
	default:
		return nil, errors.New("the server broke off, or did not answer in HTTP")
	}
}

func (u *upstream) open(_ context.Context, _, address string) (net.Conn, error) {
	to, err := preset.OriginOf(&url.URL{Scheme: "http", Host: address})
	if err != nil {
		return nil, err
	}
	s := &socket{owner: u}
	if u.sockets.Add(1) > 2*int64(u.Limits.Connections) {
		u.sockets.Add(-1)
		return nil, dialError{&refusal{reason: event.ReasonTooManyOpen}}
	}
	var at place
	if s.Conn, at, err = u.dial(u.ctx, to.Host, to.Port); err != nil {
		u.sockets.Add(-1)
		return nil, dialError{err}
	}
	keepAlive(s.Conn)
	u.mu.Lock()
	open := u.conns != nil
	if open {
		u.conns[s] = true
	}
	if to.Host == u.origin.Host {
		u.at = at
	}
	u.mu.Unlock()
	if !open {
		return nil, errors.Join(net.ErrClosed, s.Close())
	}
	return s, nil
}

// close ends every connection, and returns where the session's own server was last found.
func (u *upstream) close() place {
	if u.online.Err() == nil {
		u.transport.CloseIdleConnections()
	}
	u.mu.Lock()
	conns, at := u.conns, u.at
	u.conns = nil
	u.mu.Unlock()
	for s := range conns {
		reset(s.Conn) // what the kernel has not sent yet stays here
		_ = s.Close()
	}
	return at
}

// socket is a connection that its owner can find again.
type socket struct {
	net.Conn
	owner *upstream
	once  sync.Once
}

func (s *socket) Close() error {
	s.once.Do(func() {
		s.owner.sockets.Add(-1)
		s.owner.mu.Lock()
		defer s.owner.mu.Unlock()
		delete(s.owner.conns, s)
	})
	if s.owner.online.Err() != nil {
		reset(s.Conn)
	}
	return s.Conn.Close()
}
