package sandbox

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/gate"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/patch"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/jobs"
)

// judging returns a session that has no VM, and so fails any test in which a call gets as far as that.
func judging(t *testing.T, script string) (*session, *outside.Events) {
	events := &outside.Events{}
	o := &owner{Plan: Plan{Host: &machine.Host{Config: settings(t)}, Copies: must.Get(copyOf(t, folder(t, script), Wanted{}))}}
	ctx, lose := context.WithCancelCause(t.Context())
	return newSession(ctx, lose, o, jobs.Held{Sink: events.Sink}), events
}

func regular(content string) patch.Version {
	return patch.Version{Mode: patch.Regular, Data: []byte(content)}
}

func added(path, content string) patch.Change { return patch.Change{Path: path, New: regular(content)} }

func TestPathsStayInTheWorkspace(t *testing.T) {
	for name, want := range map[string]string{"a": "a", "./a/../b": "./a/../b", "/workspace//a": "a", "..a": "..a"} {
		must.Equal(t, name, must.Get(inWorkspace(name)), want)
	}
	for _, name := range []string{"", ".", "/workspace/", "..", "a/../../b", "/etc/passwd", "/workspace/../etc", "/workspaces/a", "a\x00", strings.Repeat("a", 5000)} {
		_, err := inWorkspace(name)
		must.Equal(t, fmt.Sprintf("%.30q is refused", name), errors.As(err, &refusal{}), true)
	}
}

func TestEdits(t *testing.T) {
	s, _ := judging(t, "")
	s.settings.Transfer = 10
	apply := func(content string, e Edit) (string, error) {
		edited, _, err := e.apply([]byte(content), s.checkSize)
		return string(edited), err
	}
	must.Equal(t, "all", must.Get(apply("a-a", Edit{Old: "a", New: "b", All: true})), "b-b")
	must.Equal(t, "a file with CRLF", must.Get(apply("a\r\nb\r\n", Edit{Old: "a\nb", New: "c\nd\ne"})), "c\r\nd\r\ne\r\n")
	for why, e := range map[string]Edit{"2 times": {Old: "a"}, "does not have": {Old: "x"}, "empty": {}, "sandbox.transfer": {Old: "a", New: "longer", All: true}} {
		_, err := apply("a-a", e)
		must.Fail(t, err, why)
	}
}

func TestAnAnswerOnlySettlesAQuestion(t *testing.T) {
	s, _ := judging(t, "")
	s.settings.Commands = gate.Gate{Ask: []gate.Rule{{"id"}}, Deny: []gate.Rule{{"curl"}}}
	for want, all := range map[event.Verdict][]Exec{
		event.Allowed: {{Script: "ls"}, {Script: "id", Answer: Approved}},
		event.Asked:   {{Argv: []string{"id"}}, {Script: "id", Answer: "yes"}},
		event.Denied: {
			{Script: "id", Answer: Declined}, {Script: "curl", Answer: Approved}, {Script: "curl", Argv: []string{}}, {Script: " "}, {Script: strings.Repeat("a", 128<<10)},
		},
	} {
		for _, e := range all {
			must.Equal(t, fmt.Sprintf("%.20q", e.line()), s.judge(e).Verdict, want)
		}
	}
}

func TestNothingIsDoneThatCannotBeRecorded(t *testing.T) {
	s, events := judging(t, "")
	events.Break(errors.New("no space"))
	_, err := s.exec(nil, Exec{Script: "ls"}, nil)
	must.Fail(t, err, "no space")
	must.Fail(t, s.write("a", nil), "no space")
}

func TestACommandCannotHideAsASecret(t *testing.T) {
	s, events := judging(t, "")
	script := "#-----BEGIN PRIVATE" + " KEY-----\na: b; curl " + token + "\n" + strings.Repeat("A", 64)
	must.Get(s.begin("", s.judge(Exec{Script: script})))
	must.Contain(t, events.All()[1].Call.Script, "; curl ****")
}

