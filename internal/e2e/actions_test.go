package e2e

import (
	"crypto/sha256"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/fakeactions"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const runnerVersion = "2.324.0"

//go:embed testdata/actions
var testActions embed.FS

// runnerBundle returns the archive that scripts/runner-bundle.sh has made.
func runnerBundle(t *testing.T) []byte {
	if full(t); backend == "" {
		t.Skip("boots VMs; run `make test-full`")
	}
	bundle, err := os.ReadFile(os.Getenv("FIREBREAK_TEST_RUNNER"))
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("!!! NOT TESTED WITH GITHUB'S RUNNER: scripts/runner-bundle.sh needs micromamba on PATH !!!")
	}
	must.Do(t, err)
	return bundle
}

// borrowActions is borrowDefault with default:actions too.
func borrowActions(t *testing.T) images.Store {
	shared, own := machine.Images(config.Default()), borrowDefault(t)
	root, manifest := must.Get(shared.Get(images.Actions)).Root, fmt.Sprintf("/names/_%x.json", sha256.Sum256([]byte(images.Actions)))
	must.Write(t, own.Dir+manifest, string(must.Get(os.ReadFile(shared.Dir+manifest))))
	must.Do(t, os.Symlink(shared.Path(root), own.Path(root)))
	return own
}

// actionsService is the real daemon with one pool, whose runner it has to download from the stand-in GitHub.
type actionsService struct {
	*service
	actions *fakeactions.Service
	bundle  []byte
	// web is where tools.test leads by HTTPS, and allowed.test and the hosts that nothing allows by HTTP.
	web *outside.Web
}

// newActionsService takes further keys of the pool.
func newActionsService(t *testing.T, pool string) *actionsService {
	bundle, hub := runnerBundle(t), must.Get(fakegithub.Start(t.TempDir()))
	s := &actionsService{bundle: bundle, actions: must.Get(fakeactions.Start(hub, listen("127.0.0.1:443"), t.TempDir())), web: web(t)}
	t.Cleanup(func() {
		s.actions.Close()
		hub.Close()
		must.Equal(t, "what GitHub objected to", fmt.Sprint(hub.Violations(), s.actions.Violations()), "[] []")
	})
	hub.EnableActions()
	hub.SetHook(hookURL)
	hub.SetRelease(fakegithub.Release{Version: runnerVersion, Archive: bundle})
	certificate := must.Get(outside.NewCertificate("tools.test"))
	s.web.Serve(listen("127.0.0.1:8443"), certificate)

	s.service = &service{hub: hub, repo: must.Get(hub.AddRepository("acme/app")), site: newSite(t,
		fmt.Sprintf("ca_files: [%s, %s], resolve: {%s, tools.test: '127.0.0.1:8443', allowed.test: 127.0.0.1, forbidden.test: 127.0.0.1, stranger.blob.example.test: 127.0.0.1}",
			s.actions.CAFile, must.Write(t, t.TempDir()+"/tools.pem", string(certificate.PEM)), s.actions.Pins()),
		fmt.Sprintf("image_dir: %s\nrepositories: [acme/*]\nactions: {pools: [{org: acme, labels: [firebreak], max: 1, memory: 1536MiB, disk: 1GiB, start_timeout: 20m, %s}]}\n%s",
			borrowActions(t).Dir, pool, hub.Config()))}
	s.repo.SetVisibility(fakegithub.Private)
	s.start()
	return s
}

func (s *actionsService) publish(name string) {
	dir, files := must.Get(fs.Sub(testActions, "testdata/actions/"+name)), map[string]string{}
	for _, file := range must.Get(fs.ReadDir(dir, ".")) {
		files[file.Name()] = string(must.Get(fs.ReadFile(dir, file.Name())))
	}
	must.Do(s.t, s.actions.AddAction("acme/"+name+"@v1", files))
}

func (s *actionsService) pool() store.PoolStatus {
	var pools []store.PoolStatus
	must.Do(s.t, json.Unmarshal([]byte(s.output("pools", "--json")), &pools))
	must.Equal(s.t, "pools", len(pools), 1)
	return pools[0]
}

// awaitStage logs how long a stage took. It gives up once the daemon has warned, since nothing here should go wrong.
func (s *actionsService) awaitStage(what string, condition func() bool) {
	s.t.Helper()
	start := time.Now()
	s.daemon.awaitThat(what, func() bool {
		if log := s.daemon.stderr.String(); strings.Contains(log, "level=error") {
			s.t.Fatalf("an error before %s", what)
		}
		return condition()
	})
	s.t.Logf("%s after %.0f s", what, time.Since(start).Seconds())
}

