package poollink

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func lookup(name string) event.Event {
	return event.Event{Lookup: &event.Lookup{Host: name, Verdict: event.Allowed}}
}

func TestARunnerLivesAtTheOtherEnd(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must.Write(t, dir+"/s", "a secret for tests")
	c := must.Get(config.Parse("firebreak.yml", dir, []byte(`
credentials: {deploy: {secret_file: s, host: api.example.test, methods: [GET], paths: [/**], repositories: [acme/app]}}
registries: {npm: "https://npm.example.test/all"}
actions:
  pools:
    - {org: acme, labels: [a], max: 1, egress: {on_denied: fail, allow: ["*.example.test:22", {host: files.example.test, methods: [GET], paths: [/pub/**]}, preset: npm]}}`)))
	r := newRig(t, usualPace, nil)
	r.terms = runner.Terms{
		Pool: "a", Rights: c.Actions.Pools[0].Rights, Service: policy.Policy{must.Get(policy.ParseRule("git.example.test:443"))},
		Credentials: []string{"deploy"}, Private: []string{"the credential deploy"}, Observing: true, Limits: limits,
	}
	r.terms.Rights.Trial = policy.Policy{policy.Everything}
	r.terms.Registries = must.Get(preset.Expand(r.terms.Rights.Presets, c.Registries))
	r.host.offer.Registries, r.host.offer.Private = r.terms.Registries, []string{"the pinned host db.example.test"}
	want := r.host.offer
	want.Program.Drive = ""
	must.Equal(t, "the offer", fmt.Sprint(must.Get(r.Prepare(t.Context(), acme, r.terms))), fmt.Sprint(want))

	slot, secrets := r.reserve(), must.Get(c.Credentials.Load(r.terms.Credentials))
	var last atomic.Pointer[event.Phase]
	m := must.Get(slot.Boot(t.Context(), r.terms, secrets, func(e event.Event) error { last.Store(e.Phase); return nil }))
	v := <-r.host.vms
	r.terms.Program = release
	if !reflect.DeepEqual(v.terms, r.terms) || !reflect.DeepEqual(v.secrets, secrets) {
		t.Errorf("the worker got\n%+v and %v, want\n%+v", v.terms, v.secrets, r.terms)
	}
	_, lacks := r.Reserve(r.terms.Rights, false)
	must.Contain(t, lacks, "full")
	must.Lack(t, lacks, "\x1b")
	must.Eventually(t, "the status", func() bool { return r.Status().Wanted })

	must.Do(t, m.Start(t.Context(), github.JIT{RunnerID: 7, Encoded: "key"}))
	must.Equal(t, "its configuration", v.jit, github.JIT{RunnerID: 7, Encoded: "key"})
	v.signals <- runner.Signal{Listening: true}
	v.signals <- runner.Signal{Took: &runner.Hint{Repository: "acme/app", RunID: 5, RunAttempt: 1}}
	must.Equal(t, "it listens", (<-m.Signals()).Listening, true)
	must.Equal(t, "its hint", *(<-m.Signals()).Took, runner.Hint{Repository: "acme/app", RunID: 5, RunAttempt: 1})
	m.Admit()
	<-v.admitted
	must.Do(t, m.Destroy())
	must.Equal(t, "the last event, by the time that it is destroyed", last.Load().Name, event.PhaseDestroy)
	must.Equal(t, "its end", lastOf(m).Exit, runner.Done)
	slot.Release()
	must.Eventually(t, "its room to be free", func() bool { return !r.host.taken.Load() })
	r.Outdated("2.400.0")
	must.Equal(t, "what is outdated", <-r.host.outdated, "2.400.0")
}

