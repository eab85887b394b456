package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"slices"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

var (
	// ErrNone reports an id that no sandbox has, or has any more.
	ErrNone = errors.New("there is no such sandbox")
	// ErrDead reports a sandbox whose owner has died.
	ErrDead = errors.New("its process has died")
)

// Streams are a call's. Each may be nil.
type Streams struct {
	// Inputs should come to an End, as Input does by itself.
	Inputs         <-chan guest.Input
	Input          io.Reader
	Stdout, Stderr io.Writer
	// Waiting is called if another call is still running. Started is called when a command is let through: input that is read before would be lost to a Question.
	Waiting, Started func()
}

// Do makes a call. If ctx ends, so does a command. A Result's Error is returned as one too.
func Do(ctx context.Context, id string, call Call, streams Streams) (Result, error) {
	conn, err := dial(ctx, id)
	if err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	go func() {
		// An owner that has stopped reading still has its reason to give.
		if encoder := json.NewEncoder(conn); encoder.Encode(call) == nil && (call.Exec != nil || call.Write != nil) {
			if err := streams.send(ctx, encoder); err != nil {
				cancel(err)
			}
		}
	}()
	for lines := linesOf(conn); ; {
		r, err := next[reply](lines)
		switch {
		case ctx.Err() != nil:
			return Result{}, context.Cause(ctx)
		case err != nil:
			return Result{}, whyCutOff(ctx, id)
		case r.Result != nil && r.Result.Error != "":
			return *r.Result, errors.New(r.Result.Error)
		case r.Result != nil:
			return *r.Result, nil
		case r.Waiting && streams.Waiting != nil:
			streams.Waiting()
		case r.Started && streams.Started != nil:
			streams.Started()
		}
		if err := cmp.Or(write(streams.Stdout, r.Stdout), write(streams.Stderr, r.Stderr)); err != nil {
			return Result{}, err
		}
	}
}

func whyCutOff(ctx context.Context, id string) error {
	conn, err := dial(ctx, id)
	if err != nil {
		return fmt.Errorf("the sandbox ended before it answered: %w", err)
	}
	_ = conn.Close()
	return errors.New("the sandbox hung up, as it does when a command is out of time and its output is not being read")
}

func write(w io.Writer, p []byte) (err error) {
	if w != nil && len(p) > 0 {
		_, err = w.Write(p)
	}
	return err
}

// send fails only if the input cannot be read, and then sends no End.
func (s Streams) send(ctx context.Context, to *json.Encoder) error {
	var buffer []byte
	for sent := true; sent; {
		input := guest.Input{End: true}
		switch {
		case s.Inputs != nil:
			select {
			case input = <-s.Inputs:
			case <-ctx.Done():
				return nil
			}
		case s.Input != nil:
			buffer = slices.Grow(buffer, pieceSize)
			n, err := s.Input.Read(buffer[:pieceSize])
			if input = (guest.Input{Data: buffer[:n], End: err != nil}); input.End && !errors.Is(err, io.EOF) {
				return err
			}
		}
		sent = to.Encode(input) == nil && !input.End
	}
	return nil
}

func dial(ctx context.Context, id string) (net.Conn, error) {
	if !idPattern().MatchString(id) {
		return nil, fmt.Errorf("%.40q: %w; `firebreak sandbox list` shows the ids", id, ErrNone)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socketOf(id))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%s: %w; if it has ended, `sudo firebreak audit export %[1]s --artifacts -o FILE` has the reason, and any patch that it left", id, ErrNone)
	case errors.Is(err, syscall.ECONNREFUSED):
		err = fmt.Errorf("sandbox %s: %w; clear up with `sudo firebreak sandbox destroy %[1]s`", id, ErrDead)
	case errors.Is(err, fs.ErrPermission):
		err = fmt.Errorf("sandbox %s is another user's (%w); run this with sudo", id, fs.ErrPermission)
	}
	return conn, err
}

// List returns the sandboxes that the caller may use, oldest first.
func List(ctx context.Context) ([]Status, error) {
	sockets, err := os.ReadDir(SocketDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	all := []Status{}
	for _, socket := range sockets {
		if result, err := Do(ctx, socket.Name(), Call{Status: true}, Streams{}); errors.Is(err, ErrDead) {
			all = append(all, Status{ID: socket.Name(), State: Dead})
		} else if result.Status != nil {
			all = append(all, *result.Status)
		}
	}
	slices.SortStableFunc(all, func(a, b Status) int { return a.Created.Compare(b.Created) })
	return all, ctx.Err()
}
