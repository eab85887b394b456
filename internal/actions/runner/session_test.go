package runner

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	listening  = "2031-01-15 10:00:00Z: Listening for Jobs\n"
	deprecated = "An error occurred: Runner version v2.324.0 is deprecated and cannot receive messages.\n"
)

// newListening returns a session that has no machine.
func newListening(t *testing.T, events *outside.Events) *session {
	c := must.Get(configure(encode(`{"ServerUrl":"https://broker.test"}`, "")))
	return newSession(newVM(t.Context(), Terms{Pool: "linux"}, machine.Access{}, units.KiB, events.Sink), c)
}

func TestB16OnlyARunnerWithoutAJobCanBeOutdated(t *testing.T) {
	for _, c := range []struct {
		output, script string
		code           int
		admitted       bool
		want           Exit
	}{
		{output: listening, want: Done},
		{output: listening + deprecated, code: 1, want: Outdated},
		{output: "An error occured: in other words\n", code: 1, want: Outdated}, //nolint:misspell // the runner's spelling
		{output: "Runner update in progress, do not shutdown runner.\n", code: 2, want: Outdated},
		{code: 3, want: Outdated}, {code: 4, want: Outdated}, {code: 7, want: Outdated},
		{output: "An error occurred: no such runner\n", code: 1, want: Failed},
		{code: 2, want: Failed}, {code: 5, want: Failed}, {code: 134, want: Failed},
		{output: deprecated, code: 7, admitted: true, want: Failed},
		{output: deprecated, script: "started\n", code: 7, want: Failed},
		{output: "2031-01-15 10:00:01Z: Running job: a\n" + deprecated, code: 7, want: Failed},
	} {
		s := newListening(t, new(outside.Events))
		_, _ = io.WriteString(&lines{each: s.fromRunner}, c.output)
		_, _ = io.WriteString(&lines{each: s.fromScript}, c.script)
		must.Equal(t, fmt.Sprintf("%+v", c), s.listener.end(guest.Result{ExitCode: c.code}, c.admitted, "2.324.0", c.output).Exit, c.want)
	}
}

func TestAFailureSaysWhy(t *testing.T) {
	const icu = "Couldn't find a valid ICU package installed on the system."
	must.Contain(t, listener{}.end(guest.Result{ExitCode: 134}, false, "", icu).Message, "status 134", "image lacks a library", icu)
	must.Contain(t, listener{}.end(guest.Result{ExitCode: 137, OutOfMemory: true}, true, "", "").Message, `raise the pool's "memory"`)
}

func TestAHintIsCheckedForItsForm(t *testing.T) {
	must.Equal(t, "a good one", parseHint("Acme_x/a.b-c 90071992547409931 2"), Hint{"Acme_x/a.b-c", 90071992547409931, 2})
	for _, bad := range []string{"", "a/b 1", "a/b 0 1", "a/b -1 1", "a/.. 1 1", "../b 1 1", "a/b/c 1 1", "a/b?x 1 1", "a/b 1 1\n", "a/b 99999999999999999999 1"} {
		must.Equal(t, bad, parseHint(bad), Hint{})
	}
}

func TestAFloodGivesEachSignalOnceAndIsNotKept(t *testing.T) {
	words := []string{"\n", "\n", " ", "running", "started", "completed", "a/b 1 1", listening, "\n" + listening, strings.Repeat("x", 5000)}
	for seed := range uint64(50) {
		random, s := rand.New(rand.NewPCG(seed, 0)), newListening(t, new(outside.Events))
		s.signals = make(chan Signal, 2000)
		streams := []*lines{{each: s.fromRunner}, {each: s.fromScript}}
		for range 1000 {
			stream := streams[random.IntN(2)]
			_, _ = io.WriteString(io.MultiWriter(stream, &s.output), words[random.IntN(len(words))])
			must.Equal(t, "the line is bounded", len(stream.line) <= maxLine, true)
		}
		must.Equal(t, "kept", len(s.output.data), 512)
		must.Equal(t, "signals", len(s.signals), 2)
		must.Equal(t, "in order", (<-s.signals).Listening && (<-s.signals).Took != nil, true)
		for heard := range s.heard {
			must.Contain(t, "running started completed", string(heard))
		}
	}
}

func TestOutputThatIsCutShowsNoPartOfASecret(t *testing.T) {
	h := head{limit: 20}
	_, _ = io.WriteString(&h, "one\n"+key)
	must.Equal(t, "kept", h.masked(mask.New(key)), "one\n")
}

func lookup(host string, reason event.Reason) event.Event {
	return event.Event{Lookup: &event.Lookup{Host: host, Verdict: event.Denied, Reason: reason}}
}

func connection(id int64, host string, port uint16, reason event.Reason) event.Event {
	c := event.Connection{ID: id, Host: host, Port: port, Verdict: event.Denied, Reason: reason}
	if reason == event.ReasonRule {
		c.Verdict = event.Allowed
	}
	return event.Event{Connection: &c}
}

