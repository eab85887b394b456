package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// The wait between two tries to connect doubles from firstPause to lastPause.
	firstPause, lastPause = 50 * time.Millisecond, 2 * time.Second
	// complainEvery is how often the log hears again of a node that is still away.
	complainEvery = time.Minute
)

// Node is one control node, as a worker sees it.
type Node struct {
	URL    string
	client *Client

	// The client's lock guards these. Without conn, err says why.
	conn *http.ClientConn
	err  error
}

func (n *Node) blame(err error) error { return fmt.Errorf("control at %s: %w", n.URL, err) }

func (n *Node) set(conn *http.ClientConn, err error) {
	c := n.client
	c.mu.Lock()
	defer c.mu.Unlock()
	n.conn, n.err = conn, err
	close(c.changed)
	c.changed = make(chan struct{})
}

// connection waits for one, unless control has said that there will be none.
func (n *Node) connection(ctx context.Context) (*http.ClientConn, error) {
	for {
		n.client.mu.Lock()
		conn, err, changed := n.conn, n.err, n.client.changed
		n.client.mu.Unlock()
		switch {
		case conn != nil:
			return conn, nil
		case err != nil && !Passing(err):
			return nil, n.blame(err)
		case ctx.Err() != nil:
			return nil, n.blame(cmp.Or(err, ctx.Err()))
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// Check connects once, and says why the node does not take this worker.
func (n *Node) Check(ctx context.Context) error {
	conn, _, err := n.open(ctx)
	if err != nil {
		return n.blame(err)
	}
	return conn.Close()
}

// keep connects again whenever it has to, and says why it cannot.
func (n *Node) keep(ctx context.Context) {
	log := n.client.log.WithField("control", n.URL)
	var complained time.Time
	var complaint Code
	defer n.set(nil, Errorf(Failed, "the worker is shutting down"))
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		conn, closed, err := n.open(ctx)
		if err == nil {
			log.Info("connected to control")
			n.set(conn, nil)
			began := time.Now()
			select {
			case <-closed:
			case <-ctx.Done():
			}
			if complaint, err = "", errors.New("the connection was lost"); time.Since(began) > lastPause {
				pause = firstPause
			}
		}
		if n.set(nil, err); conn != nil {
			_ = conn.Close()
		}
		if ctx.Err() == nil && (CodeOf(err) != complaint || time.Since(complained) > complainEvery) {
			log.WithError(err).Warn("waiting for control")
			if conn == nil {
				complaint, complained = CodeOf(err), time.Now()
			}
		}
		// Workers that lost a node together do not come back together.
		if !sleep(ctx, pause/2+rand.N(pause/2)) {
			return
		}
	}
}

func (n *Node) open(ctx context.Context) (_ *http.ClientConn, closed <-chan struct{}, err error) {
	stream, err := n.client.Dial(ctx, n.URL, callStream)
	if err != nil {
		return nil, nil, err
	}
	w := &watched{Conn: stream, closed: make(chan struct{})}
	transport := &http.Transport{
		Protocols: onlyHTTP2(), HTTP2: liveness(), DisableCompression: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return w, nil },
	}
	conn, err := transport.NewClientConn(ctx, "http", "control:80")
	if err != nil {
		return nil, nil, errors.Join(err, stream.Close())
	}
	return conn, w.closed, nil
}

// watched tells when HTTP/2 has given a connection up.
type watched struct {
	net.Conn
	once   sync.Once
	closed chan struct{}
}

func (w *watched) Close() error {
	w.once.Do(func() { close(w.closed) })
	return w.Conn.Close()
}
