package poollink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/firebreak-ci/firebreak/internal/github"
)

// Programs is a worker's program.GitHub. It asks the control node that last had it prepare a pool, and ignores scopes.
type Programs struct {
	latest atomic.Pointer[counter]
}

// anyScope is for a program.Keeper, which asks nothing until it has one.
var anyScope = github.Scope{Name: "control's"}

// A counter is where a worker puts its questions to one control node, one at a time.
type counter struct {
	// talk is set before open is closed.
	talk   *conversation
	open   chan struct{}
	closed <-chan struct{}
	turn   sync.Mutex
}

func (c *counter) ask(ctx context.Context, q question) (answer, error) {
	if c == nil {
		return answer{}, errors.New("no control node has asked for a pool yet")
	}
	var a answer
	// A question that is abandoned still gets its answer, or the next would.
	done := make(chan error, 1)
	go func() {
		select {
		case <-c.open:
		case <-c.closed:
			done <- io.EOF
			return
		}
		c.turn.Lock()
		defer c.turn.Unlock()
		err := send(c.talk, q)
		if err == nil {
			a, err = receive[answer](c.talk)
		}
		done <- err
	}()
	select {
	case <-ctx.Done():
		return answer{}, context.Cause(ctx)
	case err := <-done:
		if err != nil {
			return answer{}, fmt.Errorf("the link to control was lost: %s", err.Error()) // an EOF must not pass for the archive's
		}
		return a, a.err()
	}
}

// RunnerDownload gives neither an address nor a token.
func (p *Programs) RunnerDownload(ctx context.Context, _ github.Scope) (github.Download, error) {
	a, err := p.latest.Load().ask(ctx, question{Offer: true})
	return github.Download{Version: a.Version, SHA256: a.SHA256}, err
}

// RunnerDeprecation is as that of a github.App.
func (p *Programs) RunnerDeprecation(ctx context.Context, _ github.Scope, version string) (github.Deprecation, error) {
	a, err := p.latest.Load().ask(ctx, question{Expiry: version})
	return a.Expiry, err
}

// OpenDownload has control pass on the archive of its last offer.
func (p *Programs) OpenDownload(ctx context.Context, _ github.Download) (io.ReadCloser, error) {
	c := p.latest.Load()
	if _, err := c.ask(ctx, question{Open: true}); err != nil {
		return nil, err
	}
	return io.NopCloser(&pieces{next: func() (answer, error) { return c.ask(ctx, question{More: true}) }}), nil
}

type pieces struct {
	next func() (answer, error)
	left []byte
	err  error
}

func (p *pieces) Read(b []byte) (int, error) {
	if len(p.left) == 0 && p.err == nil {
		a, err := p.next()
		if p.left, p.err = a.Piece, err; err == nil && len(p.left) == 0 {
			p.err = io.EOF
		}
	}
	if len(p.left) == 0 {
		return 0, p.err
	}
	n := copy(b, p.left)
	p.left = p.left[n:]
	return n, nil
}
