package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func stepResults(r report.Report) string {
	var results []string
	for _, step := range r.Steps {
		results = append(results, step.Result())
	}
	return strings.Join(results, ", ")
}

const jobThatGoesOn = `jobs:
  test:
    matrix: {part: [a, b]}
    checkout: {depth: 2}
    egress: {allow: [allowed.test]}
    artifacts: [out, "!**/*.tmp", "nothing/*"]
    junit: ["**/*.xml"]
    steps:
      - run: git log --format=%s; mkdir -p out/deep; echo kept >out/deep/a.xml; echo no >out/b.tmp; curl -fsS allowed.test >out/page
        timeout: 10m
      - {when: failure, run: echo too early}
      - {dir: out/deep, user: runner, env: {WHERE: third}, run: pwd; exit 3}
      - {network: off, run: echo too late}
      - {when: always, dir: absent, run: echo nowhere}
      - when: failure
        timeout: 4s
        run: trap 'exit 0' TERM; setsid sleep 9999 & sleep 9998 & wait
      - when: always
        dir: /etc
        run: pwd; while pgrep -x sleep >/dev/null; do :; done; curl -s allowed.test || echo "offline $?"
`

func TestStepsAfterAFailure(t *testing.T) {
	s, server, dir, saved := newSite(t, pinned, ""), web(t), t.TempDir(), t.TempDir()+"/saved.tar"
	must.Write(t, dir+"/.firebreak.yml", jobThatGoesOn)
	gitScript(t, dir, "git init -q; git add .; for m in one two three; do git commit -q --allow-empty -m $m; done")
	p := s.prepareRun(dir, "--job", "test (b)", "--artifacts", saved, "--shell-on-failure")
	p.Stdin = strings.NewReader(`echo "shell: $(id -un) $PWD $WHERE $FIREBREAK_JOB"; curl -s allowed.test || echo still offline` + "\nfalse")
	p.start().expectEnd(3, "failure exit_status")

	r := p.report()
	must.Equal(t, "steps", stepResults(r), "success, skipped, failure (exit 3), skipped, failure (exit 1), timed out, success")
	must.Equal(t, "stdout", p.stdout.String(), "three\ntwo\n/workspace/out/deep\n/etc\noffline 6\nshell: runner /workspace/out/deep third test (b)\nstill offline\n")
	must.Equal(t, "seen outside", fmt.Sprint(server.Take()), "[connection GET allowed.test /]")
	must.Equal(t, "message", r.Message, "step 3 exited with status 3")
	must.Contain(t, p.stderr.String(), "there is no folder /workspace/absent", `artifacts: no file matches "nothing/*"`)

	blob := must.Get(os.ReadFile(saved))
	must.Equal(t, "the artifacts", fmt.Sprint(r.Artifacts.Size, r.Artifacts.Files, r.Artifacts.SHA256), fmt.Sprint(len(blob), 2, fmt.Sprintf("%x", sha256.Sum256(blob))))
	must.Equal(t, "their files", fmt.Sprint(must.Get(joblog.List(strings.NewReader(string(blob)), units.MiB))), "[{out/deep/a.xml 5} {out/page 20}]")
	must.Equal(t, "JUnit files", r.JUnit.Files, 1)
}

// The sparse file would take days to send, so the job ends only if the guest is stopped.
func TestA27ArtifactsPastTheLimitLeaveNothing(t *testing.T) {
	s, out := newSite(t, "", "limits: {artifacts: 1MiB}"), t.TempDir()
	p := s.runJob("artifacts: [a, b]\nsteps: [{run: echo a >a; truncate -s 4T b}, {run: sleep 999, timeout: 1s}]", "--artifacts", out+"/saved.tar")
	r := p.expectEnd(124, "timed_out timeout").report()
	must.Equal(t, "message", r.Message, "step 2 reached its time limit of 1s")
	must.Contain(t, p.stderr.String(), "over 1MiB", "limits.artifacts", "saved.tar was not written")
	must.Equal(t, "kept", r.Artifacts.Kept(), false)
	must.Equal(t, "written", fmt.Sprint(must.Get(filepath.Glob(out+"/*"))), "[]")
}

func TestA4StepDeadlineHoldsWithTheAgentStopped(t *testing.T) {
	full(t)
	p := newSite(t, "", "").runJob(`steps:
  - timeout: 10s
    run: cd /sys/fs/cgroup; mkdir agent; echo 1 >agent/cgroup.procs; echo 1 >agent/cgroup.freeze
  - {when: always, run: echo never}`, "--shell-on-failure")
	r := p.expectEnd(124, "timed_out timeout").report()
	must.Equal(t, "steps", stepResults(r), "timed out, skipped")
	must.Contain(t, p.stderr.String(), "step 1 reached its time limit of 10s and did not stop, so its VM was destroyed", "there is no shell")
}
