package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

func TestA24APoolWithControlAndWorkerApart(t *testing.T) {
	full(t)
	const secret = "the-pools-own-secret"
	dir, hub := t.TempDir(), must.Get(fakegithub.Start(t.TempDir()))
	t.Cleanup(func() {
		hub.Close()
		must.Equal(t, "what GitHub objected to", fmt.Sprint(hub.Violations()), "[]")
	})
	socket, certificate := dir+"/workers.sock", must.Get(outside.NewCertificate("tools.test"))
	// Only the worker has images and pins, and only control the pool, its secret and the App.
	worker := newSite(t, "ca_files: ["+must.Write(t, dir+"/tools.pem", string(certificate.PEM))+"], "+
		"resolve: {broker.test: 127.0.0.1, allowed.test: 127.0.0.1, forbidden.test: 127.0.0.1, tools.test: '127.0.0.1:8443'}",
		fmt.Sprintf("image_dir: %s\nworker: {control: ['unix://%s']}\n", borrowDefault(t).Dir, socket))
	control := &service{hub: hub, repo: must.Get(hub.AddRepository("acme/app")), site: &site{t: t, stateDir: t.TempDir()}}
	control.config = must.Write(t, dir+"/control.yml", fmt.Sprintf(`state_dir: %s
image_dir: %s/none
repositories: [acme/*]
workers: {socket: %s}
credentials: {deploy: {secret_file: %s, host: tools.test, methods: [GET], paths: [/**], repositories: [acme/app]}}
actions:
  pools:
    - org: acme
      labels: [firebreak]
      max: 1
      image: default
      memory: 512MiB
      disk: 256MiB
      start_timeout: 20m
      credentials: [deploy]
      egress: {allow: [allowed.test, {host: tools.test, methods: [GET]}]}
%s`, control.stateDir, dir, socket, must.Write(t, dir+"/secret", secret), hub.Config()))
	control.repo.SetVisibility(fakegithub.Private)
	archive := ocitest.Tar(ocitest.File("bin/Runner.Listener", stubListener))
	hub.EnableActions()
	hub.SetRelease(fakegithub.Release{Version: runnerVersion, Archive: archive})
	hub.SetJITConfig(func(fakegithub.Runner) string {
		return fakegithub.EncodeJITConfig(map[string][]byte{".runner": []byte(`{"ServerUrlV2": "http://broker.test/"}`), ".credentials_rsaparams": []byte(`{"d": "` + stubKey + `"}`)})
	})
	job := control.repo.Queue(fakegithub.Job{Labels: []string{"firebreak"}})

	server, atGate, gate, authorized := web(t), make(chan struct{}), make(chan struct{}), make(chan string, 1)
	server.Serve(listen("127.0.0.1:8443"), certificate)
	server.Mux.HandleFunc("/script", func(w http.ResponseWriter, _ *http.Request) {
		id := hub.Runners()[0].ID
		hub.SetOnline(id, true)
		hub.Take(id)
		_, _ = io.WriteString(w, fmt.Sprintf(`when=held; reach allowed.test
			GITHUB_RUN_ID=%d GITHUB_RUN_ATTEMPT=1 bash -e "$ACTIONS_RUNNER_HOOK_JOB_STARTED"
			curl -fsS allowed.test/gate; curl -fsS https://tools.test/deploy
			when=admitted; reach allowed.test; reach forbidden.test; curl -fsS broker.test/done`, job.RunID))
	})
	server.Mux.HandleFunc("/gate", func(_ http.ResponseWriter, r *http.Request) {
		close(atGate)
		select {
		case <-gate:
		case <-r.Context().Done():
		}
	})
	server.Mux.HandleFunc("/deploy", func(_ http.ResponseWriter, r *http.Request) { authorized <- r.Header.Get("Authorization") })
	server.Mux.HandleFunc("/done", func(http.ResponseWriter, *http.Request) { hub.Complete(job.ID, "success", "the log") })

	control.daemon = control.command("serve", "--role", "control").start().await("msg=listening")
	working := worker.command("serve", "--role", "worker").start()
	working.awaitThat("the job to be under way", func() bool {
		select {
		case <-atGate:
			return true
		default:
			return false
		}
	})
	must.Do(t, working.Process.Signal(syscall.SIGTERM))
	working.await("draining")
	close(gate)
	working.expectExit(0)
	must.Equal(t, "requests with a credential", len(authorized), 1)
	must.Contain(t, <-authorized, secret)

	var listed []struct{ ID, State, Conclusion string }
	control.daemon.awaitThat("a completed job", func() bool {
		must.Do(t, json.Unmarshal([]byte(control.jobs("list", "--json")), &listed))
		return len(listed) == 1 && listed[0].State == "completed"
	})
	must.Do(t, control.daemon.Process.Signal(syscall.SIGTERM))
	control.daemon.expectExit(0)
	id := listed[0].ID
	v, status := verify(t, []byte(control.output("audit export", id, "-o", "-")), control.output("audit key"))
	must.Equal(t, "the verdict", fmt.Sprintln(status, v.Status, v.TeardownConfirmed, v.Problem, listed[0].Conclusion), "0 valid true  success\n")
	must.Equal(t, "its program", v.Predicate.Job.Actions.ProgramDigest, fmt.Sprintf("sha256:%x", sha256.Sum256(archive)))
	must.Contain(t, control.jobs("logs", "--console", id), "held: missed allowed.test", "admitted: reached allowed.test", "admitted: missed forbidden.test")
	must.Equal(t, "registrations", len(hub.Runners()), 0)
	must.Contain(t, worker.output("runner show"), runnerVersion)

	secrets := append(hub.Tokens(), secret, stubKey)
	must.Lack(t, working.stderr.String(), secrets...)
	must.Do(t, filepath.WalkDir(worker.stateDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			must.Lack(t, string(must.Get(os.ReadFile(path))), secrets...)
		}
		return err
	}))
	must.Equal(t, "downloads of the runner", strings.Count(fmt.Sprint(hub.Requests()), fakegithub.ReleasesPath), 1)
}
