package poollink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/link"
)

// destroyTime is far more than taking a VM apart needs. It is for a worker that speaks, and yet does not.
const destroyTime = 2 * time.Minute

var errReleased = errors.New("its room was given back")

// slot is control's end of one runner's conversation: a hosts.Slot, and once booted an actions.Machine.
type slot struct {
	remote *Remote
	life   context.Context //nolint:containedctx // it is the conversation's, and no call's
	giveUp context.CancelCauseFunc
	// talk is set before the reservation is done.
	talk *conversation
	done map[step]chan result
	// signals has room for all that there can be.
	signals chan runner.Signal
	// over is closed when nothing more will come. whole then says whether the last signal did.
	over  chan struct{}
	whole bool

	mu sync.Mutex
	// events is nil before the boot.
	events *eventCheck

	destroying sync.Once
	remains    error
}

func (r *Remote) newSlot(want reservation) *slot {
	s := &slot{remote: r, done: map[step]chan result{}, signals: make(chan runner.Signal, 3), over: make(chan struct{})}
	for _, step := range []step{reserved, booted, started, destroyed} {
		s.done[step] = make(chan result, 1)
	}
	s.life, s.giveUp = context.WithCancelCause(r.life)
	go func() {
		defer close(s.over)
		if s.giveUp(s.listen(want)); !s.whole {
			outcome := event.Fault(event.CauseInterrupted, s.loss().Error())
			s.signals <- runner.Signal{Ended: &runner.End{Exit: runner.Lost, Message: outcome.Message, Outcome: &outcome}}
			close(s.signals)
		}
	}()
	return s
}

func (s *slot) loss() error {
	return fmt.Errorf("%w: %w", actions.ErrLost, s.remote.lost(context.Cause(s.life)))
}

// listen ends at the first report that is out of place, which has the worker destroy the VM.
func (s *slot) listen(want reservation) (err error) {
	if s.talk, err = s.remote.open(opening{Reserve: &want}, 2*int64(s.remote.o.Limits.Console)+maxMessage); err != nil {
		return err
	}
	defer s.talk.abandon()
	defer func() { s.giveUp(err) }() // first, or a write that fails on the closed stream would pass for the cause
	defer context.AfterFunc(s.life, s.talk.abandon)()
	var signals signalCheck
	done := map[step]bool{}
	for s.life.Err() == nil {
		r, err := receive[report](s.talk)
		if err != nil {
			return err
		}
		s.mu.Lock()
		events := s.events
		s.mu.Unlock()
		switch {
		case s.done[r.Done] != nil && !done[r.Done]:
			done[r.Done] = true
			s.done[r.Done] <- r.result
		case r.Event != nil && events != nil && !done[destroyed]:
			var e event.Event
			if e, err = events.check(r.Event); err == nil {
				err = send(s.talk, order{Recorded: new(resultOf(events.sink(e)))})
			}
		case r.Signal != nil && events != nil && !s.whole:
			var signal runner.Signal
			if signal, err = signals.check(*r.Signal); err == nil {
				s.signals <- signal
				if s.whole = signal.Ended != nil; s.whole {
					close(s.signals)
				}
			}
		default:
			err = fmt.Errorf("%w: a report out of place", errProtocol)
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(s.life)
}

func (s *slot) await(ctx context.Context, done step) (result, error) {
	select {
	case r := <-s.done[done]:
		return r, nil
	case <-ctx.Done():
		return result{}, context.Cause(ctx)
	case <-s.over:
	}
	select {
	case r := <-s.done[done]:
		return r, nil
	default:
		return result{}, s.loss()
	}
}

// tell does not wait for a worker that does not read.
func (s *slot) tell(o order) {
	go func() {
		if err := send(s.talk, o); err != nil {
			s.giveUp(err)
		}
	}()
}

func (s *slot) do(ctx context.Context, o order, done step) error {
	s.tell(o)
	r, err := s.await(ctx, done)
	return errors.Join(err, r.err())
}

// stop returns once the sink is called no more.
func (s *slot) stop(why error) {
	s.giveUp(why)
	<-s.over
}

func (s *slot) Boot(ctx context.Context, t runner.Terms, secrets credential.Set, sink event.Sink) (actions.Machine, error) {
	s.mu.Lock()
	s.events = newEventCheck(sink, s.remote.o.Limits)
	s.mu.Unlock()
	if err := s.do(ctx, order{Boot: toWire(t), Secrets: link.Pack(secrets)}, booted); err != nil {
		s.stop(err)
		return nil, err
	}
	return s, nil
}

func (s *slot) Start(ctx context.Context, jit github.JIT) error {
	return s.do(ctx, order{Start: &jit}, started)
}

func (s *slot) Signals() <-chan runner.Signal { return s.signals }

func (s *slot) Admit() { s.tell(order{Admit: true}) }

// Destroy ends the conversation, which also gives the room back.
func (s *slot) Destroy() error {
	s.destroying.Do(func() {
		ctx, cancel := context.WithTimeoutCause(context.Background(), destroyTime, errors.New("it did not destroy the VM in time"))
		defer cancel()
		s.tell(order{Destroy: true})
		r, err := s.await(ctx, destroyed)
		switch s.stop(err); {
		case !s.whole:
			s.remains = s.loss()
		case err != nil:
			s.remains = fmt.Errorf("the worker did not confirm it: %w", s.remote.lost(context.Cause(s.life)))
		default:
			s.remains = r.err()
		}
	})
	return s.remains
}

func (s *slot) Release() { s.giveUp(errReleased) }
