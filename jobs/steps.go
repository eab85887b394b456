package jobs

import (
	"cmp"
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
)

// stopGrace is how long a guest has to end a step that is out of time, before the host ends the VM.
const stopGrace = 20 * time.Second

// runSteps returns the outcome of the first step that failed, if any did. After an error the VM is of no more use.
func (x *execution) runSteps(ctx context.Context) (first event.Outcome, lost error) {
	defer x.endPhase(event.PhaseSteps)
	first.Conclusion = event.Success
	if x.use != nil {
		outcome, lost := x.use(ctx, Held{x.vm, x.sink, x.masker, x.command(jobfile.Step{})})
		return cmp.Or(outcome, first), lost
	}
	for i, step := range x.spec.Work.Steps {
		// Whether a later step has the network must not hang on how the earlier ones went.
		if step.Offline {
			x.vm.CutNetwork()
		}
		failed := first.Conclusion != event.Success
		if step.When != jobfile.Always && failed != (step.When == jobfile.OnFailure) {
			x.emit(event.Event{StepSkipped: &event.StepSkipped{Index: i}})
			continue
		}
		outcome, err := x.runStep(ctx, i, step)
		if err != nil {
			return first, err
		}
		if !failed && outcome.Conclusion != event.Success {
			first, x.failedStep = outcome, &step
		}
	}
	return first, nil
}

func (x *execution) runStep(ctx context.Context, index int, step jobfile.Step) (event.Outcome, error) {
	what := fmt.Sprintf("step %d", index+1)
	x.emit(event.Event{StepStarted: &event.StepStarted{Index: index, Name: step.Name}})
	result, late, err := x.runInTime(ctx, step)
	finished := event.Event{StepFinished: &event.StepFinished{Index: index, ExitCode: result.ExitCode, TimedOut: late}}

	var inGuest *machine.GuestError
	switch {
	case late && ctx.Err() == nil:
		x.emit(finished)
		o := event.Outcome{Conclusion: event.TimedOut, Cause: event.CauseTimeout, Message: what + " reached its time limit of " + units.Duration(step.Timeout)}
		if err != nil && !errors.As(err, &inGuest) {
			o.Message += " and did not stop, so its VM was destroyed"
			return o, event.Stop{Outcome: o}
		}
		return o, nil
	case errors.As(err, &inGuest) && blamedOn[inGuest.Blame] != "":
		finished.StepFinished.ExitCode = max(result.ExitCode, 1)
		x.emit(event.Event{Output: &event.Output{Stderr: true, Data: []byte("firebreak: " + x.masker.String(inGuest.Text()) + "\n")}})
		x.emit(finished)
		return event.Outcome{
			Conclusion: event.Failure, Cause: blamedOn[inGuest.Blame], ExitCode: finished.StepFinished.ExitCode,
			Message: what + " cannot start: " + inGuest.Text(),
		}, nil
	case err != nil:
		return event.Outcome{}, err
	}
	if x.emit(finished); result.ExitCode != 0 {
		return x.failed(what, result), nil
	}
	return event.Outcome{Conclusion: event.Success}, nil
}

// runInTime keeps a step's own time limit. The guest is asked to stop the step, but late is the host's verdict, whatever it answers.
func (x *execution) runInTime(ctx context.Context, step jobfile.Step) (result guest.Result, late bool, err error) {
	run, stdout, stderr := x.command(step), x.newOutput(false), x.newOutput(true)
	defer stderr.end()
	defer stdout.end()
	if step.Timeout == 0 {
		result, err = x.vm.Run(ctx, run, stdout, stderr)
		return result, false, err
	}
	inputs := make(chan guest.Input, 1)
	ask := time.AfterFunc(step.Timeout, func() { inputs <- guest.Input{Stop: true} })
	force := time.AfterFunc(step.Timeout+stopGrace, x.vm.Kill)
	result, err = x.vm.Steer(ctx, guest.Request{Run: &run}, inputs, stdout, stderr)
	if late = !ask.Stop(); !force.Stop() {
		err = errors.New("the VM was destroyed")
	}
	return result, late, err
}

// command passes everything about the event as variables, never as text for the shell.
func (x *execution) command(step jobfile.Step) guest.Run {
	run := guest.Run{Script: step.Run, Argv: step.Argv, User: cmp.Or(step.User, x.spec.Work.User), Dir: step.Dir, Env: map[string]string{"CI": "true"}}
	for _, env := range []map[string]string{x.spec.Work.Env, step.Env, x.spec.Variables, {"FIREBREAK_WORKSPACE": guest.Workspace}} {
		maps.Copy(run.Env, env)
	}
	return run
}
