package siem

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

// syslog sends RFC 5424 messages. The protocol has no acknowledgement, so each batch has a connection
// of its own, and the way in which that ends stands for one.
type syslog struct {
	to       config.Destination
	route    uplink.Route
	hostname string
	// tail is what the last good connection carried. A receiver that has gone down may have had it only in memory.
	tail   []message
	broken bool
}

// tailBatches bounds the tail, which grows while every other connection fails.
const tailBatches = 8

var plainHostname = regexp.MustCompile(`^[!-~]{1,64}$`)

func newSyslog(d config.Destination, route uplink.Route) *syslog {
	hostname, _ := os.Hostname()
	if !plainHostname.MatchString(hostname) {
		hostname = "-"
	}
	return &syslog{to: d, route: route, hostname: hostname}
}

// RFC 5424's numbers.
const (
	facilityAudit   = 13
	severityWarning = 4
	severityNotice  = 5
	severityInfo    = 6
)

// format puts nothing that a stranger wrote into the header.
func (s *syslog) format(m message) []byte {
	severity := severityInfo
	switch m.head.Kind {
	case config.FindingLines, gapLines:
		severity = severityWarning
	case config.ActionLines:
		severity = severityNotice
	}
	at := m.head.Time.UTC().Format("2006-01-02T15:04:05.000000Z")
	return fmt.Appendf(nil, "<%d>1 %s %s firebreak - %s - %s", facilityAudit*8+severity, at, s.hostname, m.head.Kind, m.json)
}

func (s *syslog) send(ctx context.Context, batch []message) (err error) {
	all := batch
	if s.broken {
		all = slices.Concat(s.tail, batch)
	}
	if s.to.URL.Scheme == "unix" {
		err = s.sendDatagrams(ctx, all)
	} else {
		err = s.sendStream(ctx, all)
	}
	if s.broken = err != nil; !s.broken {
		// All of it, as a receiver that has just come up may well go down again.
		s.tail = all
		for size := sizeOf(all); size > tailBatches*int(s.to.Batch); s.tail = s.tail[1:] {
			size -= sizeOf(s.tail[:1])
		}
	}
	return err
}

func (*syslog) close() {}

// dial returns a connection that fails once ctx ends, and what closes it.
func dial(ctx context.Context, network, address string) (net.Conn, func(), error) {
	var dialer net.Dialer
	dialer.SetMultipathTCP(false) // which answers for its queue in another way
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	return conn, func() { stop(); _ = conn.Close() }, nil
}

// sendDatagrams relies on a local socket making its sender wait, where UDP would drop.
func (s *syslog) sendDatagrams(ctx context.Context, batch []message) error {
	conn, hangUp, err := dial(ctx, "unixgram", s.to.URL.Path)
	if err != nil {
		return err
	}
	defer hangUp()
	for _, m := range batch {
		if _, err := conn.Write(s.format(m)); err != nil {
			return err
		}
	}
	return nil
}

func (s *syslog) sendStream(ctx context.Context, batch []message) error {
	conn, hangUp, err := dial(ctx, "tcp", s.to.URL.Host)
	if err != nil {
		return err
	}
	defer hangUp()
	tcp := conn.(*net.TCPConn)
	var secure *tls.Conn
	if s.to.URL.Scheme == "tls" {
		settings, err := tlsConfig(s.to, s.route)
		if err != nil {
			return err
		}
		settings.ServerName = s.to.URL.Hostname()
		secure = tls.Client(tcp, settings)
		conn = secure
	}
	frames := make([]byte, 0, sizeOf(batch))
	for _, m := range batch {
		frame := s.format(m)
		frames = fmt.Appendf(frames, "%d %s", len(frame), frame)
	}
	if _, err := conn.Write(frames); err != nil {
		return err
	}
	if err := awaitClose(ctx, tcp, secure); err != nil {
		return fmt.Errorf("the receiver has not shown that it read the batch: %w", err)
	}
	return nil
}

// awaitClose ends our side, and returns nil once the peer has closed its own having read everything.
// A kernel resets a connection that is closed with bytes unread, and acknowledges none that come after the close.
func awaitClose(ctx context.Context, tcp *net.TCPConn, secure *tls.Conn) error {
	if secure != nil {
		if err := secure.CloseWrite(); err != nil {
			return err
		}
	}
	// A peer that has read TLS's own end may have closed already. What follows tells how.
	_ = tcp.CloseWrite()
	if secure != nil {
		// This is also where a TLS 1.3 server refuses our certificate.
		if err := awaitEOF(secure); err != nil {
			return err
		}
	}
	if err := awaitEOF(tcp); err != nil {
		return err
	}
	for {
		if unacknowledged, err := outstanding(tcp); err != nil || unacknowledged == 0 {
			return err
		}
		if err := sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}

func awaitEOF(r io.Reader) error {
	switch n, err := r.Read(make([]byte, 1)); {
	case n > 0:
		return errors.New("it has answered, which no syslog receiver does; check the port, and whether it wants tls://")
	case errors.Is(err, io.EOF):
		return nil
	default:
		return err
	}
}

// outstanding returns how many bytes the peer has not acknowledged, or the error that has ended the connection.
func outstanding(tcp *net.TCPConn) (bytes int, err error) {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return 0, err
	}
	var errno int
	var queueErr, stateErr error
	err = raw.Control(func(fd uintptr) {
		bytes, queueErr = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
		errno, stateErr = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR)
	})
	if errno != 0 {
		return bytes, syscall.Errno(errno)
	}
	return bytes, errors.Join(err, queueErr, stateErr)
}