func TestEachEventGetsItsOwnAnswerOnceItIsRecorded(t *testing.T) {
	t.Parallel()
	var recorded sync.Map
	_, v := newRig(t, usualPace, nil).booted(func(e event.Event) error {
		if e.Lookup == nil {
			return nil
		} else if strings.HasSuffix(e.Lookup.Host, "3") {
			return errors.New("no room for " + e.Lookup.Host)
		}
		time.Sleep(time.Millisecond)
		recorded.Store(e.Lookup.Host, e.Time)
		return nil
	})
	var all sync.WaitGroup
	for i := range 60 {
		all.Go(func() {
			name := fmt.Sprint("n", i)
			e := lookup(name)
			e.Time = time.Now().AddDate(i%3-1, 0, 0)
			err := v.sink(e)
			at, isRecorded := recorded.Load(name)
			if isRecorded != (err == nil) || err != nil && err.Error() != "no room for "+name || isRecorded && time.Since(at.(time.Time)).Abs() > time.Hour {
				t.Errorf("%s: the answer is %v, and the record has it at %v", name, err, at)
			}
		})
	}
	all.Wait()
}

func TestBothSidesGiveUpASilentLink(t *testing.T) {
	t.Parallel()
	r := newRig(t, pace{50 * time.Millisecond, 2 * time.Second}, nil)
	m, v := r.booted(discard)
	time.Sleep(r.pace.silence * 3 / 2)
	must.Do(t, v.sink(lookup("while nothing else was said")))
	r.cut.Store(true)
	must.Fail(t, v.sink(lookup("into the silence")), "link to control was lost")
	r.expectLost(m, v, "silent for 2s")
	must.Fail(t, <-r.left, "silent for 2s")
	must.Fail(t, <-r.left, "silent for 2s")
}

func TestAWorkerThatStopsDestroysItsRunners(t *testing.T) {
	t.Parallel()
	r := newRig(t, usualPace, nil)
	m, v := r.booted(discard)
	r.stopServe()
	r.expectLost(m, v, "the link was closed")
	slot, lacks := r.Reserve(r.terms.Rights, false)
	must.Equal(t, "a reservation afterwards", fmt.Sprint(slot, lacks), "<nil>it does not answer")
}

func TestAReservationThatIsNotAnsweredIsGivenUp(t *testing.T) {
	t.Parallel()
	r := newRig(t, usualPace, nil)
	r.host.stall = make(chan struct{})
	_, lacks := r.Reserve(r.terms.Rights, false)
	must.Equal(t, "what it lacks", lacks, "it does not answer")
	must.Equal(t, "the room that it shows", r.Status().Slots, 0)
	r.host.stall <- struct{}{}
	close(r.host.stall)
	_, lacks = r.Reserve(r.terms.Rights, false)
	must.Equal(t, "while it rests", lacks, "it does not answer")
	must.Eventually(t, "the late room to be given back", func() bool { return r.session.NumStreams() == 2 && !r.host.taken.Load() })
}

func TestABootEndsWithItsContext(t *testing.T) {
	t.Parallel()
	r := newRig(t, usualPace, nil)
	ctx, cancel := context.WithCancel(t.Context())
	r.host.boot = func(ctx context.Context) error {
		cancel()
		<-ctx.Done()
		return ctx.Err()
	}
	slot := r.reserve()
	_, err := slot.Boot(ctx, r.terms, nil, discard)
	must.Fail(t, err, "canceled")
	slot = r.reserve()
	r.terms.Program.Digest, r.terms.Program.Drive = "another", "/etc/shadow"
	_, err = slot.Boot(t.Context(), r.terms, nil, discard)
	must.Fail(t, err, "has not offered")
}

