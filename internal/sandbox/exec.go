package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/gate"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// maxCommand is the longest argument that Linux passes to a program.
	maxCommand = 128<<10 - 1
	// stopGrace is how long a guest has to end a command, before the host ends the VM.
	stopGrace = 20 * time.Second
)

func (e Exec) line() string { return e.Script + strings.Join(e.Argv, " ") }

// judge returns the call as it is to be recorded.
func (s *session) judge(e Exec) event.Call {
	call := event.Call{Tool: event.ToolExec, Script: e.Script, Path: e.Dir, Verdict: event.Denied}
	switch line := e.line(); {
	case len(line) > maxCommand:
		call.Script, call.Reason = line, "it is 128 KiB or longer; write it to a file, and run that"
		return call
	case strings.TrimSpace(line) == "" || e.Script != "" && e.Argv != nil:
		call.Script, call.Reason = line, "it is empty"
		return call
	}
	for _, arg := range e.Argv {
		call.Command = append(call.Command, s.secrets.Known.String(arg))
	}
	d := s.settings.Commands.Script(e.Script)
	if e.Argv != nil {
		d = s.settings.Commands.Argv(e.Argv)
	}
	switch call.Reason = d.Reason; {
	case d.Verdict == gate.Allow:
		call.Verdict = event.Allowed
	case d.Verdict == gate.Deny:
		call.Reason += " (sandbox.commands)"
	case e.Answer == Approved:
		call.Verdict, call.Reason = event.Allowed, d.Reason+", and the user approved"
	case e.Answer == Declined:
		call.Reason += ", and the user declined"
	default:
		call.Verdict = event.Asked
	}
	return call
}

func (s *session) exec(c *client, e Exec, inputs <-chan guest.Input) (Result, error) {
	call := s.judge(e)
	st, err := s.begin(e.line(), call)
	switch {
	case err != nil:
		return Result{}, err
	case call.Verdict == event.Asked:
		return Result{Question: call.Reason}, nil
	case call.Verdict == event.Denied:
		return Result{}, refuse("the command is refused: %s", call.Reason)
	}
	command := guest.Command{Run: s.vm.Run, Number: st.index + 1}
	command.Script, command.Argv, command.Dir, command.Window = e.Script, e.Argv, e.Dir, e.Terminal
	if e.Terminal != nil {
		// The terminal is whatever the client's filter lets through.
		command.Env = maps.Clone(command.Env)
		command.Env["TERM"] = "xterm-256color"
	}
	limit := s.Spec.Rights.Timeout
	if e.Timeout > 0 {
		limit = min(limit, e.Timeout)
	}
	defer context.AfterFunc(s.ctx, c.hurry)()
	running, ended := context.WithCancel(s.ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- s.stopInTime(running, c, command.Number, limit) }()
	stdout, stderr := s.newOutput(c, false, e.Terminal != nil), s.newOutput(c, true, e.Terminal != nil)
	s.denials.forget()
	c.send(reply{Started: true})
	got, err := s.vm.VM.Steer(s.ctx, guest.Request{Command: &command}, inputs, stdout, stderr)
	stdout.end()
	stderr.end()
	ended()
	why := <-stopped

	result := Result{ExitCode: got.ExitCode, TimedOut: errors.Is(why, errLate)}
	var notes []string
	switch rights := s.Spec.Rights; {
	case result.TimedOut:
		notes = append(notes, "the command reached its time limit of "+units.Duration(limit))
	case got.OutOfMemory:
		notes = append(notes, fmt.Sprintf("the sandbox ran out of memory (%s)", rights.Memory))
	case got.DiskFull:
		notes = append(notes, fmt.Sprintf("the sandbox's disk is full (%s)", rights.Disk))
	}
	result.Note = strings.Join(append(notes, s.denials.forget()...), "\n")
	if err = s.checkLink(err); err == nil && !result.TimedOut {
		err = why
	}
	return result, st.end(event.Returned{}, event.StepFinished{ExitCode: got.ExitCode, TimedOut: result.TimedOut}, err)
}

var errLate = errors.New("the command is out of time")

// stopInTime returns when a command has ended, with the reason if it had to be stopped. The guest is asked to, but need not be believed.
func (s *session) stopInTime(running context.Context, c *client, number int, limit time.Duration) (why error) {
	select {
	case <-running.Done():
		return nil
	case <-time.After(limit):
		why = errLate
	case <-c.left:
		why = errors.New("the command was stopped, as its client had gone")
	case <-s.ended:
		why = errEnded
	}
	go func() { _, _ = s.exchange(guest.Request{Interrupt: number}, nil, 0) }() // the link's failure shows in the command's request too
	stalled := time.AfterFunc(stopGrace/2, c.hurry)
	defer stalled.Stop()
	select {
	case <-running.Done():
	case <-time.After(stopGrace + lastWrite):
		s.lose(event.StopWith(event.TimedOut, event.CauseTimeout, "a command did not stop, so the VM was destroyed"))
	}
	return why
}

// output takes one stream of a command to the record, and then to the client.
type output struct {
	*session
	to     *client
	stderr bool
	masked mask.Stream
	// raw spares a terminal the wait for the end of a line. The guest has no secret unless a server gave it one unasked.
	raw bool
}

func (s *session) newOutput(c *client, stderr, raw bool) *output {
	return &output{s, c, stderr, mask.Stream{Masker: s.vm.Masker}, raw}
}

func (o *output) Write(p []byte) (int, error) { return len(p), o.pass(o.masked.Next(p), p) }

func (o *output) end() { _ = o.pass(o.masked.End(), nil) }

func (o *output) pass(masked, raw []byte) error {
	if len(masked) > 0 {
		if err := o.vm.Sink.Emit(event.Event{Output: &event.Output{Stderr: o.stderr, Data: masked}}); err != nil {
			return err
		}
	}
	if !o.raw {
		raw = masked
	}
	switch {
	case len(raw) == 0:
	case o.stderr:
		o.to.send(reply{Stderr: raw})
	default:
		o.to.send(reply{Stdout: raw})
	}
	return nil
}
