package jobs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// execution is one job on its way through one VM.
type execution struct {
	spec       jobfile.Spec
	sink       event.Sink
	phaseStart time.Time
	vm         *machine.Machine
	access     machine.Access
	masker     mask.Masker
	// blobLimit is limits.artifacts.
	blobLimit units.Size
	refusals  refusals
	cache     jobCache
	// failedStep is the first that failed, for as long as the VM outlives it.
	failedStep *jobfile.Step
	// use is nil for a job that has steps.
	use holder
}

// Shell is called once a step has failed, while the job's VM still runs and its time limit no longer does.
// It gets the job's outcome, which it cannot change, and a request for a shell in the likeness of that step.
type Shell func(context.Context, *machine.Machine, guest.Run, event.Outcome)

// Execute runs a job in a VM of its own, which is gone when it returns. All but
// the outcome goes to sink, and a job whose events cannot be recorded is stopped.
// A context that ends with an event.Stop gives that outcome.
func Execute(ctx context.Context, host *machine.Host, spec jobfile.Spec, source machine.Source, sink event.Sink) event.Outcome {
	return afterTeardown(execute(ctx, host, spec, source, sink, nil, nil))
}

// ExecuteWithShell is Execute for a person at a terminal. shell may be nil.
// It leaves out the events that only a record needs: usage, and the guest's claims.
func ExecuteWithShell(ctx context.Context, host *machine.Host, spec jobfile.Spec, source machine.Source, sink event.Sink, shell Shell) event.Outcome {
	return afterTeardown(execute(ctx, host, spec, source, sink, &terminal{shell}, nil))
}

// terminal is where a job runs that has no record.
type terminal struct{ shell Shell }

func afterTeardown(outcome event.Outcome, teardown teardown) event.Outcome {
	if err := teardown(); err != nil {
		return event.Fault(event.CauseSetup, err.Error())
	}
	return outcome
}

// teardown removes what is left of a job whose VM has been killed, and whose record is whole.
// After nil its VMM has been seen to end, and all that was made for it is gone.
type teardown func() error

func nothingLeft() error { return nil }

// leftBy is the teardown of a job whose set-up failed, and has already removed what it could.
func leftBy(err error) teardown {
	if errors.Is(err, machine.ErrNotRemoved) {
		return func() error { return err }
	}
	return nothingLeft
}

func execute(ctx context.Context, host *machine.Host, spec jobfile.Spec, source machine.Source, sink event.Sink, local *terminal, use holder) (event.Outcome, teardown) {
	sink, closeSink := event.Closable(sink)
	defer closeSink()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	limits := host.Config.Limits.Record()
	if spec.Handed != nil {
		limits = limits.Under(spec.Handed.Limits)
	}
	x := &execution{spec: spec, use: use, blobLimit: limits.Artifacts, phaseStart: time.Now(), sink: event.StopOnError(sink, cancel)}

	r := spec.Rights
	if r.FailOnDenied {
		x.sink = event.StopOnDenial(x.sink, cancel)
	}
	source, stopReading := readAhead(ctx, source)
	defer stopReading()
	var err error
	if x.access, err = x.accessOn(ctx, host); err != nil {
		return x.failure(ctx, event.CauseSetup, err), leftBy(err)
	}
	x.masker = x.access.Credentials.Masker()
	x.cache.plan(ctx, host, spec, x.access, x.emit)
	x.sink = x.cache.watch(host.Config.Egress, x.sink)
	m, err := host.Take(ctx, machine.Shape{Image: r.Image, CPUs: r.CPUs, Memory: r.Memory, Disk: r.Disk, Cache: x.cache.size})
	if err != nil {
		return x.failure(ctx, event.CauseSetup, err), leftBy(err)
	}
	x.emit(event.Event{Machine: &m.Info})
	x.endPhase(event.PhaseBoot)
	if x.vm = m; local == nil {
		m.ObserveUpTo(limits.Processes, x.masker, x.sink)
	}
	x.cache.fill(ctx, m)
	outcome := x.inVM(ctx, source)
	if local != nil && local.shell != nil && x.failedStep != nil {
		run := x.command(*x.failedStep)
		run.Script, run.Argv, run.Shell = "", nil, true
		local.shell(ctx, m, run, outcome)
	}

	x.phaseStart = time.Now()
	// Only a cache that is to be saved has to wait for the VMM's end.
	if m.Stop(); x.cache.closed && m.Halt() == nil {
		x.cache.save(ctx, outcome)
	}
	x.cache.release()
	console, cut := m.Console()
	if console = []byte(x.masker.String(string(console))); units.Size(len(console)) > limits.Console {
		console, cut = console[:limits.Console], true
	}
	if cut {
		x.emit(event.Event{Limit: &event.Limit{Setting: "limits.console", Message: "the console was cut at " + limits.Console.String()}})
	}
	x.emit(event.Event{Console: &event.Console{Data: console}})
	x.endPhase(event.PhaseDestroy)

	// A pass needs a whole record, and the last denial can come as the VM ends.
	s := event.Stop{}
	if errors.As(context.Cause(ctx), &s) && (s.Outcome.Cause == event.CauseRecord && outcome.Conclusion == event.Success || s.Outcome.Cause == event.CauseDenied && outcome.Conclusion != event.Error) {
		outcome = s.Outcome
	}
	outcome.Message = x.masker.String(outcome.Message)
	return outcome, m.Destroy
}