func TestAWorkerThatSaysWhatNoVMCanLosesTheRunner(t *testing.T) {
	t.Parallel()
	console := func(size int) event.Event { return event.Event{Console: &event.Console{Data: make([]byte, size)}} }
	emits := func(times int, e event.Event) func(*vm) {
		return func(v *vm) {
			for range times {
				_ = v.sink.Emit(e)
			}
		}
	}
	signals := func(all ...runner.Signal) func(*vm) {
		return func(v *vm) {
			for _, s := range all {
				v.signals <- s
			}
		}
	}
	ends := func(exit runner.Exit, o *event.Outcome) func(*vm) {
		return signals(runner.Signal{Ended: &runner.End{Exit: exit, Outcome: o}})
	}
	for name, c := range map[string]struct {
		act  func(*vm)
		why  string
		kept int32
	}{
		"an outcome as an event": {emits(1, event.Event{Finished: &event.Outcome{Conclusion: event.Success}}), "only control writes", 0},
		"a log":                  {emits(1, event.Event{Output: &event.Output{}}), "no runner has", 0},
		"artifacts":              {emits(1, event.Event{Blob: &event.Blob{Kind: event.JUnit}}), "no runner has", 0},
		"two consoles":           {emits(2, console(0)), "no runner has", 1},
		"a large console":        {emits(1, console(2000)), "limits.console", 0},
		"a huge message":         {emits(1, console(maxMessage)), "a message of", 0},
		"too many verdicts":      {emits(200, lookup("a")), "limits.network_events", 101},
		"listening twice":        {signals(runner.Signal{Listening: true}, runner.Signal{Listening: true}), "repeated", 0},
		"two jobs":               {signals(runner.Signal{Took: &runner.Hint{}}, runner.Signal{Took: &runner.Hint{}}), "repeated", 0},
		"a pass":                 {ends(runner.Stopped, &event.Outcome{Conclusion: event.Success}), "not one that a VM can have", 0},
		"control's cause":        {ends(runner.Stopped, &event.Outcome{Conclusion: event.Failure, Cause: event.CauseRefused}), "not one that a VM can have", 0},
		"an unknown exit":        {ends("other", nil), "not one that a VM can have", 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, usualPace, nil)
			var kept atomic.Int32
			m, v := r.booted(func(e event.Event) error {
				if e.Phase == nil { // which is the VM's own last event
					kept.Add(1)
				}
				return nil
			})
			c.act(v)
			go func() { _ = m.Destroy() }() // so that a runner that is not lost ends too
			r.expectLost(m, v, c.why)
			must.Equal(t, "events on the record", kept.Load(), c.kept)
		})
	}
}

func TestAWorkersWordsAreBoundedAndInert(t *testing.T) {
	t.Parallel()
	r := newRig(t, usualPace, nil)
	m, v := r.booted(discard)
	flood := strings.Repeat("\x1b[2J", 5000)
	v.signals <- runner.Signal{Took: &runner.Hint{Repository: "acme/../../orgs", RunID: 1, RunAttempt: 1}}
	v.signals <- runner.Signal{Ended: &runner.End{Exit: runner.Stopped, Message: flood, Outcome: new(event.Fault(event.CauseVMLost, flood))}}
	must.Equal(t, "the hint", *(<-m.Signals()).Took, runner.Hint{})
	end := lastOf(m)
	must.Equal(t, "the messages are bounded", len(end.Message+end.Outcome.Message) <= 2*maxText, true)
	must.Lack(t, end.Message+end.Outcome.Message, "\x1b")

	for _, offer := range []terms.Offer{
		{Program: program.Program{Version: "latest", Digest: release.Digest}},
		{Program: program.Program{Version: release.Version, Digest: flood}},
		{Program: release, Private: []string{"a\nb"}},
		{Program: release, Registries: []preset.Registry{{Kind: "other", Address: must.Get(preset.ParseAddress("https://a.example.test"))}}},
	} {
		r.host.offer = offer
		_, err := r.Prepare(t.Context(), acme, r.terms)
		must.Fail(t, err, "broke the pools' protocol")
	}
}

func TestAWorkerCanOpenNoConversation(t *testing.T) {
	t.Parallel()
	near, far := net.Pipe()
	session := must.Get(yamux.Server(far, muxConfig()))
	defer session.Close()
	go func() { _, _ = session.OpenStream() }()
	err := pace{time.Second, 10 * time.Second}.attend(t.Context(), near, Options{}, nil)
	must.Lack(t, err.Error(), "silent")
	must.Lack(t, err.Error(), "never spoke")
}

