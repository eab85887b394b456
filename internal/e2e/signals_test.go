package e2e

import (
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestReloadAndDrain(t *testing.T) {
	s := newService(t, t.TempDir(), "jobs: {test: {cpus: 2, egress: {allow: [allowed.test, forbidden.test]}, steps: [{run: make}]}}", "")
	server, gate := web(t), make(chan struct{})
	server.Mux.HandleFunc("/gate", func(http.ResponseWriter, *http.Request) { <-gate })
	reload := func(content, logged string) {
		must.Write(t, s.config, content)
		must.Do(t, s.daemon.Process.Signal(syscall.SIGHUP))
		s.daemon.await(logged)
	}
	original := string(must.Get(os.ReadFile(s.config)))
	reload(strings.Replace(original, "ceiling: ['*']", "ceiling: [allowed.test]", 1), `msg="policy reloaded"`)
	reload(original+"approvel: never\n", "the old policy stays in force")
	must.Write(t, s.config, original) // for the commands
	must.Equal(t, "reloads in the audit log", strings.Count(s.output("audit log"), "daemon.reload"), 1)

	running := s.open(1, "test", `curl -sS forbidden.test || true; echo "at the $(echo gate)"; curl -fsS allowed.test/gate`)
	s.follow(running).await("at the gate")
	must.Do(t, s.daemon.Process.Signal(syscall.SIGTERM))
	s.daemon.await("draining")
	later := s.open(2, "test", "sleep 999")
	s.await(later, "queued")
	close(gate)
	s.daemon.expectExit(0)
	s.expectCheck(running, "success", "| `forbidden.test` | denied", "sealed as")
	must.Equal(t, "jobs that started", strings.Count(s.daemon.stderr.String(), "job started"), 1)

	// A second signal does not wait, and costs the job nothing.
	s.start()
	s.daemon.await("job started")
	must.Do(t, s.daemon.Process.Signal(syscall.SIGTERM))
	s.daemon.await("draining")
	must.Do(t, s.daemon.Process.Signal(syscall.SIGTERM))
	s.daemon.expectExit(0)
	must.Contain(t, s.jobs("list", "--limit", "1"), "queued")
}
