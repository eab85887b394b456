package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

// stubListener stands in for Runner.Listener. It runs what the host that only its configuration names tells it to.
const stubListener = `#!/bin/bash
echo "2031-01-15 10:00:00Z: Listening for Jobs"
export GITHUB_REPOSITORY=acme/app GITHUB_RUN_ID=12 GITHUB_RUN_ATTEMPT=3
reach() { if curl -fsS -m 60 -o /dev/null "http://$1/"; then echo "$when: reached $1"; else echo "$when: missed $1"; fi; }
eval "$(curl -fsS http://broker.test/script)"
`

const stubKey = "cHJpdmF0ZS1leHBvbmVudC1vZi10aGUtcnVubmVy"

// stubPool boots VMs whose program is stubListener.
type stubPool struct {
	host   *machine.Host
	terms  runner.Terms
	jit    github.JIT
	script atomic.Value
	// probed gets a value when a script asks for /probed.
	probed chan struct{}
}

func newStubPool(t *testing.T) *stubPool {
	s := newSite(t, "resolve: {broker.test: 127.0.0.1, service.test: 127.0.0.1, allowed.test: 127.0.0.1}", "limits: {console: 256KiB}")
	p := &stubPool{host: s.host(), probed: make(chan struct{}, 1)}
	w := web(t)
	w.Mux.HandleFunc("/script", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, p.script.Load().(string)) })
	w.Mux.HandleFunc("/probed", func(http.ResponseWriter, *http.Request) { p.probed <- struct{}{} })

	archive := ocitest.Tar(ocitest.File("bin/Runner.Listener", stubListener))
	own := *p.host.Config
	own.ImageDir = t.TempDir()
	stub, err := program.Import(t.Context(), &own, bytes.NewReader(archive), "2.324.0", fmt.Sprintf("%x", sha256.Sum256(archive)))
	must.Do(t, err)

	p.terms = runner.Terms{Pool: "linux", Rights: p.host.Config.Jobs.Defaults, Service: policy.Policy{must.Get(policy.ParseRule("service.test"))}, Program: stub}
	p.terms.Rights.Egress = policy.Policy{must.Get(policy.ParseRule("allowed.test"))}
	p.jit.Encoded = base64.StdEncoding.EncodeToString(must.Get(json.Marshal(map[string][]byte{
		".runner": []byte(`{"ServerUrlV2": "http://broker.test/"}`), ".credentials_rsaparams": []byte(`{"d": "` + stubKey + `"}`),
	})))
	return p
}

type stubRunner struct {
	*runner.VM
	t      *testing.T
	events outside.Events
}

func (p *stubPool) start(t *testing.T, terms runner.Terms, script string) *stubRunner {
	p.script.Store(script)
	r := &stubRunner{t: t}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // which the VM outlives
	var err error
	r.VM, err = runner.Boot(ctx, p.host, terms, must.Get(p.host.Config.Credentials.Load(terms.Credentials)), r.events.Sink)
	must.Do(t, err)
	t.Cleanup(func() {
		if must.Do(t, r.Destroy()); t.Failed() {
			t.Logf("%.6000s", r.printed())
		}
	})
	must.Do(t, r.Start(ctx, p.jit))
	must.Equal(t, "the first signal", <-r.Signals(), runner.Signal{Listening: true})
	return r
}

func (r *stubRunner) end(want runner.Exit) (end runner.End) {
	r.t.Helper()
	for signal := range r.Signals() {
		if signal.Ended != nil {
			end = *signal.Ended
		}
	}
	if end.Exit != want {
		r.t.Fatalf("want the exit %s, got %+v", want, end)
	}
	return end
}

func (r *stubRunner) printed() string {
	for _, e := range r.events.All() {
		if e.Console != nil {
			_, printed, _ := strings.Cut(string(e.Console.Data), "What GitHub's runner printed")
			return printed
		}
	}
	return ""
}

