package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const replayedJob = `jobs:
  test:
    egress: {allow: [allowed.test, forbidden.test]}
    checkout: merge
    artifacts: [out]
    steps:
      - run: |
          mkdir out; echo "$(git rev-parse HEAD) $(cat newer) $FIREBREAK_JOB_ID $FIREBREAK_PULL_REQUEST $(curl -s allowed.test forbidden.test)" | tee out/seen
          exit 4
`

func TestReplayAndArtifacts(t *testing.T) {
	const trusted = "jobs: {test: {egress: {allow: [allowed.test]}, steps: [{run: make}]}}"
	s := newService(t, t.TempDir(), trusted, "")
	web(t)
	must.Get(s.repo.Commit("refs/heads/main", s.base, fakegithub.Files{jobfile.Name: trusted, "newer": "merged"}))
	pr := must.Get(s.repo.Push(7, s.base, fakegithub.Files{jobfile.Name: replayedJob}))
	s.deliver(pr)
	id := s.await(pr, "completed").ExternalID
	broken := must.Get(s.repo.Push(8, s.base, fakegithub.Files{jobfile.Name: "jobs: ["}))
	s.deliver(broken)
	brokenID := s.await(broken, "completed").ExternalID
	if !testing.Short() {
		clash := must.Get(s.repo.Push(9, s.base, fakegithub.Files{jobfile.Name: replayedJob, "newer": "otherwise"}))
		s.deliver(clash)
		must.Contain(t, s.jobs("show", "--json", s.expectCheck(clash, "failure", "in newer;").ExternalID), `"cause": "merge_conflict"`)
	}
	must.Do(t, s.daemon.Process.Signal(syscall.SIGTERM))
	s.daemon.expectExit(0)

	out, record := t.TempDir(), joblog.Of(s.stateDir, id, 1)
	must.Contain(t, s.jobs("artifacts", id), "out/seen")
	s.jobs("artifacts", id, "--extract", out+"/files")
	s.jobs("artifacts", id, "-o", out+"/copy.tar")
	seen := string(must.Get(os.ReadFile(out + "/files/out/seen")))
	must.Contain(t, seen, " merged "+id+" 7 web for allowed.test\n")
	must.Equal(t, "the copy", string(must.Get(os.ReadFile(out+"/copy.tar"))), string(must.Get(os.ReadFile(record.Artifacts()))))

	traces := func() string {
		return fmt.Sprint(s.jobs("show", "--json", id), s.jobs("logs", "--json", id), s.hub.Requests())
	}
	before := traces()
	p := s.command("jobs replay", id, "--shell-on-failure", "--report", out+"/report.json")
	p.reportFile, p.Stdin = out+"/report.json", strings.NewReader("ls out")
	p.start().expectEnd(4, "failure exit_status")
	must.Equal(t, "what the replay saw", p.stdout.String(), seen+"seen\n")
	must.Contain(t, before, p.report().VM.Image)
	must.Equal(t, "the record, and GitHub's", traces(), before)

	refused := func(status int, command, id, why string) {
		t.Helper()
		must.Contain(t, s.command("jobs "+command, id).start().expectExit(status).stderr.String(), why)
	}
	refused(1, "artifacts", brokenID, "it names none")
	refused(125, "replay", brokenID, "never had steps")
	refused(125, "replay", "none", "there is no job")
	events := string(must.Get(os.ReadFile(record.Events())))
	must.Write(t, record.Events(), strings.ReplaceAll(events, p.report().VM.Image, "sha256:"+strings.Repeat("0", 64)))
	refused(125, "replay", id, "has been pruned")
	must.Do(t, os.RemoveAll(s.stateDir+"/mirrors"))
	refused(125, "replay", id, "no longer has commit")
}
