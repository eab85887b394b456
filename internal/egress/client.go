package egress

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

const (
	// quietWait is how long a client on a port other than 80 and 443 may stay
	// silent before the proxy supposes that the server speaks first.
	quietWait = 500 * time.Millisecond
	// maxOpening bounds a ClientHello, and the head of each HTTP request.
	maxOpening = 64 << 10
	// sniffSize bounds the look at a first line, which for HTTP holds the whole URL.
	sniffSize     = 16 << 10
	longestMethod = len("CONNECT ")
)

// client is the guest's end of one connection, and what has been learned from it.
type client struct {
	conn   net.Conn
	budget *io.LimitedReader
	in     *bufio.Reader
	host   policy.Host
	// webOnly is set on ports 80 and 443, and where requests are inspected: the client must speak TLS or HTTP.
	webOnly, inspected bool
	timeout            time.Duration

	// protocol is empty until the client has spoken.
	protocol event.Protocol
	hello    []byte
	ech      bool
	request  *http.Request
	// switched says, once, whether the server's first answer agreed to a WebSocket.
	switched chan bool
}

var readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, sniffSize) }}

func newClient(conn net.Conn, host policy.Host, port uint16, inspected bool, timeout time.Duration) *client {
	budget := &io.LimitedReader{R: conn, N: math.MaxInt64}
	in := readers.Get().(*bufio.Reader)
	in.Reset(budget)
	return &client{
		conn: conn, budget: budget, in: in,
		host: host, webOnly: inspected || port == 80 || port == 443, inspected: inspected, timeout: timeout, switched: make(chan bool, 1),
	}
}

// open reads the client's opening before anything is dialled. If the server
// may be the one to speak first, it leaves the opening for send to check.
func (c *client) open() *refusal {
	wait := quietWait
	if c.webOnly {
		wait = c.timeout
	}
	_ = c.conn.SetReadDeadline(time.Now().Add(wait))
	_, err := c.in.Peek(1)
	_ = c.conn.SetReadDeadline(time.Time{})
	switch {
	case err == nil:
		return c.readOpening()
	case c.webOnly:
		return &refusal{reason: event.ReasonNoName}
	default:
		return nil
	}
}

func (c *client) readOpening() (refused *refusal) {
	defer func() { _ = c.conn.SetReadDeadline(time.Time{}) }()
	deadline := time.Now().Add(c.timeout)
	c.protocol = c.sniff(deadline)
	_ = c.conn.SetReadDeadline(deadline)
	switch {
	case c.protocol == event.TLS:
		raw, hello, err := readHello(c.in)
		if err != nil {
			return &refusal{reason: event.ReasonProtocol}
		}
		c.hello, c.ech = raw, hello.ech
		return checkName(c.host, hello.serverName)
	case c.protocol == event.HTTP && !c.inspected:
		c.request, refused = c.readRequest()
	}
	return refused
}

var (
	// requestLine is looser than the standard, because some servers are.
	requestLine = regexp.MustCompile(`(?i)^\S+\s.*\sHTTP/[01]`)
	methods     = []string{"GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "TRACE ", "CONNECT "}
)

// sniff tells the protocol from the first bytes, without taking them. On a web
// port, what is not TLS must be HTTP. Elsewhere, a request with a standard
// method does not pass for something else by being sent slowly.
func (c *client) sniff(deadline time.Time) event.Protocol {
	for {
		seen, _ := c.in.Peek(c.in.Buffered())
		start := bytes.TrimLeft(seen, " \t\r\n")
		// This runs again for each byte that arrives, so the pattern is tried only on a whole line.
		switch line, _, whole := bytes.Cut(start, []byte("\n")); {
		case seen[0] == recordHandshake && (len(seen) == 1 || seen[1] == 3):
			return event.TLS
		case c.webOnly || (whole && requestLine.Match(line)):
			return event.HTTP
		case whole || bytes.IndexByte(line, 0) >= 0:
			return event.Opaque
		}
		word := string(start[:min(len(start), longestMethod)])
		likelyHTTP := slices.ContainsFunc(methods, func(m string) bool { return strings.HasPrefix(word, m) || strings.HasPrefix(m, word) })
		until := deadline
		if !likelyHTTP {
			until = time.Now().Add(quietWait)
		}
		_ = c.conn.SetReadDeadline(until)
		if _, err := c.in.Peek(len(seen) + 1); err != nil && likelyHTTP && !errors.Is(err, io.EOF) {
			return event.HTTP
		} else if err != nil {
			return event.Opaque
		}
	}
}

// checkName compares the name that the client states with the one that it looked up.
func checkName(lookedUp policy.Host, stated string) *refusal {
	if stated == "" {
		return &refusal{reason: event.ReasonNoName}
	}
	if host, err := policy.ParseHost(stated); err != nil {
		return &refusal{event.ReasonBadName, quote(stated)}
	} else if host != lookedUp {
		return &refusal{event.ReasonMismatch, host.String()}
	}
	return nil
}

// send passes on what the client sends, as far as it may.
func (c *client) send(server *flow) error {
	if c.protocol == "" {
		if _, err := c.in.Peek(1); err != nil {
			c.protocol = event.Opaque
			return ignoreEnd(err)
		}
		if refused := c.readOpening(); refused != nil {
			return refused
		}
	}
	if c.protocol == event.HTTP {
		return c.sendRequests(server)
	}
	return c.sendRest(server)
}

// sendRest passes on what has been read from the client, and then all that follows, unread.
func (c *client) sendRest(server *flow) error {
	ahead, _ := c.in.Peek(c.in.Buffered())
	_, err := server.Write(append(c.hello, ahead...))
	c.in.Reset(nil)
	readers.Put(c.in)
	if c.in, c.hello = nil, nil; err != nil {
		return err
	}
	return server.carry(c.conn)
}

// receive passes on all that the server sends. If the client may ask to switch protocols, it notes whether the server starts by agreeing.
func (c *client) receive(guest *flow, server net.Conn, mayAsk bool) error {
	if mayAsk {
		const switching = "HTTP/1.1 101"
		start := make([]byte, len(switching))
		n, err := io.ReadFull(io.TeeReader(server, guest), start)
		c.switched <- string(start[:n]) == switching
		if err != nil {
			return ignoreEnd(err)
		}
	}
	return guest.carry(server)
}

func ignoreEnd(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return err
}
