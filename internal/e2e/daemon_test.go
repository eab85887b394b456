package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const hookURL = "http://127.0.0.1:8080/webhook"

// service is the real daemon beside the stand-in GitHub.
type service struct {
	*site
	daemon *process
	hub    *fakegithub.Server
	repo   *fakegithub.Repository
	base   string
}

// newService takes the default branch's job file, and the configuration's "limits".
func newService(t *testing.T, stateDir, jobFile, limits string) *service {
	return newServiceWith(t, stateDir, jobFile, "resolve: {allowed.test: 127.0.0.1, forbidden.test: 127.0.0.1}", "limits: {"+limits+"}\n")
}

// newServiceWith takes the configuration as newSite does.
func newServiceWith(t *testing.T, stateDir, jobFile, egress, more string) *service {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	t.Cleanup(func() {
		hub.Close()
		must.Equal(t, "what GitHub objected to", fmt.Sprint(hub.Violations()), "[]")
	})
	s := &service{site: newSiteIn(t, stateDir, egress, "repositories: [acme/*]\napproval: never\n"+more+hub.Config()), hub: hub}
	s.repo = must.Get(hub.AddRepository("acme/app"))
	s.base = must.Get(s.repo.Commit("refs/heads/main", "", fakegithub.Files{jobfile.Name: jobFile}))
	s.start()
	return s
}

func (s *service) start() { s.daemon = s.command("serve").start().await("msg=listening") }

func (s *service) deliver(pr fakegithub.PullRequest) {
	must.Do(s.t, fakegithub.Deliver(s.t.Context(), hookURL, "pull_request", s.repo.Payload(pr)))
}

// open delivers a pull request with one job of one step.
func (s *service) open(number int, key, script string) fakegithub.PullRequest {
	pr := must.Get(s.repo.Push(number, s.base, fakegithub.Files{jobfile.Name: fmt.Sprintf("jobs: {%s: {steps: [{run: %q}]}}", key, script)}))
	s.deliver(pr)
	return pr
}

func (s *service) await(pr fakegithub.PullRequest, status string) fakegithub.Check {
	s.t.Helper()
	var checks []fakegithub.Check
	s.daemon.awaitThat("a Check that is "+status, func() bool {
		// A pull request of one job has removed the default branch's others.
		checks = slices.DeleteFunc(s.hub.Checks(pr.HeadSHA), func(c fakegithub.Check) bool { return strings.Contains(c.Output.Summary, "this commit does not") })
		return slices.ContainsFunc(checks, func(c fakegithub.Check) bool { return slices.Contains(c.History, status) })
	})
	must.Equal(s.t, "Checks on the commit", len(checks), 1)
	return checks[0]
}

func (s *service) expectCheck(pr fakegithub.PullRequest, conclusion string, texts ...string) fakegithub.Check {
	s.t.Helper()
	check := s.await(pr, "completed")
	must.Equal(s.t, "conclusion of "+check.Output.Summary, check.Conclusion, conclusion)
	must.Contain(s.t, check.Output.Title+"\n"+check.Output.Summary+"\n"+check.Output.Text, texts...)
	return check
}

// awaitClean allows for the teardown that follows a job's result.
func (s *service) awaitClean() {
	s.t.Helper()
	s.daemon.awaitThat("a host with nothing left on it", func() bool { return len(s.added()) == 0 })
}

func (s *service) follow(pr fakegithub.PullRequest) *process {
	return s.command("jobs logs", "--follow", s.await(pr, "in_progress").ExternalID).start()
}

func (s *service) jobs(subcommand string, args ...string) string {
	return s.command("jobs "+subcommand, args...).start().expectExit(0).stdout.String()
}

