// Package sandbox keeps a job's VM for a coding agent, which sends it commands and files one at a time.
//
// Each sandbox has an owner: a process that holds the VM, the record and any token, and listens on a socket.
// It alone judges and records what is asked. Commands and the MCP server are its clients, and need no root.
package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/jobs"
)

// Plan is all that a sandbox is made from.
type Plan struct {
	Host *machine.Host
	// ConfigFile is where a later process finds the configuration, if this one dies. It is empty for the defaults.
	ConfigFile string
	// Spec has no steps. Its time limit is that of one command.
	Spec   jobfile.Spec
	Copies *Copies
	Idle   time.Duration
	// User may use the sandbox, as root may.
	User int
	// Abandoned, once it is closed, says that the only client has gone.
	Abandoned <-chan struct{}
}

// owner is a sandbox's life.
type owner struct {
	Plan
	job event.Job
	// ended is closed when no more calls are taken, and gone when nothing is left. last is set by then.
	ended, gone chan struct{}
	last        Result
	destroy     chan struct{}
	clients     sync.WaitGroup
	denials     denials
	syncRecord  func() error
	// saved is the archive of a patch that nobody has fetched.
	saved []byte
}

// Own runs a sandbox until it ends, and leaves nothing of it but its sealed record. It calls ready once the sandbox takes calls.
// An error before that says why there is none. Otherwise it returns why the sandbox has ended.
func Own(ctx context.Context, p Plan, ready func(id string) error) (string, error) {
	o := &owner{Plan: p, ended: make(chan struct{}), gone: make(chan struct{}), destroy: make(chan struct{}, 1)}
	o.job = p.describe(joblog.SandboxPrefix + strings.ToLower(rand.Text()[:10]))
	record, err := beginRecord(p.Host.Config, p.ConfigFile, o.job)
	if err != nil {
		return "", err
	}
	o.syncRecord = record.Sync
	spec, began := p.Spec, false
	// This only backs up the sandbox's own limit, before which its work is saved.
	spec.Rights.Timeout = p.Host.Config.Sandbox.Lifetime + 2*patience
	spec.Variables["FIREBREAK_SANDBOX"] = o.job.ID
	outcome, teardown := jobs.Hold(ctx, p.Host, spec, p.Copies.source(), o.denials.watch(record.Append), func(ctx context.Context, vm jobs.Held) (event.Outcome, error) {
		return o.use(ctx, vm, func() error {
			err := ready(o.job.ID)
			began = err == nil
			return err
		})
	})
	o.last.Seal, err = record.end(context.WithoutCancel(ctx), o.saved, outcome, teardown)
	if teardown.Error != "" {
		err = errors.Join(err, errors.New(teardown.Error))
	}
	if err != nil {
		o.last.Error = err.Error()
	}
	o.last.Note = outcome.Message
	close(o.gone)
	if o.clients.Wait(); !began {
		return "", errors.Join(errors.New(outcome.Message), err)
	}
	return outcome.Message, err
}

func (p Plan) describe(id string) event.Job {
	rights := p.Spec.Rights
	return event.Job{
		ID: id, Attempt: 1, Name: event.SandboxTrigger, Created: time.Now().UTC(), Trigger: event.SandboxTrigger, Trust: "untrusted",
		Commit: p.Copies.checkout.Commit, Branch: p.Copies.checkout.Branch,
		Policy: rights.Hash(), Rules: rights.Items(), Sandbox: p.Copies.describe(),
	}
}

// use takes calls until the sandbox is to end.
func (o *owner) use(ctx context.Context, vm jobs.Held, ready func() error) (event.Outcome, error) {
	if err := o.Copies.mountAll(ctx, vm.VM); err != nil {
		return event.Outcome{}, err
	}
	listener, err := listen(o.job.ID, o.User)
	if err != nil {
		return event.Outcome{}, event.Stop{Outcome: event.Fault(event.CauseSetup, err.Error())}
	}
	ctx, stop := context.WithCancelCause(ctx)
	s := newSession(ctx, stop, o, vm)
	var background sync.WaitGroup
	defer func() {
		_ = listener.Close()
		stop(nil)
		s.turn <- struct{}{} // so the last call's events come before the outcome
		background.Wait()
	}()
	background.Go(func() { o.accept(listener, s) })
	background.Go(func() {
		if err := vm.VM.Wait(ctx); err != nil {
			stop(err)
		}
	})
	// Without a snapshot, the next sandbox only starts more slowly.
	background.Go(func() { _ = o.Host.CatchUp(ctx, func() {}) })
	if err := ready(); err != nil {
		close(o.ended)
		return event.Outcome{}, event.StopWith(event.Cancelled, event.CauseCancelled, "nobody waited for the sandbox")
	}
	outcome, unasked, err := o.await(ctx, s)
	if close(o.ended); unasked {
		outcome.Message += s.save()
	}
	return outcome, err
}

// await returns when the sandbox is to end. If nobody has asked for that, its work is worth saving.
func (o *owner) await(ctx context.Context, s *session) (_ event.Outcome, unasked bool, _ error) {
	lifetime := o.Host.Config.Sandbox.Lifetime
	expired := time.After(lifetime)
	for {
		left := o.Idle - s.idleFor()
		if left <= 0 {
			return event.Outcome{Conclusion: event.TimedOut, Cause: event.CauseIdle, Message: fmt.Sprintf("the sandbox was idle for %s (sandbox.idle)", units.Duration(o.Idle))}, true, nil
		}
		select {
		case <-time.After(left):
		case <-ctx.Done():
			return event.Outcome{}, false, context.Cause(ctx)
		case <-o.destroy:
			return event.Outcome{Conclusion: event.Success, Message: "the sandbox was destroyed"}, false, nil
		case <-o.Abandoned:
			return event.Outcome{Conclusion: event.Success, Message: "the sandbox's MCP server ended"}, true, nil
		case <-expired:
			return event.Outcome{Conclusion: event.TimedOut, Cause: event.CauseTimeout, Message: fmt.Sprintf("the sandbox had lasted %s (sandbox.lifetime)", units.Duration(lifetime))}, true, nil
		case <-s.full:
			return event.Fault(event.CauseLimit, fmt.Sprintf("the sandbox's calls have filled %s of its record (limits.log)", o.Host.Config.Limits.Log)), true, nil
		}
	}
}

func (o *owner) accept(listener *net.UnixListener, s *session) {
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(beatEvery) // descriptors have run out
			continue
		}
		o.clients.Go(func() { o.serve(conn, s) })
	}
}
