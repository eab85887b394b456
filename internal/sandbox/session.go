package sandbox

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/secrets"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/jobs"
)

const (
	// patience is how long the guest gets for a file or a diff. It allows for emulation.
	patience = 10 * time.Minute
	// callCost is about what a call adds to the record beside its own text.
	callCost = units.KiB
)

var errEnded = errors.New("the sandbox has ended")

// refusal is the host's decision not to do something.
type refusal struct{ error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// session carries out calls, one at a time, and records each as a step.
type session struct {
	*owner
	vm       jobs.Held
	settings config.Sandbox
	secrets  secrets.Finder
	began    time.Time
	// ctx lasts as long as the VM is of use, which lose ends. A request whose context ended sooner would close the link.
	ctx  context.Context
	lose context.CancelCauseFunc
	// full is closed when the record has no room for another call.
	full chan struct{}

	// turn is held during a call, and guards the next three.
	turn            chan struct{}
	calls, proposed int
	room            units.Size

	mu     sync.Mutex
	active int
	used   time.Time
}

func newSession(ctx context.Context, lose context.CancelCauseFunc, o *owner, vm jobs.Held) *session {
	return &session{
		owner: o, vm: vm, settings: o.Host.Config.Sandbox, secrets: o.Copies.finder, began: time.Now(), used: time.Now(),
		ctx: ctx, lose: lose, full: make(chan struct{}), turn: make(chan struct{}, 1), room: o.Host.Config.Limits.Log,
	}
}

func (s *session) idleFor() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active > 0 {
		return 0
	}
	return time.Since(s.used)
}

func (s *session) count(calls int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active, s.used = s.active+calls, time.Now()
}

func (s *session) answer(c *client, call Call, inputs <-chan guest.Input) (result Result, err error) {
	s.count(1)
	defer s.count(-1)
	// A file comes before the turn and goes after it, so that a slow client holds up no other.
	var content, output []byte
	if call.Write != nil {
		if content, err = s.receive(c, inputs); err != nil {
			return result, err
		}
	}
	if err := s.takeTurn(c); err != nil {
		return result, err
	}
	switch {
	case call.Exec != nil:
		result, err = s.exec(c, *call.Exec, inputs)
	case call.Read != nil:
		output, err = s.read(call.Read.Path)
	case call.Write != nil:
		err = s.write(call.Write.Path, content)
	case call.Edit != nil:
		result.Replaced, err = s.edit(*call.Edit)
	case call.Diff:
		output, err = s.diff()
	case call.OpenPR != nil:
		result, err = s.openPR(*call.OpenPR)
	default:
		err = errors.New("the sandbox does not know this call; it was made by an older Firebreak")
	}
	if <-s.turn; err != nil && s.ctx.Err() != nil {
		return Result{}, errEnded
	}
	c.sendAll(output)
	return result, err
}

func (s *session) takeTurn(c *client) error {
	for said := time.After(beatEvery); ; {
		select {
		case s.turn <- struct{}{}:
			select {
			case <-s.ended:
			case <-s.full:
			default:
				return nil
			}
			<-s.turn
			return errEnded
		case <-said:
			c.send(reply{Waiting: true})
		case <-s.ended:
			return errEnded
		case <-c.left:
			return io.ErrClosedPipe
		}
	}
}

// step is one call on the record.
type step struct {
	*session
	index int
}

// begin records a call. One that is not allowed ends there. If it cannot be recorded, it must not be carried out.
func (s *session) begin(name string, call event.Call) (step, error) {
	// Only known secrets are starred. An agent could dress up a command as one of a recognisable form, and so hide it.
	redact := s.secrets.Known.String
	call.Script, call.Path, call.Reason = text.Head(redact(call.Script), maxCommand), text.Head(redact(call.Path), maxPath), redact(call.Reason)
	st := step{s, s.calls}
	s.calls++
	encoded, _ := json.Marshal(call)
	if before := s.room; before > 0 {
		if s.room -= callCost + units.Size(len(encoded)); s.room <= 0 {
			close(s.full)
		}
	}
	err := errors.Join(
		s.vm.Sink.Emit(event.Event{StepStarted: &event.StepStarted{Index: st.index, Name: jobfile.StepName("", redact(strings.TrimSpace(name)))}}),
		s.vm.Sink.Emit(event.Event{Call: &call}))
	if call.Verdict != event.Allowed {
		st.finish(event.StepFinished{ExitCode: ExitRefused})
	}
	return st, err
}

// ExitRefused is the status of a command that the gate did not let run. A shell gives it for a program that it may not start.
const ExitRefused = 126

// allow is begin for a call that the host has no verdict on but a possible refusal, which it returns.
func (s *session) allow(call event.Call, refused error) (step, error) {
	if call.Verdict = event.Allowed; refused != nil {
		call.Verdict, call.Reason = event.Denied, refused.Error()
	}
	st, err := s.begin(string(call.Tool)+" "+call.Path+call.Title, call)
	return st, errors.Join(refused, err)
}

// end records how an allowed call went, and passes on its error.
func (st step) end(returned event.Returned, finished event.StepFinished, err error) error {
	if inGuest := new(machine.GuestError); errors.As(err, &inGuest) {
		err = errors.New(inGuest.Text())
	}
	if err != nil {
		returned, finished.ExitCode = event.Returned{Error: st.secrets.Redact(err.Error())}, max(finished.ExitCode, 1)
	}
	unrecorded := st.vm.Sink.Emit(event.Event{Returned: &returned})
	st.finish(finished)
	return errors.Join(err, unrecorded)
}

// endWith is end for a call that has read or made content.
func (st step) endWith(content []byte, err error) error {
	return st.end(event.Returned{Size: int64(len(content)), SHA256: sumOf(content)}, event.StepFinished{}, err)
}

// finish needs no error: a sink that fails has already stopped the sandbox.
func (st step) finish(finished event.StepFinished) {
	finished.Index = st.index
	_ = st.vm.Sink.Emit(event.Event{StepFinished: &finished})
}

func sumOf(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

// exchange makes a request that the guest must answer in time, and with no more than limit.
func (s *session) exchange(request guest.Request, upload func(io.Writer) error, limit int64) ([]byte, error) {
	late := time.AfterFunc(patience, func() {
		s.lose(fmt.Errorf("the VM did not answer within %s, so it was destroyed", units.Duration(patience)))
	})
	defer late.Stop()
	out := &boundedBuffer{room: limit}
	err := s.checkLink(s.vm.VM.Exchange(s.ctx, request, upload, out))
	if err == nil && out.room < 0 {
		err = fmt.Errorf("the VM sent more than %s (sandbox.transfer)", s.settings.Transfer)
	}
	return out.data.Bytes(), err
}

// checkLink ends the sandbox after any error that is not the guest's own account of a failure.
func (s *session) checkLink(err error) error {
	if err != nil && !errors.As(err, new(*machine.GuestError)) {
		s.lose(err)
	}
	return err
}

// boundedBuffer goes on taking what it has no room for, since an answer that is left unread would block the link.
type boundedBuffer struct {
	data bytes.Buffer
	room int64
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.room -= int64(len(p)); b.room >= 0 {
		b.data.Write(p)
	}
	return len(p), nil
}
