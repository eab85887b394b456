package runner

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	// settleTime is how long a job's end waits for connections that are still open.
	settleTime = 2 * time.Second
	maxMessage = 2048
	// outputMark comes between the kernel's part of the console and the runner's.
	outputMark = "\n--- What GitHub's runner printed ---\n"
)

// session is the program's one run in a VM. Only network and answerHooks are called beside the goroutine that reads the guest.
type session struct {
	*VM
	config  configuration
	masker  mask.Masker
	traffic traffic

	listener listener
	output   head
	// heard has the topics that have come. Each counts once.
	heard              map[topic]bool
	running, completed chan struct{}
}

func newSession(v *VM, c configuration) *session {
	return &session{
		VM: v, config: c, masker: v.access.Credentials.Masker(c.secrets...), traffic: traffic{report: report.New(nil)},
		output: head{limit: int(v.consoleLimit / 2)}, heard: map[topic]bool{}, running: make(chan struct{}), completed: make(chan struct{}),
	}
}

func (s *session) run() {
	// The VM ends at once, even while a slow sink holds up this goroutine.
	defer context.AfterFunc(s.life, s.machine.Kill)()
	ctx, cancel := context.WithCancel(s.life)
	inputs := make(chan guest.Input, 2)
	var hooks sync.WaitGroup
	hooks.Go(func() { s.answerHooks(ctx, inputs) })
	result, err := s.machine.Steer(ctx, listen(s.user, s.config), inputs, &lines{each: s.fromScript}, io.MultiWriter(&s.output, &lines{each: s.fromRunner}))
	cancel()
	hooks.Wait()
	if err != nil {
		s.finish(s.stopped(event.CauseVMLost, err))
		return
	}
	// Plain drops colour codes, which can join the halves of a secret.
	tail := text.Tail(s.masker.String(text.Plain(s.output.masked(s.masker))), maxMessage)
	s.finish(s.listener.end(result, s.isAdmitted(), s.terms.Program.Version, strings.TrimSpace(tail)))
}

func (s *session) fromRunner(line string) {
	if s.listener.hasJob {
		return
	}
	before := s.listener
	if s.listener.read(line); s.listener.listening && !before.listening {
		s.signals <- Signal{Listening: true}
	}
}

func (s *session) fromScript(line string) {
	word, rest, _ := strings.Cut(line, " ")
	t := topic(word)
	if s.heard[t] {
		return
	}
	switch t {
	case topicRunning:
		close(s.running)
	case topicStarted:
		// The runner's own lines come on another stream, and can be behind.
		if !s.listener.listening {
			s.signals <- Signal{Listening: true}
		}
		s.listener.listening, s.listener.hasJob = true, true
		s.signals <- Signal{Took: new(parseHint(rest))}
	case topicCompleted:
		close(s.completed)
	default:
		return
	}
	s.heard[t] = true
}

// answerHooks sends the two answers that there are. The first waits in the guest if its hook has not begun.
func (s *session) answerHooks(ctx context.Context, inputs chan<- guest.Input) {
	for admitted, completed := s.admitted, s.completed; ; {
		select {
		case <-admitted:
			admitted = nil
			inputs <- answer(topicStarted, greeting(s.terms, s.access), s.masker)
		case <-completed:
			completed = nil
			settling, cancel := context.WithTimeout(ctx, settleTime)
			s.machine.SettleNetwork(settling)
			cancel()
			inputs <- answer(topicCompleted, s.traffic.notices(s.terms, s.access.Hold.Service), s.masker)
		case <-ctx.Done():
			return
		}
	}
}

// network is the sink of the VM's gateway.
func (s *session) network(e event.Event) error {
	s.traffic.add(e)
	sink := s.sink
	if s.access.FailOnDenied && s.isAdmitted() && e.Denial() != event.ReasonHeld {
		sink = event.StopOnDenial(sink, s.stop)
	}
	err := sink(e)
	if why := s.cutOff(e); why != "" {
		s.stop(event.StopWith(event.Error, event.CauseLimit, "the runner can no longer reach GitHub: "+why))
	}
	return err
}

// cutOff names a limit after which the runner could only wait for its time to run out.
func (s *session) cutOff(e event.Event) string {
	if e.Denial() == event.ReasonEventLimit {
		return event.ReasonEventLimit.Explain() + "; raise " + event.NetworkEventsLimit
	}
	if c := e.Connection; c != nil && c.Reason == event.ReasonUpload {
		if host, err := policy.ParseHost(c.Host); err == nil && s.config.hosts.Connect(host, c.Port).Allowed() {
			return event.ReasonUpload.Explain() + "; raise the pool's cap on uploads, or that under limits"
		}
	}
	return ""
}

// stopped is the end for which the host stopped the VM, or else the one that err shows.
func (s *session) stopped(cause event.Cause, err error) End {
	outcome := machine.Fault(cause, err)
	if stop := (event.Stop{}); errors.As(context.Cause(s.life), &stop) {
		outcome = stop.Outcome
	}
	outcome.Message = text.Head(s.masker.String(text.Plain(s.masker.String(outcome.Message))), 2*maxMessage)
	return End{Exit: Stopped, Message: outcome.Message, Outcome: &outcome}
}

// finish kills the VM, emits its last events, and gives the last signal.
func (s *session) finish(end End) End {
	if s.isAdmitted() {
		s.endPhase(event.PhaseSteps, s.admittedAt)
	}
	began := time.Now()
	s.machine.Stop()
	s.emitConsole()
	s.endPhase(event.PhaseDestroy, began)

	// A pass needs a whole record, and the last denial can come as the VM ends.
	if stop := (event.Stop{}); errors.As(context.Cause(s.life), &stop) && (stop.Outcome.Cause == event.CauseRecord || stop.Outcome.Cause == event.CauseDenied) {
		end = s.stopped(stop.Outcome.Cause, stop)
	}
	// A job that fails while its actions are fetched never comes to the hook.
	if s.listener.hasJob && !s.heard[topicStarted] {
		s.signals <- Signal{Took: &Hint{}}
	}
	s.signals <- Signal{Ended: &end}
	close(s.signals)
	close(s.ended)
	return end
}

func (s *session) emitConsole() {
	var output string
	if len(s.output.data) > 0 {
		output = outputMark + s.output.masked(s.masker)
	}
	kernel := head{limit: max(int(s.consoleLimit)-len(output), 0)}
	var data []byte
	data, kernel.cut = s.machine.Console()
	if _, _ = kernel.Write(data); kernel.cut || s.output.cut {
		message := "the console was cut at " + s.consoleLimit.String() + ", of which the runner's own output may have half"
		s.emit(event.Event{Limit: &event.Limit{Setting: "limits.console", Message: message}})
	}
	s.emit(event.Event{Console: &event.Console{Data: []byte(kernel.masked(s.masker) + output)}})
}