func TestWhatStopsARunner(t *testing.T) {
	for name, c := range map[string]struct {
		e                      event.Event
		admitted, fail, broken bool
		want                   event.Cause
	}{
		"a denial":                      {e: lookup("a.test", event.ReasonNoRule), admitted: true},
		"on_denied":                     {e: lookup("a.test", event.ReasonNoRule), admitted: true, fail: true, want: event.CauseDenied},
		"on_denied while held":          {e: connection(1, "192.0.2.1", 80, event.ReasonLiteral), fail: true},
		"on_denied, judged while held":  {e: lookup("a.test", event.ReasonHeld), admitted: true, fail: true},
		"a record that fails":           {e: lookup("a.test", event.ReasonHeld), broken: true, want: event.CauseRecord},
		"too many events":               {e: event.Event{Limit: &event.Limit{Setting: event.NetworkEventsLimit}}, want: event.CauseLimit},
		"the cap on uploads, at GitHub": {e: connection(1, "broker.test", 443, event.ReasonUpload), want: event.CauseLimit},
		"the cap on uploads, elsewhere": {e: connection(1, "a.test", 443, event.ReasonUpload)},
	} {
		var events outside.Events
		s := newListening(t, &events)
		if s.access.FailOnDenied = c.fail; c.admitted {
			s.Admit()
		}
		if c.broken {
			events.Break(io.ErrShortWrite)
		}
		_ = s.network(c.e)
		stop, _ := context.Cause(s.life).(event.Stop) //nolint:errorlint // it is never wrapped
		must.Equal(t, name, stop.Outcome.Cause, c.want)
	}
}

func told(t *testing.T, observing bool, events ...event.Event) string {
	s := newListening(t, new(outside.Events))
	for _, e := range events {
		must.Do(t, s.network(e))
	}
	s.terms.Observing = observing
	return string(answer(topicCompleted, s.traffic.notices(s.terms, s.config.hosts), s.masker).Data)
}

func TestTheLogHasEachDenialOnceWithItsRule(t *testing.T) {
	request := event.Event{Request: &event.Request{Host: "c.test", Port: 443, Method: "PUT", Path: "/a%20b", Verdict: event.Denied, Reason: event.ReasonMethod}}
	const warning, add = "completed ::warning title=Firebreak::Firebreak denied ", " To allow it, the operator adds this under egress.allow of the pool linux: - "
	must.Equal(t, "the answer", told(t, false,
		lookup("a.test", event.ReasonNoRule), lookup("a.test", event.ReasonNoRule), connection(1, "b.test", 22, event.ReasonPort), request, request,
		connection(2, "d.test", 443, event.ReasonRule), event.Event{Closed: &event.Closed{ID: 2, Refused: event.ReasonUpload}}, connection(3, "d.test", 443, event.ReasonTooManyOpen),
	), warning+"a.test: no rule allows this host."+add+"a.test\n"+
		warning+"b.test:22: no rule allows this port."+add+"b.test:22\n"+
		warning+"PUT c.test:443/a%2520b: no rule allows this method."+add+`{host: "c.test", methods: [PUT], paths: ["/a%2520b"]}`+"\n"+
		warning+"d.test:443: the job has sent as much as it may.\ncompleted\n")
	must.Equal(t, "without any", told(t, false, connection(1, "a.test", 443, event.ReasonRule)), "completed Firebreak denied nothing.\ncompleted\n")
}

func TestAnObservedJobIsToldWhatItReached(t *testing.T) {
	must.Equal(t, "the answer", told(t, true,
		connection(1, "broker.test", 443, event.ReasonRule), connection(2, "a.test", 443, event.ReasonRule), connection(3, "a.test", 80, event.ReasonRule), connection(4, "a.test", 22, event.ReasonRule),
	), "completed Firebreak observed this job. Hosts that it reached beyond GitHub's: 2\ncompleted - a.test\ncompleted - a.test:22\ncompleted\n")
}

func TestDenialsAreBoundedAndForgeNoCommand(t *testing.T) {
	var events []event.Event
	for i := range 2 * maxEntries {
		events = append(events, lookup(fmt.Sprint(i, key, "\n::add-mask::a\rcompleted\n%0A###[error]b\u2028", strings.Repeat("%", 900)), event.ReasonBadName))
	}
	got := told(t, false, events...)
	must.Contain(t, got, fmt.Sprint(maxEntries-maxListed, " more"), "too many hosts")
	must.Lack(t, got, key, "\n::", "\r", "%0A", "##[", "\u2028")
	must.Equal(t, "lines", strings.Count(got, "\n"), maxListed+3)
	must.Equal(t, "it is short", len(got) < 100<<10, true)
}

func TestTheGreetingSaysWhereRequestRulesCountForNothing(t *testing.T) {
	rule := func(s string) policy.Rule { return must.Get(policy.ParseRule(s)) }
	var access machine.Access
	access.Requests, access.Hold.Service = policy.Requests{{Host: rule("hub.test")}, {Host: rule("inside.test")}}, policy.Policy{rule("hub.test")}
	got := string(answer(topicStarted, greeting(Terms{Pool: "linux"}, access), mask.Masker{}).Data)
	must.Contain(t, got, "pool linux", "what the runner itself needs: hub.test\n")
	must.Lack(t, got, "inside.test")
}