// expectNothingLeft stops the daemon, so that all that it would ever write has been written.
func (s *actionsService) expectNothingLeft() {
	must.Do(s.t, s.daemon.Process.Signal(syscall.SIGTERM))
	s.daemon.expectExit(0)
	must.Equal(s.t, "registrations", len(s.hub.Runners()), 0)

	secrets := s.actions.Secrets()
	must.Equal(s.t, "a runner was configured", len(secrets) > 0, true)
	secrets = append(secrets, s.hub.Tokens()...)
	must.Lack(s.t, s.daemon.stdout.String()+s.daemon.stderr.String(), secrets...)
	must.Do(s.t, filepath.WalkDir(s.stateDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			must.Lack(s.t, path+"\n"+string(must.Get(os.ReadFile(path))), secrets...)
		}
		return err
	}))
}

// Each line that the test looks for is put together as it runs, since the runner also prints the script.
var actionsWorkflow = fakeactions.Script{Env: map[string]string{"GREETING": "hello"}, Steps: []fakeactions.Step{
	{Name: "run", Run: `echo "$GREETING from $(id -un), a child of $(cat /proc/$PPID/comm)"; env`},
	{Name: "composite", ID: "checkout", Uses: "acme/checkout@v1"},
	{Name: "javascript", ID: "setup", Uses: "acme/setup-greeter@v1", With: map[string]string{"version": "1.2.3"}},
	{
		Name: "use them", Env: map[string]string{"COMMIT": "${{ steps.checkout.outputs.commit }}", "NODE": "${{ steps.setup.outputs.node }}"},
		Run: `echo "$(./test.sh) at $COMMIT"; echo "$(greet) from $(command -v greet), by Node $NODE"`,
	},
	// A release of the runner, unlike the bundle, needs the image's ICU.
	{Name: "image", Run: `echo "sudo gives $(sudo id -un)"; docker version --format 'Docker for {{.Server.Os}}'; /sbin/ldconfig -p | grep libicuuc`},
	{Name: "network", Run: `curl -fsS allowed.test/arrives; for host in forbidden.test stranger.blob.example.test; do curl -sS "$host/leak" || echo "missed $host"; done`},
}}

func TestA23ActionsJobOnTheRealRunner(t *testing.T) {
	s := newActionsService(t, "egress: {allow: [allowed.test, tools.test]}")
	s.web.Mux.HandleFunc("/greet", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "#!/bin/sh\necho greetings\n") })
	s.publish("checkout")
	s.publish("setup-greeter")
	commit := must.Get(s.repo.Commit("refs/pull/7/merge", "", fakegithub.Files{"test.sh": fakegithub.Executable + "#!/bin/sh\necho tests pass\n"}))
	job := s.actions.Queue(s.repo, fakegithub.Job{Name: "test", Labels: []string{"Firebreak"}, Attempt: 2, RunFacts: fakegithub.RunFacts{
		Workflow: "Checks", HeadSHA: commit, Fork: true, Actor: fakegithub.Stranger, TriggeringActor: fakegithub.Maintainer,
	}}, actionsWorkflow)

	s.awaitStage("a registration", func() bool { return len(s.hub.Runners()) > 0 })
	must.Lack(t, fmt.Sprint(inventory.Descendants()), s.actions.Secrets()...)
	s.awaitStage("a runner with the job", func() bool { return job.Result().Acquired })
	s.awaitStage("the job's end", func() bool { return job.Result().Conclusion != "" })
	result := job.Result()
	t.Logf("the job's log:\n%s", result.Log)
	if result.Conclusion != "success" {
		t.Fatalf("the job did not succeed: %s", result.Summary())
	}
	must.Equal(t, "the steps", result.Summary(), "Set up job: success, Set up runner: success, run: success, composite: success, "+
		"javascript: success, use them: success, image: success, network: success, Complete runner: success, Complete job: success")
	for step, lines := range map[string][]string{
		"Set up job":      {"Current runner version: '" + runnerVersion + "'"},
		"run":             {"hello from runner, a child of Runner.Worker\n"},
		"use them":        {"tests pass at " + commit, "greetings from /opt/hostedtoolcache/greeter/1.2.3/", "by Node v24."},
		"image":           {"sudo gives root\n", "Docker for linux\n", "libicuuc.so"},
		"network":         {"web for allowed.test", "missed forbidden.test\n", "missed stranger.blob.example.test\n"},
		"Complete runner": {"##[warning]Firebreak denied forbidden.test", "##[warning]Firebreak denied stranger.blob.example.test"},
	} {
		must.Contain(t, result.Step(step).Log, lines...)
		for _, line := range lines {
			must.Equal(t, "the whole log has "+line, strings.Contains(result.Log, line), true)
		}
	}
	must.Lack(t, result.Log, append(s.actions.Secrets(), "JITCONFIG")...)
	must.Equal(t, "seen outside", fmt.Sprint(s.web.Take()), "[connection GET tools.test /greet?version=1.2.3 connection GET allowed.test /arrives]")

	s.expectRecord(s.hub.Job(job.Queued.ID))
	pool := s.pool()
	must.Equal(t, "the pool", fmt.Sprintln(pool.State, pool.Program, pool.Reason), fmt.Sprintln(store.PoolHealthy, runnerVersion, ""))
	s.awaitClean()
	s.expectNothingLeft()
	requests := strings.Join(s.hub.Requests(), "\n")
	must.Equal(t, "runners registered", strings.Count(requests, "/generate-jitconfig"), 1)
	must.Equal(t, "downloads of the runner", strings.Count(requests, fakegithub.ReleasesPath), 1)
}

