package machine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/vm"
)

// Source is the code that a job gets. The host streams it, and the guest unpacks it.
type Source struct {
	// Pack, if set, writes a git pack that holds Commit.
	Commit string
	Pack   func(context.Context, io.Writer) error
	// Files, if set, writes a tar archive that takes the place of the commit's work tree.
	Files func(context.Context, io.Writer) error
	// Checkout says what the guest does with the pack. Beside Files only its Depth counts.
	Checkout guest.Checkout
}

// GuestError is a failure that the agent reported. It is the guest's word.
type GuestError struct{ guest.Result }

func (e *GuestError) Error() string { return "in the VM: " + e.Text() }

// Text returns what the agent said, bounded and inert.
func (e *GuestError) Text() string { return text.Plain(text.Head(e.Result.Error, 2048)) }

// Fault is the outcome of a job that err has ended. It has the given cause unless the VM's end shows a better one.
func Fault(cause event.Cause, err error) event.Outcome {
	switch {
	case errors.Is(err, vm.ErrKernelPanic):
		cause = event.CauseKernelPanic
	case errors.Is(err, vm.ErrOutOfMemory):
		cause = event.CauseOutOfMemory
	}
	return event.Fault(cause, err.Error())
}

// Checkout fills the workspace.
func (m *Machine) Checkout(ctx context.Context, s Source) error {
	return m.host.perform(ctx, setUp{StepSource, func() (err error) {
		if s.Pack != nil {
			objects := guest.Objects{Commit: s.Commit, IndexOnly: s.Files != nil, Checkout: s.Checkout}
			err = m.send(ctx, guest.Request{Objects: &objects}, func(w io.Writer) error { return s.Pack(ctx, w) })
		}
		if s.Files != nil && err == nil {
			err = m.send(ctx, guest.Request{Files: true}, func(w io.Writer) error { return s.Files(ctx, w) })
		}
		return err
	}})
}

// Run runs one command and passes on its output as it is written.
func (m *Machine) Run(ctx context.Context, run guest.Run, stdout, stderr io.Writer) (guest.Result, error) {
	defer m.started()
	defer m.claims.endStep()
	run.Programs = m.claims.wanted()
	result, err := m.link.Run(ctx, run, stdout, stderr)
	if err == nil && result.Error != "" {
		return result, &GuestError{result}
	}
	return result, m.explain(ctx, err)
}

// Steer makes a request that takes inputs while it runs. Whether the guest heeds them is for the caller to check.
func (m *Machine) Steer(ctx context.Context, request guest.Request, inputs <-chan guest.Input, stdout, stderr io.Writer) (guest.Result, error) {
	if request.Run != nil {
		defer m.claims.endStep()
		run := *request.Run
		run.Programs, request.Run = m.claims.wanted(), &run
	} else if request.Command != nil {
		defer m.claims.endStep()
		command := *request.Command
		command.Programs, request.Command = m.claims.wanted(), &command
	}
	result, err := m.link.Steer(ctx, request, inputs, stdout, stderr)
	if err == nil && result.Error != "" {
		return result, &GuestError{result}
	}
	return result, m.explain(ctx, err)
}

// Exchange makes a request that starts none of the job's programs. If upload is not nil, it writes what follows the request.
func (m *Machine) Exchange(ctx context.Context, request guest.Request, upload func(io.Writer) error, stdout io.Writer) error {
	result, err := m.link.Exchange(ctx, request, upload, stdout)
	if err == nil && result.Error != "" {
		return &GuestError{result}
	}
	return m.explain(ctx, err)
}

// Wait returns why the VM has ended, or nil if ctx ends first.
func (m *Machine) Wait(ctx context.Context) error {
	select {
	case <-m.vm.Exited():
		return m.vm.Err()
	case <-ctx.Done():
		return nil
	}
}

func (m *Machine) send(ctx context.Context, request guest.Request, upload func(io.Writer) error) error {
	result, err := m.link.Send(ctx, request, upload)
	if err == nil && result.Error != "" {
		return &GuestError{result}
	}
	// Damage to a snapshot's memory can show only once the guest has work to do.
	if err != nil && m.from != nil && !errors.Is(ctx.Err(), context.Canceled) && m.from.Verify() != nil {
		_ = m.from.Discard()
	}
	return m.explain(ctx, err)
}

// explain trades an error of the link for its cause, which is most often that the VMM has just ended.
func (m *Machine) explain(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, guest.ErrProtocol) {
		return err
	}
	select {
	case <-m.vm.Exited():
		return m.vm.Err()
	case <-ctx.Done():
		console, _ := m.Console()
		return fmt.Errorf("%w\n%s", context.Cause(ctx), text.Tail(text.Plain(string(console)), 1500))
	case <-time.After(2 * time.Second):
		return err
	}
}