const (
	hostileBranch = "-MARKER'\"$(echo expanded)`id`;\nsecond line"
	forkJob       = `jobs:
  test:
    memory: 1GiB
    egress: {allow: [allowed.test, forbidden.test]}
    steps:
      - name: build
        run: |
          echo "$FIREBREAK_REPOSITORY #$FIREBREAK_PULL_REQUEST $FIREBREAK_SHA $(git rev-parse HEAD) $FIREBREAK_BASE_BRANCH"
          printf %s "$FIREBREAK_BRANCH" | base64 -w0; echo
          ./test.sh; readlink link; git status --short
          cat /proc/1/environ /proc/cmdline .git/config; env
      - name: '@octo | <b>fetch</b>'
        run: |
          echo "at the $(echo gate)"; curl -fsS allowed.test/gate
          curl -sS forbidden.test || true
          printf '\033[2J\n` + "```" + `\n{"finished":{"conclusion":"failure"}}\n::error::forged\n'
`
)

func TestWebhookToCheck(t *testing.T) {
	s := newService(t, t.TempDir(), "jobs: {test: {egress: {allow: [allowed.test]}, steps: [{run: make}]}}", "")
	server, gate := web(t), make(chan struct{})
	server.Mux.HandleFunc("/gate", func(http.ResponseWriter, *http.Request) { <-gate })
	pr := must.Get(s.repo.Push(12, s.base, fakegithub.Files{
		jobfile.Name: forkJob, "test.sh": fakegithub.Executable + "#!/bin/sh\necho tests pass\n", "link": fakegithub.Symlink + "/etc/shadow",
		".gitattributes": "* filter=hostile\n", "sub": fakegithub.Submodule + strings.Repeat("1", 40),
		".gitmodules": "[submodule \"sub\"]\npath = sub\nurl = http://forbidden.test/sub.git\n",
	}))
	pr.HeadBranch, pr.Title = hostileBranch, hostileBranch
	pr = s.repo.Update(pr)
	s.deliver(pr)
	s.deliver(pr)

	// The log can be followed while the job is still held at the gate.
	follower := s.follow(pr).await("at the gate")
	must.Contain(t, s.jobs("list"), "acme/app#12", "running")
	must.Lack(t, fmt.Sprint(inventory.Descendants()), hostileBranch[:9]) // A20
	close(gate)

	check := s.expectCheck(pr, "success", "| `build` | success |", "| `@octo \\| <b>fetch</b>` | success |", "| `allowed.test:80` | allowed |",
		"| `forbidden.test` | denied: no rule allows this host |", "    - forbidden.test\n", "runs with the default branch's", "egress: + forbidden.test", backend, "512MiB", "````text\n", `\x1b[2J`)
	must.Equal(t, "history", fmt.Sprint(check.Name, check.History), "test[queued in_progress completed]")
	must.Equal(t, "seen outside", fmt.Sprint(server.Take()), "[connection GET allowed.test /gate]") // A19, A21
	t.Logf("the Check: %s\n%s", check.Output.Title, check.Output.Summary)

	log := follower.expectExit(0).stdout.String()
	must.Contain(t, log, fmt.Sprintf("acme/app #12 %s %[1]s main\n%s\ntests pass\n/etc/shadow\n", pr.HeadSHA, base64.StdEncoding.EncodeToString([]byte(hostileBranch))))
	must.Lack(t, log+check.Output.Text+s.daemon.stderr.String(), append(s.hub.Tokens(), "\x1b", fakegithub.WebhookSecret, "PRIVATE KEY", s.stateDir)...)
	must.Contain(t, s.jobs("logs", "--raw", check.ExternalID), "\x1b[2J")
	must.Lack(t, s.jobs("logs", "--json", check.ExternalID), `"failure"`) // A26
	must.Contain(t, s.jobs("show", check.ExternalID), "untrusted", "egress: allowed.test\n", "forbidden.test")
	var listed []struct{ ID, Name, State, Conclusion string }
	must.Do(t, json.Unmarshal([]byte(s.jobs("list", "--json")), &listed))
	must.Equal(t, "listed", fmt.Sprint(listed), "[{"+check.ExternalID+" test completed success}]")
	must.Lack(t, fmt.Sprint(s.hub.Requests()), "registration-token") // A23
	must.Do(t, filepath.WalkDir(s.stateDir, func(path string, _ fs.DirEntry, err error) error {
		must.Lack(t, path, "MARKER", "test.sh")
		return err
	}))
	s.awaitClean()

	must.Contain(t, s.command("serve").start().expectExit(1).stderr.String(), "another daemon")
	// A step that needs more than the default branch grants fails, until the operator approves that for its commit.
	asking := must.Get(s.repo.Push(13, s.base, fakegithub.Files{"a.c": "", jobfile.Name: `jobs: {test: {egress: {allow: [forbidden.test]},
  steps: [{run: 'curl -fsS forbidden.test/approved || { echo "a.c:7:2: error: broken"; exit 3; }'}]}}`}))
	s.deliver(asking)
	check = s.expectCheck(asking, "failure", "step 1 exited with status 3", "broken", "egress: + forbidden.test")
	must.Contain(t, fmt.Sprint(check.Output.Annotations), "a.c 7 2 ", "broken")
	must.Equal(t, "seen outside before approval", len(server.Take()), 0)
	must.Contain(t, s.jobs("approve", check.ExternalID), asking.HeadSHA, "egress: + forbidden.test")
	s.daemon.awaitThat("the approved run", func() bool {
		checks := s.hub.Checks(asking.HeadSHA)
		return len(checks) == 2 && checks[1].Status == "completed"
	})
	must.Equal(t, "seen outside after it", fmt.Sprint(server.Take()), "[connection GET forbidden.test /approved]")
	must.Contain(t, s.command("jobs approve", s.hub.Checks(asking.HeadSHA)[1].ExternalID).start().expectExit(1).stderr.String(), "asks for nothing")
	s.jobs("retry", check.ExternalID)
	s.daemon.awaitThat("the retry", func() bool { return len(s.hub.Checks(asking.HeadSHA)) == 3 })
	must.Do(t, s.daemon.Process.Signal(syscall.SIGTERM))
	s.daemon.expectExit(0)
}

