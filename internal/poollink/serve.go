package poollink

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/actions/hosts"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
)

// lookEvery is how soon control hears that a worker's status has changed.
const lookEvery = 250 * time.Millisecond

// server is a worker's end of the link to one control node.
type server struct {
	pace     pace
	host     hosts.Host
	programs *Programs
	log      logrus.FieldLogger
	counter  *counter
	end      context.CancelCauseFunc
	// mute ends a link on which control never begins to watch.
	mute *time.Timer

	mu sync.Mutex
	// drives has the programs that were offered, by digest. Control knows no path of this host's.
	drives map[string]program.Program
}

// Serve gives a control node the use of a host, until the stream is lost or silent, or ctx ends.
// It then closes the stream, destroys the VMs that this node had, and says why.
func Serve(ctx context.Context, conn io.ReadWriteCloser, host hosts.Host, programs *Programs, log logrus.FieldLogger) error {
	return usualPace.serve(ctx, conn, host, programs, log)
}

func (p pace) serve(ctx context.Context, conn io.ReadWriteCloser, host hosts.Host, programs *Programs, log logrus.FieldLogger) error {
	session, err := yamux.Server(conn, muxConfig())
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	ctx, end := context.WithCancelCause(ctx)
	s := &server{
		pace: p, host: host, programs: programs, log: log, end: end, drives: map[string]program.Program{},
		counter: &counter{open: make(chan struct{}), closed: ctx.Done()},
		mute:    time.AfterFunc(p.silence, func() { end(errors.New("it never spoke")) }),
	}
	defer s.mute.Stop()
	var conversations sync.WaitGroup
	defer conversations.Wait()
	conversations.Go(func() {
		<-ctx.Done()
		_ = session.Close()
	})
	opened := sync.OnceFunc(func() { close(s.counter.open) })
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			end(errClosed)
			return context.Cause(ctx)
		}
		conversations.Go(func() {
			c := &conversation{Stream: stream, limit: maxOrder}
			defer c.abandon()
			switch first, _ := receive[opening](c); {
			case first.Watch:
				s.watch(ctx, c)
			case first.Programs:
				s.counter.talk = c
				opened()
				<-ctx.Done()
			case first.Prepare != nil:
				s.prepare(ctx, c, first.Prepare)
			case first.Outdated != "":
				host.Outdated(first.Outdated)
			case first.Reserve != nil:
				s.runner(ctx, c, *first.Reserve)
			}
		})
	}
}

func (s *server) watch(ctx context.Context, c *conversation) {
	s.mute.Stop()
	var listening sync.WaitGroup
	defer listening.Wait()
	listening.Go(func() {
		for {
			if _, err := hear[beat](c, s.pace.silence); errors.Is(err, io.EOF) {
				s.end(errClosed)
				return
			} else if err != nil {
				s.end(err)
				return
			}
		}
	})
	var last hosts.Status
	var sent time.Time
	for ok := true; ok; ok = sleep(ctx, lookEvery) {
		if now := s.host.Status(); now != last || time.Since(sent) >= s.pace.beat {
			last, sent = now, time.Now()
			_ = send(c, now) // the listener finds a link that has ended
		}
	}
}

func (s *server) prepare(ctx context.Context, c *conversation, t *wireTerms) {
	s.programs.latest.Store(s.counter)
	offer, err := s.host.Prepare(ctx, anyScope, t.terms())
	if err == nil {
		s.mu.Lock()
		s.drives[offer.Program.Digest] = offer.Program
		s.mu.Unlock()
	}
	offer.Program.Drive = ""
	_ = send(c, prepared{offer, resultOf(err)})
}
