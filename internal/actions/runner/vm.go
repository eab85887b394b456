package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// VM is one runner's. It lives until Destroy, or until the runner ends.
type VM struct {
	terms        Terms
	access       machine.Access
	consoleLimit units.Size
	machine      *machine.Machine
	user         string

	sink      event.Sink
	closeSink func()
	// life ends with the event.Stop for which the host ends the VM.
	life context.Context //nolint:containedctx // the VM outlives every call
	stop context.CancelCauseFunc
	// signals has room for all that there can be.
	signals  chan Signal
	admitted chan struct{}
	admit    func()
	// admittedAt is set before admitted is closed.
	admittedAt time.Time

	// first is taken by Start or Destroy. Whichever has it sees to it that ended is closed.
	first sync.Once
	ended chan struct{}
}

func newVM(ctx context.Context, terms Terms, access machine.Access, consoleLimit units.Size, sink event.Sink) *VM {
	v := &VM{terms: terms, access: access, consoleLimit: consoleLimit, signals: make(chan Signal, 3), admitted: make(chan struct{}), ended: make(chan struct{})}
	v.life, v.stop = context.WithCancelCause(ctx)
	sink, v.closeSink = event.Closable(sink)
	v.sink, v.access.Hold.Until = event.StopOnError(sink, v.stop), v.admitted
	v.admit = sync.OnceFunc(func() {
		v.admittedAt = time.Now()
		close(v.admitted)
	})
	return v
}

// Start returns once the program has been handed its configuration. After an error the VM has ended, and Destroy must still follow.
func (v *VM) Start(ctx context.Context, jit github.JIT) error {
	first := false
	if v.first.Do(func() { first = true }); !first {
		return errors.New("the runner's VM has been started or destroyed")
	}
	defer context.AfterFunc(ctx, func() {
		v.stop(event.StopWith(event.Error, event.CauseSetup, "the runner did not start: "+context.Cause(ctx).Error()))
	})()
	s, err := v.attach(jit)
	if err != nil {
		end := s.stopped(event.CauseSetup, err)
		return errors.New(s.finish(end).Message)
	}
	go s.run()
	select {
	case <-s.running:
	case <-v.ended:
	}
	return context.Cause(ctx)
}

func (v *VM) attach(jit github.JIT) (*session, error) {
	began := time.Now()
	c, err := configure(jit.Encoded)
	s := newSession(v, c)
	if err != nil {
		return s, fmt.Errorf("GitHub's configuration for the runner cannot be used: %w", err)
	}
	v.access.Hold.Service = slices.Concat(v.terms.Service, c.hosts)
	if err := v.access.Hold.Check(v.access.Credentials); err != nil {
		return s, err
	}
	v.machine.ObserveNames(v.terms.Limits.Processes, s.masker, v.sink)
	if err := v.machine.Attach(v.life, v.access, s.network); err != nil {
		return s, err
	}
	v.endPhase(event.PhaseAttach, began)
	return s, nil
}

// Signals never has to be read, and is closed after Ended.
func (v *VM) Signals() <-chan Signal { return v.signals }

// Admit opens the pool's network and lets the job begin. It does not wait, and may come before Took.
func (v *VM) Admit() { v.admit() }

func (v *VM) isAdmitted() bool {
	select {
	case <-v.admitted:
		return true
	default:
		return false
	}
}

// Destroy is safe to repeat, from any goroutine. When it returns, the VM's last event has been emitted.
func (v *VM) Destroy() error {
	v.stop(event.StopWith(event.Cancelled, event.CauseCancelled, "the runner's VM was destroyed"))
	v.first.Do(func() {
		s := newSession(v, configuration{})
		s.finish(s.stopped(event.CauseCancelled, context.Cause(v.life)))
	})
	<-v.ended
	defer v.closeSink()
	return v.machine.Destroy()
}

// emit needs no error: a sink that fails has already stopped the VM.
func (v *VM) emit(e event.Event) { _ = v.sink.Emit(e) }

func (v *VM) endPhase(name event.PhaseName, began time.Time) {
	v.emit(event.Event{Phase: &event.Phase{Name: name, DurationMS: time.Since(began).Milliseconds()}})
}