func TestB11DaemonKilledMidJob(t *testing.T) {
	s := newService(t, t.TempDir(), "jobs: {test: {steps: [{run: make}]}}", "")
	pr := s.open(1, "test", `echo "in VM $(cat /proc/sys/kernel/random/boot_id)"; sleep 999`)
	follower := s.follow(pr).await("\nin VM")
	job := s.await(pr, "in_progress").ExternalID
	_, lines := s.get("jobs/"+job+"/lines", "")
	must.Contain(t, lines, `"in VM `) // for anyone, while it runs
	abandoned := s.added()
	must.Do(t, s.daemon.Process.Kill())
	<-s.daemon.done

	s.start()
	must.Contain(t, s.daemon.stderr.String(), "removed VM", "whose process had died")
	s.expectSwept(abandoned)
	follower.awaitThat("a second attempt", func() bool { return strings.Count(follower.stdout.String(), "\nin VM") == 2 })
	s.jobs("cancel", job)
	s.expectCheck(pr, "cancelled", "the operator cancelled the job")
	s.awaitClean()

	_, digest := s.awaitSeal(pr.HeadSHA)
	key := s.output("audit key")
	torn, status := verify(t, []byte(s.output("audit export", job, "--attempt", "1", "-o", "-")), key) // A16
	must.Equal(t, "the killed attempt", fmt.Sprintln(torn.Status, torn.TeardownConfirmed, status == 0), "incomplete false false\n")
	whole, status := verify(t, []byte(s.output("audit export", job, "-o", "-")), key, "--seal", digest)
	must.Equal(t, "the next", fmt.Sprintln(whole.Status, whole.Predicate.Job.Earlier, status), fmt.Sprintf("valid [%s] 0\n", torn.Seal))
	must.Contain(t, s.output("audit log", "--job", job), "job.cancel")
}

func TestServeRefusesEmulationUnlessAllowed(t *testing.T) {
	s := newService(t, t.TempDir(), "", "")
	must.Do(t, s.daemon.Process.Signal(syscall.SIGTERM))
	s.daemon.expectExit(0)
	must.Write(t, s.config, strings.Replace(string(must.Get(os.ReadFile(s.config))), "allow_emulation: true", "", 1))
	if s.host().Backend.Emulated {
		must.Contain(t, s.command("serve").start().expectExit(1).stderr.String(), "no security boundary", "vm.allow_emulation")
	} else {
		s.start()
	}
}
