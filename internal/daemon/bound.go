package daemon

import (
	"net"
	"sync"
)

// boundedListener has at most so many connections open, not counting those that have proved to be a worker's.
type boundedListener struct {
	net.Listener
	places  chan struct{}
	closed  chan struct{}
	closing sync.Once
}

func bound(l net.Listener, most int) net.Listener {
	return &boundedListener{Listener: l, places: make(chan struct{}, most), closed: make(chan struct{})}
}

func (l *boundedListener) Accept() (net.Conn, error) {
	select {
	case l.places <- struct{}{}:
	case <-l.closed:
		return nil, net.ErrClosed
	}
	leave := sync.OnceFunc(func() { <-l.places })
	conn, err := l.Listener.Accept()
	if err != nil {
		leave()
		return nil, err
	}
	return &boundedConn{conn, leave}, nil
}

func (l *boundedListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return l.Listener.Close()
}

// boundedConn is a link.Bounded.
type boundedConn struct {
	net.Conn
	leave func()
}

func (c *boundedConn) Exempt() { c.leave() }

func (c *boundedConn) Close() error {
	defer c.leave()
	return c.Conn.Close()
}
