package sandbox

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

const (
	// beatEvery is how soon a client is missed whose input is still waiting to be read.
	beatEvery = time.Second
	// lastWrite is how long a client gets to take each reply, once its call is over or is to be.
	lastWrite = 5 * time.Second
)

// client is the owner's end of a connection.
type client struct {
	conn  net.Conn
	lines *bufio.Scanner
	// left is closed once the client has gone, or has stopped taking what it is sent.
	left    chan struct{}
	leave   func()
	mu      sync.Mutex
	hurried atomic.Bool
}

func (c *client) send(r reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.left: // half a line may have gone out
	default:
		if c.hurried.Load() {
			c.hurry()
		}
		if json.NewEncoder(c.conn).Encode(r) != nil {
			c.leave()
		}
	}
}

// hurry keeps a client that does not read from holding up the sandbox.
func (c *client) hurry() {
	c.hurried.Store(true)
	_ = c.conn.SetWriteDeadline(time.Now().Add(lastWrite))
}

func (c *client) sendAll(data []byte) {
	for piece := range slices.Chunk(data, pieceSize) {
		c.send(reply{Stdout: piece})
	}
}

// inputs passes on what the client sends until ctx ends, and watches for its leaving.
func (c *client) inputs(ctx context.Context) <-chan guest.Input {
	inputs := make(chan guest.Input)
	go func() {
		for ctx.Err() == nil {
			input, err := next[guest.Input](c.lines)
			if err != nil {
				c.leave()
				return
			}
			select {
			case inputs <- input:
			case <-ctx.Done():
			}
		}
	}()
	go func() {
		for {
			select {
			case <-time.After(beatEvery):
				c.send(reply{})
			case <-ctx.Done():
				return
			}
		}
	}()
	return inputs
}

func (o *owner) serve(conn *net.UnixConn, s *session) {
	defer conn.Close()
	if !isFrom(conn, o.User) {
		return
	}
	c := &client{conn: conn, lines: linesOf(conn), left: make(chan struct{})}
	c.leave = sync.OnceFunc(func() { close(c.left) })
	ctx, done := context.WithCancel(context.Background())
	defer done()
	go func() {
		select {
		case <-o.gone:
			c.hurry()
			_ = conn.SetReadDeadline(time.Now().Add(lastWrite))
		case <-ctx.Done():
		}
	}()
	call, err := next[Call](c.lines)
	result := Result{}
	switch {
	case err != nil:
	case call.Status:
		result.Status = o.status(s)
	case call.Destroy:
		select {
		case o.destroy <- struct{}{}:
		default:
		}
		<-o.gone
		result = o.last
	default:
		result, err = s.answer(c, call, c.inputs(ctx))
	}
	if errors.Is(err, errEnded) {
		<-o.gone
		err = errors.New("the sandbox has ended: " + o.last.Note)
	}
	if err != nil {
		result.Error, result.Refused = s.secrets.Redact(err.Error()), errors.As(err, &refusal{})
	}
	c.send(reply{Result: &result})
}

func (o *owner) status(s *session) *Status {
	status := &Status{ID: o.job.ID, State: Idle, Directory: o.job.Sandbox.Directory, Image: o.Spec.Rights.Image, Created: o.job.Created, PID: os.Getpid()}
	left := min(o.Idle-s.idleFor(), o.Host.Config.Sandbox.Lifetime-time.Since(s.began))
	if status.Expires = time.Now().Add(left).UTC().Truncate(time.Second); len(s.turn) > 0 {
		status.State = Busy
	}
	return status
}
