package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

const (
	// maxHTTP2 bounds a job's connections that speak HTTP/2, each of which can hold a hundred requests. Further ones speak HTTP/1.1.
	maxHTTP2 = 32
	maxHead  = 32 << 10
)

// quiet keeps a job from writing to the daemon's log through net/http.
var quiet = log.New(io.Discard, "", 0)

// session is one inspected connection. The host is the server to the guest, and
// the client to the real one: no byte passes between them that was not parsed.
type session struct {
	*Gateway
	id     int64
	origin preset.Origin
	reach  reach
	out    *upstream

	bytesUp, bytesDown atomic.Int64
	handled            atomic.Bool
	// handlers is read-locked by each request, and locked for good when the session ends.
	handlers sync.RWMutex
}

// serveSession returns once the connection has ended, and all its requests with it.
func (g *Gateway) serveSession(c *client, verdict event.Connection, r reach) event.Closed {
	s := &session{Gateway: g, id: verdict.ID, origin: preset.Origin{TLS: c.protocol == event.TLS, Host: c.host, Port: verdict.Port}, reach: r}
	keepAlive(c.conn)
	ctx, cancel := context.WithCancel(g.online)
	s.out = g.newUpstream(ctx, s.origin)
	err := s.serve(ctx, &guestConn{Conn: c.conn, in: io.MultiReader(bytes.NewReader(c.hello), c.in), closed: make(chan struct{})})
	cancel()
	at := s.out.close()
	s.handlers.Lock()

	end := event.Closed{BytesUp: s.bytesUp.Load(), BytesDown: s.bytesDown.Load()}
	g.describeEnd(&end, at, err)
	return end
}

func (s *session) serve(ctx context.Context, guest *guestConn) error {
	defer context.AfterFunc(ctx, func() { _ = guest.Close() })()
	versions := []string{"http/1.1"}
	leave := sync.OnceFunc(func() { s.http2.Add(-1) })
	defer leave()
	if s.http2.Add(1) <= maxHTTP2 {
		versions = []string{"h2", "http/1.1"}
	}
	conn, http2, err := s.handshake(ctx, guest, versions)
	if err != nil {
		return err
	} else if !http2 {
		leave()
	}
	var spoke atomic.Bool
	server := &http.Server{
		Handler: s, BaseContext: func(net.Listener) context.Context { return ctx }, ErrorLog: quiet,
		ReadHeaderTimeout: s.helloTimeout, MaxHeaderBytes: maxHead, DisableGeneralOptionsHandler: true,
		// Small, since a job may have a thousand of these, and is no distance away.
		HTTP2:     &http.HTTP2Config{MaxConcurrentStreams: 100, MaxReadFrameSize: maxRecord, MaxReceiveBufferPerConnection: 128 << 10, MaxReceiveBufferPerStream: 128 << 10},
		ConnState: func(_ net.Conn, state http.ConnState) { spoke.CompareAndSwap(false, state == http.StateActive) },
	}
	_ = server.Serve(&oneConn{conn, guest})
	if !http2 && spoke.Load() && !s.handled.Load() {
		return &refusal{reason: event.ReasonProtocol}
	}
	return nil
}

func (s *session) handshake(ctx context.Context, guest net.Conn, versions []string) (_ net.Conn, http2 bool, _ error) {
	if !s.origin.TLS {
		return guest, false, nil
	} else if s.Authority == nil {
		return nil, false, &refusal{reason: event.ReasonProtocol}
	}
	leaf, err := s.Authority.leaf(s.origin.Host)
	if err != nil {
		return nil, false, err
	}
	ctx, cancel := context.WithTimeout(ctx, s.helloTimeout)
	defer cancel()
	conn := tls.Server(guest, &tls.Config{Certificates: []tls.Certificate{*leaf}, NextProtos: versions, SessionTicketsDisabled: true})
	if conn.HandshakeContext(ctx) != nil {
		return nil, false, errors.New("the client did not finish TLS with the host; it must speak HTTP, and trust the job's certificate authority")
	}
	return conn, conn.ConnectionState().NegotiatedProtocol == "h2", nil
}

// guestConn is the guest's connection from its first byte on, though its opening has been read.
type guestConn struct {
	net.Conn
	in     io.Reader
	once   sync.Once
	closed chan struct{}
}

func (c *guestConn) Read(p []byte) (int, error) { return c.in.Read(p) }

func (c *guestConn) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// oneConn is a listener that gives one connection, and ends with it.
type oneConn struct {
	next  net.Conn
	guest *guestConn
}

func (l *oneConn) Accept() (conn net.Conn, _ error) {
	if conn, l.next = l.next, nil; conn != nil {
		return conn, nil
	}
	<-l.guest.closed
	return nil, net.ErrClosed
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.guest.LocalAddr() }
