package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/bucket"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/rig/smalldisk"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// watched is a control node with metrics and a log in JSON. It needs no VM.
type watched struct {
	t               *testing.T
	hub             *fakegithub.Server
	file, logFile   string
	daemon          *exec.Cmd
	public, private string
}

func newWatched(t *testing.T, stateDir, more string) *watched {
	dir := t.TempDir()
	w := &watched{t: t, hub: must.Get(fakegithub.Start(t.TempDir())), logFile: dir + "/log"}
	t.Cleanup(w.hub.Close)
	w.file = must.Write(t, dir+"/firebreak.yml", w.hub.Config()+"\nstate_dir: "+stateDir+
		"\nimage_dir: images\nlisten: 127.0.0.1:0\nrepositories: [acme/*]\napproval: never\nmetrics: {listen: '127.0.0.1:0'}\nlog: {format: json}\n"+more)
	return w
}

func (w *watched) start() {
	log := must.Get(os.Create(w.logFile))
	defer log.Close()
	w.daemon = exec.CommandContext(w.t.Context(), "firebreak", "serve", "--role", "control", "--config", w.file)
	w.daemon.Stdout, w.daemon.Stderr = log, log
	must.Do(w.t, w.daemon.Start())
	w.t.Cleanup(func() {
		_ = w.daemon.Wait()
		w.t.Logf("%.4000s", must.Get(os.ReadFile(w.logFile)))
	})
	w.public, w.private = "http://"+w.await("listening").Address, "http://"+w.await("serving metrics").Address
	w.hub.SetHook(w.public + "/webhook")
}

type logLine struct{ Time, Level, Msg, Address, Job, Kind string }

// await fails on any line that is not one object.
func (w *watched) await(message string) (found logLine) {
	w.t.Helper()
	must.Eventually(w.t, message, func() bool {
		for text := range strings.Lines(string(must.Get(os.ReadFile(w.logFile)))) {
			var line logLine
			if err := json.Unmarshal([]byte(text), &line); strings.HasSuffix(text, "\n") && (err != nil || line.Time == "" || line.Level == "") {
				w.t.Fatalf("%q is no entry", text)
			} else if strings.Contains(line.Msg, message) {
				found = line
			}
		}
		return found.Msg != ""
	})
	return found
}

func (w *watched) get(url string) string {
	reply, err := http.DefaultClient.Do(must.Get(http.NewRequestWithContext(w.t.Context(), http.MethodGet, url, nil)))
	must.Do(w.t, err)
	defer reply.Body.Close()
	return fmt.Sprint(reply.StatusCode, " ", string(must.Get(io.ReadAll(reply.Body))))
}

func (w *watched) shows(series ...string) {
	w.t.Helper()
	for _, s := range series {
		must.Eventually(w.t, s, func() bool { return strings.Contains(w.get(w.private+"/metrics"), "\nfirebreak_"+s) })
	}
}

func (w *watched) readiness(want string) {
	w.t.Helper()
	for _, listener := range []string{w.public, w.private} {
		must.Eventually(w.t, want, func() bool { return w.get(listener+"/readyz") == want })
	}
}

func (w *watched) run(args ...string) string {
	cmd := exec.CommandContext(w.t.Context(), "firebreak", append(args, "--config", w.file)...)
	out, _ := cmd.CombinedOutput()
	return fmt.Sprintf("%sexit %d", out, cmd.ProcessState.ExitCode())
}

// queue has a pull request's job wait, as there is no worker.
func (w *watched) queue() *fakegithub.Repository {
	repo, file := must.Get(w.hub.AddRepository("acme/app")), fakegithub.Files{jobfile.Name: "jobs: {test: {steps: [{run: make}]}}"}
	pr := must.Get(repo.Push(1, must.Get(repo.Commit("refs/heads/main", "", file)), file))
	pr.Action = "opened"
	must.Do(w.t, w.hub.Send("pull_request", repo.Payload(repo.Update(pr))))
	must.Equal(w.t, "the line has its job", w.await("job planned").Job != "", true)
	return repo
}