func TestA24AStubListenerIsHeldUntilItsJobIsAdmitted(t *testing.T) {
	full(t)
	p := newStubPool(t)
	t.Run("a job", func(t *testing.T) {
		r := p.start(t, p.terms, `
			{ bash -e "$ACTIONS_RUNNER_HOOK_JOB_STARTED" && touch /tmp/begun; } &
			when=held; reach service.test; reach allowed.test
			[ -e /tmp/begun ] || echo "the hook holds"
			curl -s http://service.test/probed
			wait
			when=admitted; reach service.test; reach allowed.test; reach denied.test; reach denied.test; reach allowed.test:8080
			touch "$RUNNER_TOOL_CACHE/tool" ./.runner && echo "$(id -un) can write, at home in $HOME"
			echo "$ACTIONS_RUNNER_INPUT_JITCONFIG"; base64 -d <<<"$ACTIONS_RUNNER_INPUT_JITCONFIG"; echo
			bash -c 'sleep 1; :' `+stubKey+`; echo `+stubKey+`
			echo last >/dev/udp/198.18.9.9/123; : <>/dev/tcp/198.18.9.9/22
			bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"
			head -c 4000000 /dev/zero`)
		must.Equal(t, "the hint", *(<-r.Signals()).Took, runner.Hint{Repository: "acme/app", RunID: 12, RunAttempt: 3})
		<-p.probed
		r.Admit()
		r.end(runner.Done)
		const warning = "\n::warning title=Firebreak::Firebreak denied "
		must.Contain(t, r.printed(),
			"held: reached service.test", "held: missed allowed.test", "the hook holds", "in the pool linux",
			"admitted: reached service.test", "admitted: reached allowed.test", "admitted: missed denied.test", "runner can write, at home in /home/runner",
			warning+"denied.test: no rule allows this host. To allow it, the operator adds this under egress.allow of the pool linux: - denied.test\n",
			"linux: - allowed.test:8080\n", warning+"198.18.9.9:22", warning+"udp packets to 198.18.9.9, port 123")
		must.Equal(t, "warnings of one host", strings.Count(r.printed(), warning+"denied.test"), 1)
		must.Equal(t, "the flood was cut", r.events.Count(outside.Limit("limits.console")) == 1 && len(r.printed()) < 256<<10, true)

		all := string(must.Get(json.Marshal(r.events.All())))
		must.Contain(t, all, `"machine":`, `"usage":`, `"guest_claim":`)
		must.Lack(t, all, "sleep 1; :", `"output":`, `"step_started":`, `"finished":`)
		must.Lack(t, all+r.printed(), stubKey, p.jit.Encoded[:40], base64.StdEncoding.EncodeToString([]byte(`{"d": "` + stubKey))[:32])
	})
	t.Run("on_denied counts from the admission", func(t *testing.T) {
		terms := p.terms
		terms.Rights.FailOnDenied = true
		r := p.start(t, terms, `reach early.test; reach 198.18.9.9; curl -s http://service.test/probed; bash -e "$ACTIONS_RUNNER_HOOK_JOB_STARTED"; reach late.test; sleep 3600`)
		select {
		case <-p.probed:
		case <-r.Signals():
		}
		r.Admit()
		end := r.end(runner.Stopped)
		must.Equal(t, "the cause", end.Outcome.Cause, event.CauseDenied)
		must.Contain(t, end.Message, "late.test")
	})
	t.Run("B16 an outdated version", func(t *testing.T) {
		r := p.start(t, p.terms, `echo "An error occured: Runner version v2.324.0 is deprecated and cannot receive messages." >&2; exit 1`) //nolint:misspell // the runner's spelling
		must.Contain(t, r.end(runner.Outdated).Message, "version 2.324.0", "cannot receive messages")
	})
	t.Run("a VM that dies", func(t *testing.T) {
		r := p.start(t, p.terms, `sleep 3600`)
		for _, vmm := range inventory.VMMs() {
			if group, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", vmm.PID)); strings.Contains(string(group), r.events.All()[0].Machine.ID) {
				must.Do(t, syscall.Kill(vmm.PID, syscall.SIGKILL))
			}
		}
		must.Equal(t, "the cause", r.end(runner.Stopped).Outcome.Cause, event.CauseVMLost)
	})
	t.Run("a VM that is destroyed", func(t *testing.T) {
		r := p.start(t, p.terms, `sleep 3600`)
		must.Do(t, r.Destroy())
		must.Equal(t, "the conclusion", r.end(runner.Stopped).Outcome.Conclusion, event.Cancelled)
		must.Fail(t, r.Start(t.Context(), p.jit), "destroyed")
	})
}
