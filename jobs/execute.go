package jobs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/vm"
)

// execution is one job on its way through one VM.
type execution struct {
	spec       jobfile.Spec
	sink       event.Sink
	phaseStart time.Time
}

// Execute runs a job in a VM of its own, which is gone when it returns. All but
// the outcome goes to sink, and a job whose events cannot be recorded is stopped.
// A context that ends with an event.Stop gives that outcome.
func Execute(ctx context.Context, host *machine.Host, spec jobfile.Spec, source machine.Source, sink event.Sink) event.Outcome {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	x := &execution{spec: spec, phaseStart: time.Now(), sink: func(e event.Event) error {
		err := sink(e)
		if err != nil {
			cancel(event.StopWith(event.Error, event.CauseRecord, "the job's output could not be recorded: "+err.Error()))
		}
		return err
	}}

	r := spec.Rights
	m, err := host.Boot(ctx, machine.Shape{Image: r.Image, CPUs: r.CPUs, Memory: r.Memory, Disk: r.Disk})
	if err != nil {
		return x.failure(ctx, event.CauseSetup, err)
	}
	x.emit(event.Event{Machine: &m.Info})
	x.endPhase(event.PhaseBoot)
	outcome := x.inVM(ctx, m, source)

	x.phaseStart = time.Now()
	err = m.Destroy()
	console, cut := m.Console()
	if cut {
		x.emit(event.Event{Limit: &event.Limit{Setting: "limits.console", Message: "the console was cut at " + host.Config.Limits.Console.String()}})
	}
	x.emit(event.Event{Console: &event.Console{Data: console}})
	x.endPhase(event.PhaseDestroy)

	if err != nil {
		return event.Fault(event.CauseSetup, "the VM could not be removed: "+err.Error())
	}
	if s := (event.Stop{}); errors.As(context.Cause(ctx), &s) && s.Outcome.Cause == event.CauseRecord && outcome.Conclusion == event.Success {
		return s.Outcome // a pass needs a whole record
	}
	return outcome
}

// inVM is the part of a job that its time limit covers.
func (x *execution) inVM(ctx context.Context, m *machine.Machine, source machine.Source) event.Outcome {
	limit := x.spec.Rights.Timeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit,
		event.StopWith(event.TimedOut, event.CauseTimeout, "the job reached its time limit of "+units.Duration(limit)))
	defer cancel()
	// The VM ends on time even while a slow reader of its output holds up this goroutine.
	defer context.AfterFunc(ctx, m.Kill)()

	if err := m.Attach(ctx, x.spec.Rights.Egress, x.sink); err != nil {
		return x.failure(ctx, event.CauseSetup, err)
	}
	x.endPhase(event.PhaseAttach)
	if err := m.Checkout(ctx, source); err != nil {
		return x.failure(ctx, event.CauseSource, fmt.Errorf("check out the source: %w", err))
	}
	x.endPhase(event.PhaseCheckout)

	defer x.endPhase(event.PhaseSteps)
	for i, step := range x.spec.Work.Steps {
		if step.Offline {
			m.CutNetwork()
		}
		x.emit(event.Event{StepStarted: &event.StepStarted{Index: i, Name: step.Name}})
		result, err := m.Run(ctx, x.command(step), output{x.sink, false}, output{x.sink, true})
		if err != nil {
			return x.failure(ctx, event.CauseVMLost, err)
		}
		x.emit(event.Event{StepFinished: &event.StepFinished{Index: i, ExitCode: result.ExitCode}})
		if result.ExitCode != 0 {
			return x.failed(fmt.Sprintf("step %d", i+1), result)
		}
	}
	return event.Outcome{Conclusion: event.Success}
}

// command passes everything about the event as variables, never as text for the shell.
func (x *execution) command(step jobfile.Step) guest.Run {
	run := guest.Run{Script: step.Run, Argv: step.Argv, User: step.User, Env: map[string]string{"CI": "true"}}
	if run.User == "" {
		run.User = x.spec.Work.User
	}
	for _, env := range []map[string]string{x.spec.Work.Env, step.Env, x.spec.Variables, {"FIREBREAK_WORKSPACE": guest.Workspace}} {
		maps.Copy(run.Env, env)
	}
	return run
}

// failed is the outcome of a job that failed by its own doing.
func (x *execution) failed(what string, result guest.Result) event.Outcome {
	o := event.Outcome{Conclusion: event.Failure, ExitCode: result.ExitCode}
	switch {
	case result.OutOfMemory:
		o.Cause, o.Message = event.CauseOutOfMemory, fmt.Sprintf("%s ran out of memory (%s); raise \"memory\" in the job file", what, x.spec.Rights.Memory)
	case result.DiskFull:
		o.Cause, o.Message = event.CauseDiskFull, fmt.Sprintf("%s filled the disk (%s); raise \"disk\" in the job file", what, x.spec.Rights.Disk)
	default:
		o.Cause, o.Message = event.CauseExitStatus, fmt.Sprintf("%s exited with status %d", what, result.ExitCode)
	}
	return o
}

// failure finds the real cause of an error, which is otherwise taken to be the given one.
func (x *execution) failure(ctx context.Context, cause event.Cause, err error) event.Outcome {
	var stopped event.Stop
	var inGuest *machine.GuestError
	switch {
	case errors.As(context.Cause(ctx), &stopped):
		return stopped.Outcome
	case ctx.Err() != nil:
		return event.Outcome{Conclusion: event.Cancelled, Cause: event.CauseCancelled, Message: "the job was cancelled"}
	case cause == event.CauseSource && errors.As(err, &inGuest) && (inGuest.DiskFull || inGuest.OutOfMemory):
		return x.failed("the checkout", inGuest.Result)
	case errors.Is(err, vm.ErrKernelPanic):
		cause = event.CauseKernelPanic
	case errors.Is(err, vm.ErrOutOfMemory):
		cause = event.CauseOutOfMemory
	}
	return event.Fault(cause, err.Error())
}

// emit needs no error: a sink that fails has already stopped the job.
func (x *execution) emit(e event.Event) { _ = x.sink.Emit(e) }

func (x *execution) endPhase(name event.PhaseName) {
	x.emit(event.Event{Phase: &event.Phase{Name: name, DurationMS: time.Since(x.phaseStart).Milliseconds()}})
	x.phaseStart = time.Now()
}

type output struct {
	sink   event.Sink
	stderr bool
}

func (o output) Write(p []byte) (int, error) {
	if err := o.sink.Emit(event.Event{Output: &event.Output{Stderr: o.stderr, Data: p}}); err != nil {
		return 0, err
	}
	return len(p), nil
}
