package egress

import (
	"context"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

const settleEvery = 20 * time.Millisecond

// Settle waits until what the guest has tried so far is on the record, or ctx ends. A program can exit before
// its connection is judged or its packet described, and a connection that is still open can yet be refused.
func (g *Gateway) Settle(ctx context.Context) {
	// One quiet look could fall between the taking of something from the kernel and its being counted.
	for quiet := 0; quiet < 2; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(settleEvery):
		}
		if quiet++; unaccepted(g.Inside.Proxy) || g.unsettled.Load() > 0 || (g.Inside.Drops != nil && g.Inside.Drops.DropsWaiting()) {
			quiet = 0
		}
	}
}

func unaccepted(l net.Listener) (waiting bool) {
	if tcp, ok := l.(*net.TCPListener); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
				waiting = n != 0
			})
		}
	}
	return waiting
}
