package guest

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/hashicorp/yamux"
)

// Client is the host's end of the link. A call whose context ends closes the link.
type Client struct {
	// Programs, if set, gets each frame that claims to be a Programs. It must not keep the bytes.
	Programs func(frame []byte)

	session *yamux.Session
}

// Connect greets the agent and waits for its answer. It takes over conn.
func Connect(ctx context.Context, conn io.ReadWriteCloser) (_ *Client, err error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	defer func() {
		if err != nil {
			_ = conn.Close()
		}
	}()
	if err := greet(conn); err != nil {
		return nil, err
	}
	session, err := yamux.Client(Passive(conn), muxConfig())
	if err != nil {
		return nil, err
	}
	return &Client{session: session}, nil
}

// Close ends the link. The agent then waits for a new one.
func (c *Client) Close() error { return c.session.Close() }

// Run runs a command, passing on its output as it is written.
func (c *Client) Run(ctx context.Context, run Run, stdout, stderr io.Writer) (Result, error) {
	return c.call(ctx, Request{Run: &run}, nil, stdout, stderr)
}

// Steer makes a request, and passes on inputs until it has its result.
func (c *Client) Steer(ctx context.Context, request Request, inputs <-chan Input, stdout, stderr io.Writer) (Result, error) {
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	stream, err := c.session.OpenStream()
	if err != nil {
		return Result{}, err
	}
	defer stream.Close() // which also ends a write that the guest is not taking
	request.Steered = true
	if err := writeJSON(stream, frameRequest, request); err != nil {
		return Result{}, err
	}
	answered := make(chan struct{})
	defer close(answered)
	go func() {
		for {
			select {
			case input := <-inputs:
				if writeJSON(stream, frameInput, input) != nil {
					return
				}
			case <-answered:
				return
			}
		}
	}()
	return readReply(stream, stdout, stderr, c.Programs)
}

// Send makes a request that has no output. If upload is not nil, it writes what follows the request.
func (c *Client) Send(ctx context.Context, request Request, upload func(io.Writer) error) (Result, error) {
	return c.call(ctx, request, upload, io.Discard, io.Discard)
}

// Exchange is Send for a request that has output.
func (c *Client) Exchange(ctx context.Context, request Request, upload func(io.Writer) error, stdout io.Writer) (Result, error) {
	return c.call(ctx, request, upload, stdout, io.Discard)
}

func (c *Client) call(ctx context.Context, request Request, upload func(io.Writer) error, stdout, stderr io.Writer) (Result, error) {
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	stream, err := c.session.OpenStream()
	if err != nil {
		return Result{}, err
	}
	w := bufio.NewWriterSize(stream, maxReply)
	err = writeJSON(w, frameRequest, request)
	if err == nil && upload != nil {
		err = upload(w)
	}
	// Closing a yamux stream closes only the sending half, which marks the upload's end.
	if err != nil {
		return Result{}, errors.Join(err, c.Close())
	} else if err := errors.Join(w.Flush(), stream.Close()); err != nil {
		return Result{}, err
	}
	return readReply(stream, stdout, stderr, c.Programs)
}