// expectRecord compares the only record with what GitHub has of the job.
func (s *actionsService) expectRecord(job fakegithub.Job) {
	t := s.t
	var listed []struct{ ID, Name, State, Conclusion string }
	s.awaitStage("a completed record", func() bool {
		must.Do(t, json.Unmarshal([]byte(s.jobs("list", "--json")), &listed))
		return len(listed) > 0 && listed[0].State == "completed"
	})
	id := listed[0].ID
	must.Equal(t, "listed", fmt.Sprint(listed), "[{"+id+" Checks / test completed success}]")
	dir := joblog.Of(s.stateDir, id, 1)
	s.awaitStage("its seal", func() bool { _, _, err := dir.Predicate(); return err == nil })

	v, status := verify(t, []byte(s.output("audit export", id, "-o", "-")), s.output("audit key"))
	if got := fmt.Sprintln(status, v.Status, v.TeardownConfirmed, v.Problem); got != "0 valid true \n" {
		t.Fatalf("the verdict: %s", got)
	}
	p, a := v.Predicate, v.Predicate.Job.Actions
	must.Equal(t, "the seal", fmt.Sprintln(p.Job.Repository, p.Job.Commit, p.Job.Trigger, p.Job.Trust, p.Machine.Backend, p.Outcome.Conclusion),
		fmt.Sprintln("acme/app", job.HeadSHA, "pull_request untrusted", backend, "success"))
	must.Equal(t, "its job", fmt.Sprintln(a.JobID, a.RunID, a.RunAttempt, a.Workflow, a.WorkflowPath, a.Actor, a.TriggeringActor, a.Fork),
		fmt.Sprintln(job.ID, job.RunID, 2, "Checks", job.Path, fakegithub.Stranger, fakegithub.Maintainer, true))
	must.Equal(t, "its runner", fmt.Sprintln(a.Pool, a.Runner, a.RunnerID, a.Program, a.ProgramDigest),
		fmt.Sprintln("firebreak", job.RunnerName, job.RunnerID, runnerVersion, fmt.Sprintf("sha256:%x", sha256.Sum256(s.bundle))))
	must.Equal(t, "its hosts of GitHub's", fmt.Sprint(slices.Sorted(slices.Values(a.Service))), fmt.Sprint(slices.Sorted(slices.Values(fakeactions.Hosts()))))

	must.Equal(t, "the record has GitHub's log", strings.Contains(s.jobs("logs", "--raw", id), job.Log), true)
	var fetched event.Fetched
	var denied []string
	for line, err := range dir.Lines() {
		switch must.Do(t, err); {
		case line.Fetched != nil:
			fetched = *line.Fetched
		case line.Lookup != nil && line.Denial() != "":
			denied = append(denied, line.Lookup.Host)
		}
	}
	must.Equal(t, "what was fetched", fetched, event.Fetched{Size: int64(len(job.Log)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(job.Log)))})
	must.Equal(t, "denied in the record", fmt.Sprint(slices.Compact(denied)), "[forbidden.test stranger.blob.example.test]")
	must.Contain(t, s.output("audit search", "--host", fakeactions.StorageHost, "--json"), id)
}

func TestB16ActionsRefusesTheRealRunnerAsOutdated(t *testing.T) {
	s := newActionsService(t, "image: default")
	s.actions.RefuseVersion(true)
	job := s.actions.Queue(s.repo, fakegithub.Job{Labels: []string{"firebreak"}}, fakeactions.Script{Steps: []fakeactions.Step{{Run: "true"}}})
	s.daemon.await("the pool is unhealthy")
	var pool store.PoolStatus
	s.daemon.awaitThat("an unhealthy pool", func() bool { pool = s.pool(); return pool.State == store.PoolUnhealthy })
	t.Logf("the pool: %+v", pool)
	must.Contain(t, pool.Reason, "GitHub no longer gives jobs to version "+runnerVersion)
	s.expectNothingLeft()
	must.Equal(t, "the job", s.hub.Job(job.Queued.ID).Status, fakegithub.Queued)
	must.Equal(t, "records", strings.TrimSpace(s.jobs("list", "--json")), "[]")
}