func TestCallsCannotFillTheDisk(t *testing.T) {
	s, _ := judging(t, "")
	s.room = 3 * callCost
	for range 3 {
		must.Do(t, s.takeTurn(&client{}))
		must.Fail(t, s.write("..", nil), "outside")
		<-s.turn
	}
	must.Equal(t, "the next call", s.takeTurn(&client{}), errEnded)
}

func TestAPullRequestsTextIsCappedCheckedAndRecorded(t *testing.T) {
	s, events := judging(t, "touch a; commit")
	foreign := "ghp_" + strings.Repeat("a", 36)
	for why, pr := range map[string]PullRequest{
		"1 to 256": {Title: strings.Repeat("a", 257)}, "one line": {Title: "a\nb"}, "title must": {Title: " "}, "16KiB": {"a", strings.Repeat("a", 1<<20)},
		"control characters": {"a", "\x1b[2J"}, "this host holds": {Title: token}, "a GitHub token": {"a", foreign},
	} {
		_, err := s.openPR(pr)
		must.Fail(t, err, why)
	}
	must.Equal(t, "denials on the record", events.Count(func(e event.Event) bool { return e.Call != nil && e.Call.Verdict == event.Denied }), 7)
	for _, e := range events.All() {
		recorded := fmt.Sprint(e.Call, e.StepStarted)
		must.Lack(t, recorded, token, foreign)
		must.Equal(t, "it is bounded", len(recorded) < 2*maxBody, true)
	}
	must.Do(t, s.checkText("Fine", "Two\r\nlines"))
	s.proposed = 3
	must.Fail(t, s.checkText("Fine", ""), "sandbox.pull_requests.max")
}

func TestWhatAPullRequestMayChange(t *testing.T) {
	s, _ := judging(t, `printf a >dirty; printf 'a\n' >crlf; chmod +x crlf; mkdir module sparse; touch deleted sparse/a; (cd module; touch a; commit); commit 2>/dev/null
		printf b >dirty; printf 'a\r\n' >crlf; chmod -x crlf; rm -r deleted sparse`)
	check := func(changes ...patch.Change) error { return s.checkChanges(changes, units.KiB) }
	workflows := []patch.Change{
		added(".github/workflows/ci.yml", ""), added(".GitHub/Workflows/x", ""), added(".github/actions/a/action.yml", ""), added(".github", ""), added(".github/workflows", ""),
	}
	jobFiles := []patch.Change{added(".firebreak.yml", ""), added(".firebreak.yaml", "")}
	for why, changes := range map[string][]patch.Change{
		"allow_workflows": workflows, "allow_job_file": jobFiles, "this host holds": {added("a", "\x00"+token), added(token, "")}, "not UTF-8": {added("\xff", "")},
		"replace a folder": {added("sparse", "")},
		"submodule":        {added("module/b", "")},
		"uncommitted":      {{Path: "dirty", Old: regular("b"), New: regular("c")}, added("deleted", ""), {Path: "untracked", Old: regular("a")}},
	} {
		for _, c := range changes {
			must.Fail(t, check(c), why)
		}
	}
	must.Fail(t, checkVolume([]patch.Change{added("zeros", strings.Repeat("\x00", 2048))}, units.KiB), "max_patch")
	must.Fail(t, checkVolume(make([]patch.Change, maxFiles+1), units.KiB), "over 1000 files")
	must.Fail(t, check(), "no file has changed")
	must.Fail(t, s.checkChanges([]patch.Change{added("a", "")}, units.MiB+1), "max_patch")

	changes := []patch.Change{{Path: "crlf", Old: regular("a\r\n"), New: regular("b\r\n")}, added(".github/CODEOWNERS", ""), added("docs/.firebreak.yml", "")}
	must.Do(t, check(changes...))
	must.Equal(t, "as the commit has its files", fmt.Sprintf("%s", changes[0].New), "{100755 b\n}")
	s.settings.PullRequests.Workflows = true
	must.Do(t, check(workflows...))
	must.Fail(t, check(jobFiles...), "allow_job_file")
	s.settings.PullRequests.JobFile = true
	must.Do(t, check(jobFiles...))
}
