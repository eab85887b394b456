package link

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
)

// dialTime bounds the opening of a stream, from the first packet to control's answer.
const dialTime = 8 * time.Second

// Client is a worker's end. It keeps a connection to each control node, until Close.
type Client struct {
	settings config.Worker
	log      logrus.FieldLogger
	nodes    []*Node
	stop     func()

	mu sync.Mutex
	// changed is closed, and replaced, when a node connects or fails.
	changed chan struct{}
	// turn is the index of the node that Next tries first.
	turn int
}

// NewClient checks the worker's keys and files, and begins to connect.
func NewClient(c *config.Config, log logrus.FieldLogger) (*Client, error) {
	if err := c.Worker.Check(); err != nil {
		return nil, err
	}
	client := &Client{settings: c.Worker, log: log, changed: make(chan struct{})}
	for _, address := range c.Worker.Control {
		client.nodes = append(client.nodes, &Node{URL: address, client: client})
	}
	ctx, cancel := context.WithCancel(context.Background())
	var keeping sync.WaitGroup
	for _, n := range client.nodes {
		keeping.Go(func() { n.keep(ctx) })
	}
	client.stop = func() {
		cancel()
		keeping.Wait()
	}
	return client, nil
}

// Close ends the connections that carry calls. Streams from Dial are their takers'.
func (c *Client) Close() { c.stop() }

// URLs returns worker.control.
func (c *Client) URLs() []string { return slices.Clone(c.settings.Control) }

// Node returns the node of one of URLs.
func (c *Client) Node(address string) *Node {
	return c.nodes[slices.Index(c.settings.Control, address)]
}

// Next returns the connected nodes in turn. If there is none it waits, and returns nil once ctx has ended.
func (c *Client) Next(ctx context.Context) *Node {
	for {
		c.mu.Lock()
		changed := c.changed
		for range c.nodes {
			n := c.nodes[c.turn]
			if c.turn = (c.turn + 1) % len(c.nodes); n.conn != nil {
				c.mu.Unlock()
				return n
			}
		}
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// Dial opens a byte stream to one of URLs, which its Server passes to the taker of that name. ctx bounds only the opening.
// It connects straight to that address: it knows no proxy, and follows no redirect.
func (c *Client) Dial(ctx context.Context, address, name string) (net.Conn, error) {
	if !slices.Contains(c.settings.Control, address) {
		return nil, fmt.Errorf("%s is not in worker.control", address)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	// Read each time, so that a new token takes no restart.
	token, err := c.settings.Token()
	if err != nil {
		return nil, err
	}
	conn, base, err := c.connect(ctx, address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	stream, err := upgrade(ctx, conn, base+streams+name, token)
	if !stop() {
		err = fmt.Errorf("it does not answer: %w", ctx.Err())
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return stream, nil
}

// connect also returns the URL that requests on the connection start with.
func (c *Client) connect(ctx context.Context, address string) (conn net.Conn, base string, err error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, "", err
	}
	switch u.Scheme {
	case "unix":
		conn, err = new(net.Dialer).DialContext(ctx, "unix", u.Path)
		return conn, "http://control", err
	case "http":
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80")))
		// What "localhost" stands for is up to a resolver.
		if err == nil && !conn.RemoteAddr().(*net.TCPAddr).IP.IsLoopback() {
			return nil, "", errors.Join(errors.New("it is not on loopback; use https"), conn.Close())
		}
		return conn, address, err
	}
	roots, err := c.settings.Roots()
	if err != nil {
		return nil, "", err
	}
	dialer := tls.Dialer{Config: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, NextProtos: []string{"http/1.1"}}}
	conn, err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")))
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		err = fmt.Errorf("%w; use a name that is in its certificate, and give its authority in worker.ca_file", err)
	}
	return conn, address, err
}

func upgrade(ctx context.Context, conn net.Conn, to, token string) (net.Conn, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, to, nil)
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {upgradeTo}, archHeader: {runtime.GOARCH}}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	head := bufio.NewReader(io.LimitReader(conn, 64<<10))
	reply, err := http.ReadResponse(head, request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusSwitchingProtocols {
		return upgraded{conn, head}, nil
	} else if err := readError(reply.Body); err != nil {
		return nil, err
	}
	fix := "check that this is the address of Firebreak's control role, in a release that serves workers"
	if reply.StatusCode/100 == 3 {
		fix = "a worker follows no redirect, so put the final address in worker.control"
	}
	return nil, fmt.Errorf("it answered with status %d; %s", reply.StatusCode, fix)
}
