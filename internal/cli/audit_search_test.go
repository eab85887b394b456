package cli

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

func TestAuditSearchCommands(t *testing.T) {
	dir := t.TempDir()
	file := must.Write(t, dir+"/firebreak.yml", "state_dir: .\n")
	ask := func(status int, args ...string) (stdout, stderr string) {
		t.Helper()
		var out, messages bytes.Buffer
		cmd := exec.CommandContext(t.Context(), "firebreak", append([]string{"audit", "--config", file}, args...)...)
		cmd.Stdout, cmd.Stderr, cmd.Env = &out, &messages, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
		_ = cmd.Run()
		t.Log(args, "\n"+out.String()+messages.String())
		must.Equal(t, "status", cmd.ProcessState.ExitCode(), status)
		must.Lack(t, out.String()+messages.String(), "\x1b", "\a")
		return out.String(), messages.String()
	}
	l := records.Open(t, dir)
	job := event.Job{ID: "first", Attempt: 1, Name: "=1\x1b]0;x\a", Repository: "acme/app", RepositoryID: 1, Commit: "abcdef0123", Branch: "main"}
	denied := event.Event{Lookup: &event.Lookup{Host: "evil.test", Verdict: event.Denied, Reason: event.ReasonNoRule}}
	records.Write(t, l, dir, job, event.Event{Package: &event.Package{Preset: "npm", Name: "@acme/ui", Version: "1.0.0"}}, denied,
		event.Event{Request: &event.Request{ID: 1, Host: "api.test", Verdict: event.Allowed, Credential: "deploy"}},
		event.Event{Output: &event.Output{Data: []byte("one\nthe \x1b[31mneedle\x1b]0;x\a\n")}},
		event.Event{Cache: &event.Cache{State: event.CacheSaved, Generation: "g"}})
	job.ID, job.PullRequest, job.Author = "second", 4, event.Account{ID: 7, Login: "stranger"}
	records.Write(t, l, dir, job, event.Event{Cache: &event.Cache{State: event.CacheHit, Generation: "g"}}, denied,
		event.Event{Connection: &event.Connection{ID: 1, Host: "drop.test", Verdict: event.Allowed}},
		event.Event{Closed: &event.Closed{ID: 1, Protocol: event.TLS, BytesUp: 2048}})

	out, said := ask(0, "search", "--host", "https://EVIL.test/x", "--text", "the needle")
	must.Contain(t, out, "first", "evil.test (denied) | line 2: the needle")
	must.Contain(t, said, "This covers 2 records, from ", "fronting_possible (1)", "second  acme/app")

	out, said = ask(0, "search", "--host", "evil.test", "--json", "--limit", "1", "--coverage-json")
	var row audit.Row
	var rest audit.Result
	must.Do(t, json.Unmarshal([]byte(out), &row))
	must.Do(t, json.Unmarshal([]byte(said), &rest))
	must.Equal(t, "the first page", row.Job == "second" && rest.Coverage.Unseen == 1, true)
	out, _ = ask(0, "search", "--host", "evil.test", "--csv", "--cursor", rest.Next)
	table := must.Get(csv.NewReader(strings.NewReader(out)).ReadAll())
	must.Equal(t, "the second page", len(table) == 2 && table[1][0] == "first" && strings.HasPrefix(table[1][2], "'=1"), true)

	out, said = ask(0, "findings", "--kind", "denied_egress", "--limit", "1")
	must.Contain(t, out, "acme/app#4", "evil.test was denied")
	must.Contain(t, said, "There are more", "--cursor ")

	out, _ = ask(0, "exposure", "@acme/ui@1.0.0")
	must.Contain(t, out, "2 jobs had @acme/ui@1.0.0", "the cache that first saved", "drop.test (allowed): 2KiB sent", "deploy, in 1 request to api.test", "log, ", "This covers")
	out, _ = ask(0, "exposure", "npm:@acme/ui", "--json")
	var e audit.Exposure
	must.Do(t, json.Unmarshal([]byte(out), &e))
	must.Equal(t, "exposed", e.Total, 2)

	_, said = ask(2, "search", "--host", "")
	must.Contain(t, said, "it is empty")
	_, said = ask(2, "search", "--since", "never")
	must.Contain(t, said, `--since: "never" is not a time`)

	must.Write(t, joblog.Of(dir, "first", 1).Events(), "")
	out, _ = ask(0, "reindex")
	must.Contain(t, out, "seal_mismatch  events.jsonl is not the file that was sealed")
}
