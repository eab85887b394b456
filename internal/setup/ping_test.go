package setup_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

var forged = "sha256=" + strings.Repeat("0", 64)

func TestLostPingIsAskedForAgain(t *testing.T) {
	w := newWorld(t)
	p := w.setup()
	comeback := w.create(p)
	w.hub.Lose("ping", []byte(pingPayload))
	w.hub.Lose("installation", []byte("{}"))
	w.get(comeback)
	p.exits(0, `"timed out"`, "firewall", confirmed)
	must.Equal(t, "redeliveries", w.requests("/attempts"), 1)
}

func TestEarlyPingsAreBounded(t *testing.T) {
	w := newWorld(t)
	p := w.setup()
	comeback := w.create(p)
	w.ping()
	for range 20 {
		w.post("http://"+w.listen, pingPayload, forged)
	}
	must.Equal(t, "a large one", w.post("http://"+w.listen, strings.Repeat(" ", 33<<10), forged), http.StatusServiceUnavailable)
	w.get(comeback)
	p.exits(0, confirmed)
	must.Equal(t, "redeliveries of the ping that was pushed out", w.requests("/attempts"), 1)
}

func TestForgedPingConfirmsNothing(t *testing.T) {
	w := newWorld(t)
	p := w.setup("--ping-wait", "300ms")
	comeback := w.create(p)
	w.post("http://"+w.listen, pingPayload, forged)
	w.get(comeback)
	must.Lack(t, p.exits(1, "no ping came", "/installations/new", "To repeat this check"), confirmed)
	w.load()
}

func TestOnlyThePingIsAcknowledged(t *testing.T) {
	w := newWorld(t)
	p := w.setup()
	w.get(w.create(p))
	must.Eventually(t, "the check to start", func() bool { return w.requests("/deliveries") > 0 })
	must.Fail(t, fakegithub.Deliver(t.Context(), "http://"+w.listen+"/webhook", "star", []byte("{}")), "503")
	must.Equal(t, "a forged ping", w.post("http://"+w.listen, pingPayload, forged), http.StatusUnauthorized)
	must.Equal(t, "a signed ping", w.post("http://"+w.listen, pingPayload, ""), http.StatusAccepted)
	p.exits(0, confirmed)
}

func answering(t *testing.T, status int) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
	t.Cleanup(server.Close)
	return server.URL
}

func TestRunningAgainRepeatsTheCheck(t *testing.T) {
	w := newWorld(t)
	w.configure("")
	before, again := read(w.config), func() *process { return w.overPipes("setup", "--config", w.config) }
	w.hub.Lose("star", []byte("{}"))
	again().exits(0, "GitHub's star arrived, correctly signed.")
	w.hub.Lose("ping", []byte(pingPayload))
	again().exits(0, confirmed)

	for hook, want := range map[string]string{
		"http://" + freeAddress(t): `"failed to connect to host" (0); check that DNS`,
		answering(t, 502):          "a proxy in front cannot reach " + w.listen,
		answering(t, 404):          "something else answered",
		answering(t, 202):          "something else answered",
		answering(t, 308):          "no redirect",
	} {
		w.hub.SetHook(hook)
		again().exits(1, "did not arrive", want)
	}
	w.hub.SetHook("http://" + w.listen + "/webhook")
	must.Write(t, w.load().GitHub.WebhookSecretFile, "another")
	again().exits(1, "401", "webhook secret must be")
	must.Equal(t, "configuration", read(w.config), before)
	must.Equal(t, "Apps registered", len(w.hub.Manifests()), 0)
}

// The daemon needs a VM to start, so another run of setup holds its address here, and the test its lock.
func TestCheckWhileTheDaemonRuns(t *testing.T) {
	w := newWorld(t)
	holder := w.setup("--config", "other.yml")
	holder.formURL()
	w.configure("")
	w.ping()
	w.overPipes("setup", "--config", w.config).exits(1, "address already in use")

	defer must.Get(filelock.Try(w.dir + "/daemon.lock")).Close()
	w.hub.SetFault(func(r *http.Request) (f fakegithub.Fault) {
		if strings.HasSuffix(r.URL.Path, "/attempts") {
			f.Status = http.StatusAccepted // and nothing is sent, so only the earlier successes are on record
		}
		return f
	})
	w.overPipes("setup", "--config", w.config, "--ping-wait", "300ms").exits(1, "has not sent it again")
	w.hub.SetFault(nil)
	w.overPipes("setup", "--config", w.config).exits(0, "daemon is running", confirmed)
	w.setup("--force", "--state-dir", w.dir).exits(1, "stop it while")
	for _, status := range []int{200, 401} {
		w.hub.SetHook(answering(t, status))
		w.overPipes("setup", "--config", w.config).exits(1, fmt.Sprintf("(%d)", status))
	}
	must.Do(t, holder.cmd.Process.Signal(syscall.SIGTERM))
	holder.exits(1)
}
