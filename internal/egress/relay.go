package egress

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

const (
	copyBuffer = 32 << 10
	// shortLife is how long a relayed connection goes without keep-alive probes being set up.
	shortLife = time.Second
)

var buffers = sync.Pool{New: func() any { return new([copyBuffer]byte) }}

// relay carries data both ways until both have ended. Its only error is a refusal.
func (g *Gateway) relay(client *client, server net.Conn) (bytesUp, bytesDown int64, err error) {
	defer server.Close()
	defer context.AfterFunc(g.online, func() { reset(server) })()
	defer time.AfterFunc(shortLife, func() { keepAlive(server); keepAlive(client.conn) }).Stop()
	up := &flow{g: g, to: server, limit: g.up, host: client.host, upload: true}
	down := &flow{g: g, to: client.conn, limit: g.down}
	// One side's failure is passed to the other as a failure, so that a cut download does not look whole.
	finish := func(to net.Conn, err error) {
		if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil {
			_ = half.CloseWrite()
			return
		}
		reset(client.conn)
		reset(server)
	}
	downDone := make(chan struct{})
	mayAsk := client.protocol == "" || client.protocol == event.HTTP
	go func() {
		defer close(downDone)
		finish(client.conn, client.receive(down, server, mayAsk))
	}()
	sendErr := client.send(up)
	if up.failed {
		sendErr = nil // a server may answer, then close, before it has taken all of an upload
	}
	finish(server, sendErr)
	<-downDone
	if refused := new(refusal); errors.As(sendErr, &refused) {
		err = refused
	}
	return up.bytes, down.bytes, err
}

// flow is one direction of a relayed connection. It caps, paces and counts what is written, or spliced.
type flow struct {
	g     *Gateway
	to    net.Conn
	limit *rate.Limiter
	// upload says that the bytes count against the job's caps and those of host.
	upload bool
	host   policy.Host

	bytes int64
	// failed says that the last bytes could not be delivered.
	failed bool
}

// pass is the one way out for n bytes, wherever they are held. deliver sends the next so many of them.
func (f *flow) pass(n int, deliver func(n int) (int, error)) (passed int, err error) {
	var over error
	if f.upload {
		n, over = f.g.spend(f.host, n)
	}
	for passed < n && err == nil {
		step := min(n-passed, f.step())
		if err = f.limit.WaitN(f.g.online, step); err == nil {
			step, err = deliver(step)
			passed += step
		}
	}
	f.bytes += int64(passed)
	f.failed = err != nil
	return passed, cmp.Or(err, over)
}

// step is the most that passes at once. It is 10 ms of the job's rate, so that no connection holds up the others for long.
func (f *flow) step() int { return int(min(max(f.g.Limits.Rate/100, copyBuffer), pipeSize)) }

func (f *flow) Write(p []byte) (int, error) {
	return f.pass(len(p), func(n int) (int, error) {
		n, err := f.to.Write(p[:n])
		p = p[n:]
		return n, err
	})
}

// carry passes on the rest of a connection.
func (f *flow) carry(from net.Conn) error {
	source, plainSource := from.(*net.TCPConn)
	if to, plain := f.to.(*net.TCPConn); plain && plainSource {
		return f.splice(source, to)
	}
	// One end is TLS with the operator's proxy.
	_, err := io.Copy(f, from)
	return err
}
