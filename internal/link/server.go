package link

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/store"
)

// ServerOptions is what a Server works with.
type ServerOptions struct {
	Store *store.Store
	Log   logrus.FieldLogger
	// Local names the worker that is root on the socket. See LocalName.
	Local string
}

// Server is control's end. It is the handler of Root, and answers while Run runs.
type Server struct {
	ServerOptions
	roster *roster
	routes *http.ServeMux
	calls  *arrivals
	// rootUID is who needs no token on the socket.
	rootUID uint32

	mu      sync.Mutex
	streams map[string]func(store.Worker, net.Conn)
}

// NewServer returns a Server that has only the route of a worker's status.
func NewServer(o ServerOptions) *Server {
	s := &Server{
		ServerOptions: o, roster: newRoster(o.Store, o.Log), routes: http.NewServeMux(),
		calls: &arrivals{conns: make(chan net.Conn), closed: make(chan struct{})}, streams: map[string]func(store.Worker, net.Conn){},
	}
	s.routes.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		writeError(w, Errorf(OtherVersion, "control has no such call; upgrade it to this worker's release"))
	})
	s.OnStream(callStream, s.calls.add)
	statusRoute.Serve(s, s.takeStatus)
	return s
}

// OnStream has take called with each stream that a worker opens under a name. take must close it, now or later.
// The server closes it when the worker is revoked, or its token replaced.
func (s *Server) OnStream(name string, take func(store.Worker, net.Conn)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams[name] = take
}

// Labels returns a worker's present labels, which can change while its stream is open.
func (s *Server) Labels(name string) []string { return s.roster.named(name).Labels }

// Revoked reports whether a worker is known to be.
func (s *Server) Revoked(name string) bool { return !s.roster.named(name).Revoked.IsZero() }

// Run answers calls until ctx ends, and then closes every stream.
func (s *Server) Run(ctx context.Context) {
	calls := &http.Server{
		Handler: s.routes, Protocols: onlyHTTP2(), HTTP2: liveness(), MaxHeaderBytes: 4 << 10, ErrorLog: log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, c.(*peer))
		},
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() { _ = calls.Serve(s.calls) })
	s.roster.keep(ctx)
	_, _ = calls.Close(), s.calls.Close()
}

var archName = regexp.MustCompile(`^[a-z0-9]{1,16}$`)

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p, take, err := s.admit(r)
	if err != nil {
		// The server would otherwise wait for a body, to keep the connection.
		_ = http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0))
		w.Header().Set("Connection", "close")
		writeError(w, err)
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		writeError(w, Errorf(Refused, "a stream takes HTTP/1.1"))
		return
	}
	p.upgraded = upgraded{conn, buffered.Reader}
	_ = conn.SetDeadline(time.Now().Add(dialTime))
	who, err := s.roster.enter(p)
	if err != nil {
		refusal := encodeError(err)
		_ = (&http.Response{
			ProtoMajor: 1, ProtoMinor: 1, StatusCode: statuses[CodeOf(err)], Close: true,
			ContentLength: int64(len(refusal)), Body: io.NopCloser(strings.NewReader(string(refusal))),
		}).Write(conn)
		_ = conn.Close()
		return
	}
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+upgradeTo+"\r\n\r\n"); err != nil {
		_ = p.Close()
		return
	}
	_ = conn.SetDeadline(time.Time{})
	exempt(conn)
	take(who, p)
}

// admit looks only at the head of a request.
func (s *Server) admit(r *http.Request) (p *peer, take func(store.Worker, net.Conn), err error) {
	if !strings.HasPrefix(r.URL.Path, prefix) {
		return nil, nil, Errorf(OtherVersion, "control speaks only %s of the workers' protocol, and this worker another; run the same release of Firebreak on both", version)
	}
	p = &peer{arch: r.Header.Get(archHeader)}
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if uid, onSocket := r.Context().Value(uidKey{}).(uint32); token == "" && onSocket && uid == s.rootUID {
		p.name, err = s.roster.local(r.Context(), s.Local)
	} else {
		p.hash = hashOf(token)
		p.name, err = s.roster.bearer(r.Context(), token)
	}
	if err != nil {
		return nil, nil, err
	}
	name, isStream := strings.CutPrefix(r.URL.Path, streams)
	s.mu.Lock()
	take = s.streams[name]
	s.mu.Unlock()
	switch {
	case !isStream || r.Method != http.MethodGet || r.ContentLength != 0 || !archName.MatchString(p.arch):
		return nil, nil, Errorf(Refused, "this is not a worker's request for a stream")
	case !strings.EqualFold(r.Header.Get("Upgrade"), upgradeTo):
		return nil, nil, Errorf(Refused, "the request has lost its Upgrade header; have the proxy before control pass it on, or connect past that")
	case take == nil:
		return nil, nil, Errorf(OtherVersion, "control has no such stream; upgrade it to this worker's release")
	}
	return p, take, nil
}

// Bounded is a connection that counts against its listener's bound, until Exempt is called. A worker has a bound of its own.
type Bounded interface{ Exempt() }

func exempt(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if b, ok := conn.(Bounded); ok {
		b.Exempt()
	}
}

// upgraded is a connection of which more than the head may have been read.
type upgraded struct {
	net.Conn
	ahead *bufio.Reader
}

func (u upgraded) Read(p []byte) (int, error) {
	if u.ahead.Buffered() > 0 {
		return u.ahead.Read(p)
	}
	return u.Conn.Read(p)
}

// arrivals is a listener of streams that are already open.
type arrivals struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (a *arrivals) add(_ store.Worker, conn net.Conn) {
	select {
	case a.conns <- conn:
	case <-a.closed:
		_ = conn.Close()
	}
}

func (a *arrivals) Accept() (net.Conn, error) {
	select {
	case conn := <-a.conns:
		return conn, nil
	case <-a.closed:
		return nil, net.ErrClosed
	}
}

func (a *arrivals) Close() error {
	a.once.Do(func() { close(a.closed) })
	return nil
}

func (a *arrivals) Addr() net.Addr { return &net.UnixAddr{Net: "link", Name: callStream} }
