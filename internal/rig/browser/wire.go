package browser

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// Wire is a TCP relay on loopback, between a browser and a server, which a test can cut.
type Wire struct {
	// URL is the origin to give the browser.
	URL string

	mu   sync.Mutex
	cut  bool
	open []*net.TCPConn
}

// NewWire relays to the server at an origin until the test ends.
func NewWire(t testing.TB, origin string) *Wire {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must.Do(t, err)
	server := must.Get(net.ResolveTCPAddr("tcp", strings.TrimPrefix(origin, "http://")))
	w := &Wire{URL: "http://" + listener.Addr().String()}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			near, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			if far := w.connect(near, server); far != nil {
				running.Go(func() { relay(near, far) })
				running.Go(func() { relay(far, near) })
			}
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		w.Cut()
		running.Wait()
	})
	return w
}

func (w *Wire) connect(near *net.TCPConn, server *net.TCPAddr) *net.TCPConn {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.cut {
		if far, err := net.DialTCP("tcp", nil, server); err == nil {
			w.open = append(w.open, near, far)
			return far
		}
	}
	reset(near)
	return nil
}

func relay(to, from *net.TCPConn) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

// Cut resets every connection, and each new one until Mend.
func (w *Wire) Cut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, conn := range w.open {
		reset(conn)
	}
	w.cut, w.open = true, nil
}

// Mend lets connections through again.
func (w *Wire) Mend() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cut = false
}