func (x *execution) accessOn(ctx context.Context, host *machine.Host) (machine.Access, error) {
	if handed := x.spec.Handed; handed != nil {
		return host.HandedAccess(ctx, x.spec.Rights, *handed, x.sink)
	}
	return host.JobAccess(ctx, x.spec.Rights, x.spec.Credentials, x.sink)
}

// inVM is the part of a job that its time limit covers.
func (x *execution) inVM(ctx context.Context, source machine.Source) event.Outcome {
	limit := x.spec.Rights.Timeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit,
		event.StopWith(event.TimedOut, event.CauseTimeout, "the job reached its time limit of "+units.Duration(limit)))
	defer cancel()
	// The VM ends on time even while a slow reader of its output holds up this goroutine.
	defer context.AfterFunc(ctx, x.vm.Kill)()

	if err := x.vm.Attach(ctx, x.access, x.noteRefusals); err != nil {
		return x.failure(ctx, event.CauseSetup, err)
	}
	x.endPhase(event.PhaseAttach)
	if err := x.checkOut(ctx, source); err != nil {
		return x.withRefusals(x.failure(ctx, event.CauseSource, fmt.Errorf("check out the source: %w", err)))
	}
	if err := x.cache.mount(ctx, x.vm); err != nil {
		return x.failure(ctx, event.CauseSetup, err)
	}
	x.endPhase(event.PhaseCheckout)

	outcome, lost := x.runWork(ctx)
	if lost == nil {
		lost = x.collectAll(ctx)
	}
	if lost == nil {
		x.cache.close(ctx, x.vm, outcome)
		return outcome
	}
	x.failedStep = nil // there is no VM left for a shell
	switch end := x.failure(ctx, event.CauseVMLost, lost); {
	case outcome.Conclusion == event.Success || end.Conclusion == event.Cancelled:
		return end
	default:
		outcome.Message += "\nAfter that, " + end.Message
		return outcome
	}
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

// blamedOn lists the failures that a guest may own up to. None of them can make a job pass.
var blamedOn = map[guest.Blame]event.Cause{
	guest.BlameImage: event.CauseImage, guest.BlameCheckout: event.CauseCheckout,
	guest.BlameConflict: event.CauseConflict, guest.BlameStep: event.CauseExitStatus,
}

// failure finds the real cause of an error, which is otherwise taken to be the given one.
func (x *execution) failure(ctx context.Context, cause event.Cause, err error) event.Outcome {
	var stopped event.Stop
	var inGuest *machine.GuestError
	switch {
	case errors.As(context.Cause(ctx), &stopped) || errors.As(err, &stopped):
		return stopped.Outcome
	case ctx.Err() != nil:
		return event.Outcome{Conclusion: event.Cancelled, Cause: event.CauseCancelled, Message: "the job was cancelled"}
	case cause == event.CauseSource && errors.As(err, &inGuest) && (inGuest.DiskFull || inGuest.OutOfMemory):
		return x.failed("the checkout", inGuest.Result)
	case errors.As(err, &inGuest) && blamedOn[inGuest.Blame] != "":
		return event.Outcome{Conclusion: event.Failure, Cause: blamedOn[inGuest.Blame], ExitCode: 1, Message: inGuest.Text()}
	case errors.Is(err, images.ErrUnusable):
		return event.Outcome{Conclusion: event.Failure, Cause: event.CauseImage, ExitCode: 1, Message: err.Error()}
	case errors.As(err, &preset.NoAddress{}):
		return event.Outcome{Conclusion: event.Failure, Cause: event.CausePreset, ExitCode: 1, Message: err.Error()}
	case errors.Is(err, source.ErrTooLarge):
		cause = event.CauseLimit
	}
	return machine.Fault(cause, err)
}

// emit needs no error: a sink that fails has already stopped the job.
func (x *execution) emit(e event.Event) { _ = x.sink.Emit(e) }

func (x *execution) endPhase(name event.PhaseName) {
	x.emit(event.Event{Phase: &event.Phase{Name: name, DurationMS: time.Since(x.phaseStart).Milliseconds()}})
	x.phaseStart = time.Now()
}
