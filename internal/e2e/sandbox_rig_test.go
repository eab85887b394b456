package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/sandbox"
)

// project is a clone of a repository on the stand-in GitHub, at a site whose sandboxes may open pull requests there.
type project struct {
	*site
	hub        *fakegithub.Server
	repo       *fakegithub.Repository
	dir, token string
}

// newProject takes further lines for the configuration's "sandbox" section.
func newProject(t *testing.T, files fakegithub.Files, settings string) *project {
	if backend == "" {
		t.Skip("boots VMs; run `make test`")
	}
	hubDir := t.TempDir()
	p := &project{hub: must.Get(fakegithub.Start(hubDir)), dir: t.TempDir()}
	t.Cleanup(func() {
		p.hub.Close()
		must.Equal(t, "what GitHub objected to", fmt.Sprint(p.hub.Violations()), "[]")
	})
	p.repo = must.Get(p.hub.AddRepository("acme/app"))
	must.Get(p.repo.Commit("refs/heads/main", "", files))
	p.token = p.repo.PersonalToken()
	tokenFile := t.TempDir() + "/token"
	must.Do(t, os.WriteFile(tokenFile, []byte(p.token+"\n"), 0o600))
	p.site = newSite(t, "resolve: {allowed.test: 127.0.0.1, forbidden.test: 127.0.0.1}", fmt.Sprintf(
		"%ssandbox:\n  pull_requests: {repository: acme/app, token_file: %s}\n  %s\n", p.hub.Config(), tokenFile, settings))
	p.setVM("snapshots: false")
	p.sh("", "git clone -q "+hubDir+"/acme/app.git .")
	t.Cleanup(p.expectNoSandbox)
	return p
}

// sh runs a script of the test's own in the real folder.
func (p *project) sh(stdin, script string) string {
	p.t.Helper()
	cmd := exec.CommandContext(p.t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Stdin = p.dir, strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

// expectNoSandbox also ends one that a failed test has left.
func (p *project) expectNoSandbox() {
	ctx := context.WithoutCancel(p.t.Context())
	for _, s := range must.Get(sandbox.List(ctx)) {
		if s.Directory == p.dir {
			p.t.Errorf("sandbox %s is left", s.ID)
			_, _ = sandbox.Do(ctx, s.ID, sandbox.Call{Destroy: true}, sandbox.Streams{})
		}
	}
	must.Lack(p.t, contentsOf(sandbox.IntentDir), p.dir)
}

// contentsOf describes every file beneath some paths.
func contentsOf(paths ...string) string {
	var all strings.Builder
	for _, top := range paths {
		_ = filepath.WalkDir(top, func(path string, d fs.DirEntry, err error) error {
			if err == nil {
				content, _ := os.ReadFile(path)
				info, _ := d.Info()
				fmt.Fprintf(&all, "%s %s %q\n", path, fs.FormatFileInfo(info), content)
			}
			return nil
		})
	}
	return all.String()
}

// box is a sandbox, as its commands show it.
type box struct {
	*project
	id string
}

func (p *project) create(args ...string) box {
	return box{p, strings.TrimSpace(p.output("sandbox create", append([]string{"-C", p.dir}, args...)...))}
}

func (b box) prepare(subcommand, stdin string, args ...string) *process {
	p := b.command("sandbox "+subcommand, append([]string{b.id}, args...)...)
	p.Stdin = strings.NewReader(stdin)
	return p
}

// do returns stdout, and stderr after it.
func (b box) do(status int, subcommand, stdin string, args ...string) string {
	b.t.Helper()
	p := b.prepare(subcommand, stdin, args...).start().expectExit(status)
	return p.stdout.String() + p.stderr.String()
}

func (b box) run(status int, script string) string {
	b.t.Helper()
	return b.do(status, "exec", "", "--", "sh", "-ec", script)
}

// awaitRecord returns the id of the site's one record, once its sandbox has left nothing else.
func (p *project) awaitRecord() box {
	b := box{p, must.Get(os.ReadDir(p.stateDir + "/jobs"))[0].Name()}
	must.Eventually(p.t, "the sandbox's end", func() bool {
		_, err := os.Stat(filepath.Join(sandbox.IntentDir, b.id))
		return err != nil
	})
	return b
}

// expectRecord verifies the exported record offline, and returns its events.
func (b box) expectRecord(want record.Status) (events []event.Event) {
	b.t.Helper()
	exported := b.output("audit export", b.id, "-o", "-")
	verdict, _ := verify(b.t, []byte(exported), strings.TrimSpace(b.output("audit key")))
	must.Equal(b.t, "the verdict: "+verdict.Problem, verdict.Status, want)
	f := must.Get(os.Open(joblog.Of(b.stateDir, b.id, 1).Events()))
	defer f.Close()
	for line, err := range record.Lines(f) {
		must.Do(b.t, err)
		events = append(events, line.Event)
	}
	return events
}

// callsIn has a line for each call, with how it ended.
func callsIn(events []event.Event) string {
	var lines strings.Builder
	for _, e := range events {
		switch {
		case e.Call != nil:
			fmt.Fprintf(&lines, "%s %s %s%s%s%s", e.Call.Verdict, e.Call.Tool, e.Call.Script, strings.Join(e.Call.Command, " "), e.Call.Path, e.Call.Title)
		case e.StepFinished != nil:
			fmt.Fprintf(&lines, " -> %d\n", e.StepFinished.ExitCode)
		}
	}
	return lines.String()
}

// toolCall is one of MCP's.
type toolCall struct {
	Name      string            `json:"name"`
	Arguments map[string]string `json:"arguments"`
}

func tool(name string, keysAndValues ...string) toolCall {
	call := toolCall{name, map[string]string{}}
	for i := 0; i < len(keysAndValues); i += 2 {
		call.Arguments[keysAndValues[i]] = keysAndValues[i+1]
	}
	return call
}

// toolResult has the JSON of a result, or the text of an error.
type toolResult struct {
	Failed bool
	Text   string
}

func (r toolResult) field(t *testing.T, name string) string {
	t.Helper()
	var fields map[string]json.RawMessage
	if r.Failed || json.Unmarshal([]byte(r.Text), &fields) != nil {
		t.Fatalf("the call failed: %s", r.Text)
	}
	text := string(fields[name])
	_ = json.Unmarshal(fields[name], &text)
	return text
}

func (r toolResult) expectRefused(t *testing.T, texts ...string) {
	t.Helper()
	must.Equal(t, "failed: "+r.Text, r.Failed, true)
	must.Contain(t, r.Text, texts...)
}