func staleMirror(t *testing.T, path string) {
	must.Write(t, path+"/objects/pack/pack-1.pack", strings.Repeat("x", 2<<20))
	must.Do(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
}

func TestControlIsWatched(t *testing.T) {
	dir := smalldisk.Mount(t, 64*units.MiB)
	if dir == "" {
		return
	}
	w := newWatched(t, dir, "limits: {disk_budget: 1MiB, free_disk: 8MiB, log: 1MiB, console: 1MiB, artifacts: 1MiB, network_events: 100, processes: 0}\n")
	staleMirror(t, dir+"/mirrors/999.git")
	w.start()
	must.Equal(t, "collected at the start", w.await("removed to make room").Kind, "mirrors")
	w.readiness("200 ok\n")
	must.Lack(t, w.get(w.public+"/metrics"), "firebreak_")
	must.Contain(t, w.get(w.private+"/webhook"), "404")

	repo := w.queue()
	w.get(w.public + "/webhook")
	w.shows(`deliveries_total{result="stored"} 1`, `deliveries_total{result="malformed"} 1`, `jobs_queued{reason="worker"} 1`, "plans_pending 0", "checks_pending 0",
		"disk_budget_bytes 1.048576e+06", `disk_stored_bytes{kind="mirrors"} 0`, "build_info")
	must.Lack(t, w.get(w.private+"/metrics"), "acme", `source="workers"} 1`, `source="siem"} 1`, `source="pools"} 1`)

	// The command, beside the daemon.
	needed := fmt.Sprintf("%s/mirrors/%d.git", dir, repo.ID)
	staleMirror(t, dir+"/mirrors/998.git")
	must.Do(t, os.Chtimes(needed, time.Time{}, time.Now().Add(-2*time.Hour)))
	must.Contain(t, w.run("disk"), "mirrors    2 ", "snapshots", "of 1MiB (limits.disk_budget)")
	out := w.run("disk", "--collect", "--json", "--role", "control")
	must.Contain(t, out, `"name": "998.git"`, `"items": 1`, "exit 0")
	must.Lack(t, out, "snapshots")
	must.Get(os.Stat(needed))

	must.Contain(t, w.run("doctor", "--role", "control"), "ok    database", "ok    state", "exit 0")
	must.Contain(t, w.run("doctor", "--role", "control", "--strict"), "warn  sign-in", "exit 1")
	must.Lack(t, w.run("doctor", "--role", "control"), "back end", "SMT")

	smalldisk.Fill(t, dir+"/filler", 16*units.MiB)
	w.readiness("503 disk: it is too full for a job\n")
	w.shows(`unready{reason="disk"} 1`, `jobs_queued{reason="paused"} 1`)
	must.Equal(t, "health", w.get(w.public+"/healthz"), "200 ok\n")
	must.Contain(t, w.run("doctor", "--role", "control"), "FAIL  state      a job's record needs", "exit 1")
	must.Do(t, os.Remove(dir+"/filler"))
	w.readiness("200 ok\n")

	must.Write(t, w.file, "listen: [")
	must.Do(t, w.daemon.Process.Signal(syscall.SIGHUP))
	w.shows("config_reload_failed 1")
	w.await("was not reloaded")
}

func TestTheErrorThatEndsTheDaemonIsJSONToo(t *testing.T) {
	w := newWatched(t, must.Write(t, t.TempDir()+"/a file", ""), "")
	out, status, _ := strings.Cut(w.run("serve", "--role", "control"), "exit ")
	must.Write(t, w.logFile, out)
	must.Equal(t, "level and status", w.await("the daemon has stopped").Level+status, "error1")
}

func TestAFleetsNodeIsNotReadyWithoutDatabaseOrBucket(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for probes to be made again")
	}
	server, b := postgres.NewServer(t, postgres.Options{}), bucket.New(t)
	secret := records.KeySecretFile(t)
	must.Do(t, errors.Join(os.Chmod(b.Storage.CredentialsFile, 0o600), os.Chmod(secret, 0o600)))
	w := newWatched(t, t.TempDir(), "database: "+server.Database(t)+"\naudit: {key_secret_file: "+secret+"}\n"+b.YAML())
	must.Contain(t, w.run("doctor", "--role", "control"), "ok    database", "ok    bucket", "exit 0")
	w.start()
	w.readiness("200 ok\n")
	w.queue()
	must.Contain(t, w.run("workers", "add", "w1"), "exit 0")
	w.shows(`jobs_queued{reason="worker"} 1`, `worker_up{worker="w1"} 0`, "records_unsealed 0")
	must.Contain(t, w.run("disk", "--role", "control"), "mirrors  1 ", "exit 0")

	b.Cut()
	server.Stop(t)
	w.readiness("503 database: it does not answer\nbucket: it does not answer\n")
	w.shows(`read_failed{source="queue"} 1`, `unready{reason="database"} 1`)
	must.Contain(t, w.run("doctor", "--role", "control"), "FAIL  database", "FAIL  bucket", "exit 1")
	b.Mend()
	server.Start(t)
	w.readiness("200 ok\n")
}

func TestDoctorAsksControlAboutAWorker(t *testing.T) {
	w := newWatched(t, t.TempDir(), "")
	w.start()
	added := must.Get(exec.CommandContext(t.Context(), "firebreak", "workers", "add", "w1", "--config", w.file).Output())
	worker := &watched{t: t, file: must.Write(t, t.TempDir()+"/worker.yml", "state_dir: .\nimage_dir: images\nworker: {token_file: token, control: ['"+w.public+"']}")}
	token := strings.TrimSuffix(worker.file, "worker.yml") + "token"
	must.Do(t, os.WriteFile(token, added, 0o600))
	// Without the agent on PATH it boots no VM.
	t.Setenv("PATH", strings.TrimSuffix(must.Get(exec.LookPath("firebreak")), "/firebreak"))
	out := worker.run("doctor", "--role", "worker")
	must.Contain(t, out, "answers, and takes this worker", "  SMT  ", "  swap  ")
	must.Lack(t, out, "GitHub", "database")
	must.Contain(t, w.run("workers", "revoke", "w1"), "exit 0")
	must.Contain(t, worker.run("doctor", "--role", "worker"), "FAIL  control", "revoked")
}