func TestNoReportCrashesItsReader(t *testing.T) {
	words := rapid.SampledFrom([]string{
		`null`, `{}`, `""`, `"done"`, `"stopped"`, `-1`, `true`, `[]`, `{"Exit":"stopped","Outcome":{}}`, `{"Repository":"a/b","RunID":-1}`, `{"verdict":"allowed"}`, `{"data":"AA=="}`,
	})
	object := func(t *rapid.T, keys ...string) string {
		var fields []string
		for _, key := range rapid.SliceOfN(rapid.SampledFrom(keys), 0, 2).Draw(t, "keys") {
			fields = append(fields, fmt.Sprintf("%q:%s", key, words.Draw(t, key)))
		}
		return "{" + strings.Join(fields, ",") + "}"
	}
	rapid.Check(t, func(t *rapid.T) {
		data := fmt.Appendf(nil, `{"signal":%s,"event":%s}`, object(t, "Listening", "Took", "Ended"), object(t, "lookup", "console", "blob", "finished", "time"))
		data = append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...)
		r, err := decode[report](bytes.NewReader(data[:len(data)-rapid.SampledFrom([]int{0, 0, 0, 1, 9}).Draw(t, "cut")]), maxText)
		if err != nil {
			return
		}
		if s, err := new(signalCheck).check(*r.Signal); err == nil && s.Ended != nil && (s.Ended.Exit == runner.Stopped) != (s.Ended.Outcome != nil) {
			t.Fatalf("it passed %s", must.Get(json.Marshal(s)))
		}
		if e, err := newEventCheck(discard, limits).check(r.Event); err == nil && (e.Lookup == nil) == (e.Console == nil) {
			t.Fatalf("it passed %s", r.Event)
		}
	})
}

// releases is a GitHub that offers an archive, under a token.
type releases struct {
	archive []byte
	broken  bool
	asked   []string
}

func (g *releases) RunnerDownloadFor(_ context.Context, s github.Scope, arch string) (github.Download, error) {
	g.asked = append(g.asked, s.Name+" "+arch)
	return github.Download{Version: "2.401.0", SHA256: "abc", URL: "https://files.example.test/signed", Token: "the-token"}, nil
}

func (g *releases) RunnerDeprecation(_ context.Context, _ github.Scope, version string) (github.Deprecation, error) {
	g.asked = append(g.asked, version)
	return github.Deprecation{Runtime: time.Unix(5, 0).UTC()}, nil
}

func (g *releases) OpenDownload(_ context.Context, d github.Download) (io.ReadCloser, error) {
	g.asked = append(g.asked, d.Token)
	body, writer := io.Pipe()
	go func() {
		_, err := writer.Write(g.archive)
		if g.broken {
			err = errors.New("it broke off")
		}
		writer.CloseWithError(err)
	}()
	return body, nil
}

func TestAWorkerGetsTheProgramAndNoToken(t *testing.T) {
	t.Parallel()
	gh, ctx := &releases{archive: bytes.Repeat([]byte("archive"), pieceSize/2)}, t.Context()
	r := newRig(t, usualPace, gh)
	_, err := r.programs.RunnerDownload(ctx, acme)
	must.Fail(t, err, "no control node")
	must.Get(r.Prepare(ctx, acme, r.terms))
	_, err = r.programs.OpenDownload(ctx, github.Download{})
	must.Fail(t, err, "protocol")
	_, err = r.programs.RunnerDeprecation(ctx, acme, "../../registration-token")
	must.Fail(t, err, "protocol")

	offer := must.Get(r.programs.RunnerDownload(ctx, github.Scope{Name: "other"}))
	must.Equal(t, "the offer", offer, github.Download{Version: "2.401.0", SHA256: "abc"})
	must.Equal(t, "the archive came", bytes.Equal(must.Get(io.ReadAll(must.Get(r.programs.OpenDownload(ctx, offer)))), gh.archive), true)
	must.Equal(t, "its expiry", must.Get(r.programs.RunnerDeprecation(ctx, acme, offer.Version)).Runtime.Unix(), 5)
	must.Equal(t, "what GitHub was asked", fmt.Sprint(gh.asked), "[acme arm64 the-token 2.401.0]")
	r.toWorker.mu.Lock()
	must.Equal(t, "the worker heard of them", bytes.Contains(r.toWorker.heard, []byte("the-token")) || bytes.Contains(r.toWorker.heard, []byte("signed")), false)
	r.toWorker.mu.Unlock()

	gh.broken = true
	_, err = io.ReadAll(must.Get(r.programs.OpenDownload(ctx, offer)))
	must.Fail(t, err, "it broke off")
	for range 2 * questionsAtOnce {
		_, err = r.programs.RunnerDownload(ctx, acme)
	}
	must.Fail(t, err, "too often")
}
