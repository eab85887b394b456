package cli

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// keptJob is a state folder with one job, which ended 100 days ago.
type keptJob struct {
	t       *testing.T
	dir, id string
	db      *store.Store
}

func newKeptJob(t *testing.T, audit string) keptJob {
	k := keptJob{t: t, dir: t.TempDir()}
	k.configure(audit)
	k.db = must.Get(store.Create(t.Context(), config.In(k.dir)))
	t.Cleanup(func() { _ = k.db.Close() })
	trigger := store.Trigger{Commit: store.Commit{RepositoryID: 1, HeadSHA: "abc"}, Repository: "acme/app"}
	k.id = must.Get(k.db.Revise(t.Context(), trigger.Commit, store.QueueLimits{Repository: 1, Author: 1}, func([]store.Job) store.Revision {
		return store.Revision{Add: []store.Job{{Trigger: trigger, Name: "test"}}}
	}))[0].ID
	must.Do(t, k.db.Cancel(t.Context(), k.id))
	job := event.Job{ID: k.id, Repository: "acme/app", RepositoryID: 1, Created: time.Now().AddDate(0, 0, -100)}
	records.Write(t, records.Open(t, k.dir), k.dir, job, append(records.Blob(event.Artifacts, make([]byte, 1024)), event.Event{Output: &event.Output{Data: []byte("hello\n")}})...)
	return k
}

func (k keptJob) configure(audit string) {
	must.Write(k.t, k.dir+"/firebreak.yml", "state_dir: .\naudit: {"+audit+"}")
}

// exits returns the command's stdout and stderr together.
func (k keptJob) exits(status int, args ...string) string {
	k.t.Helper()
	cmd := exec.CommandContext(k.t.Context(), "firebreak", append(args, "--config", k.dir+"/firebreak.yml")...)
	output, _ := cmd.CombinedOutput()
	must.Equal(k.t, fmt.Sprint(args, ": ", string(output)), cmd.ProcessState.ExitCode(), status)
	return string(output)
}

func TestHoldPruneAndWhatJobsSaysAfterwards(t *testing.T) {
	k := newKeptJob(t, "retention: {logs: 90d, artifacts: 30d, keep_free: 1MiB}")
	must.Contain(t, k.exits(exitUsage, "audit", "hold", k.id), "needs a --reason")
	must.Contain(t, k.exits(exitUsage, "audit", "hold", k.id, "--all", "--reason", "x"), "give one of")
	must.Contain(t, k.exits(0, "audit", "prune", "--dry-run"), k.id+" attempt 0: artifacts, 1KiB (older than 30d)", "This would free")
	must.Contain(t, k.exits(0, "audit", "hold", "--repository", "acme/app", "--reason", "case\x1b[2J\n7"), "Hold 1 keeps repository acme/app")
	listed := k.exits(0, "audit", "hold", "--list")
	must.Contain(t, listed, "repository acme/app", "unix:", "case")
	must.Lack(t, listed, "\x1b", "\n7")
	must.Contain(t, k.exits(0, "audit", "prune"), "nothing to remove")
	must.Equal(t, "the log", k.exits(0, "jobs", "logs", k.id), "hello\n")

	must.Contain(t, k.exits(0, "audit", "release", "1"), "Released hold 1")
	var pruned struct{ Taken []struct{ Parts []string } }
	must.Do(t, json.Unmarshal([]byte(k.exits(0, "audit", "prune", "--json")), &pruned))
	must.Equal(t, "taken", fmt.Sprint(pruned.Taken), "[{[artifacts]} {[logs]}]")
	must.Contain(t, k.exits(exitFailure, "jobs", "logs", k.id), "retention removed its logs on 2", "older than 90d")
	must.Contain(t, k.exits(exitFailure, "jobs", "artifacts", k.id), "retention removed its artifacts on 2")
	must.Contain(t, k.exits(0, "jobs", "logs", "--json", k.id), `"teardown"`)
	k.exits(0, "audit", "check")

	k.configure("retention: {events: 99d, keep_free: 1MiB}")
	k.exits(0, "audit", "prune")
	k.exits(0, "audit", "check")
	must.Contain(t, k.exits(exitFailure, "jobs", "logs", "--json", k.id), "retention removed its events")
	must.Contain(t, k.exits(0, "jobs", "show", k.id), "Removed", "its events on", "its logs on")
	must.Contain(t, k.exits(0, "jobs", "show", "--json", k.id), `"part": "events"`)
	must.Contain(t, k.exits(0, "audit", "hold", k.id, "--reason", "too late"), "no longer whole", "Hold 2")
}

func TestADatabaseFromBeforeRetention(t *testing.T) {
	k := newKeptJob(t, "")
	db := must.Get(sql.Open("sqlite", k.dir+"/firebreak.db"))
	defer db.Close()
	must.Get(db.ExecContext(t.Context(), "DROP TABLE record_parts; DROP TABLE record_holds"))
	must.Equal(t, "the log", k.exits(0, "jobs", "logs", k.id), "hello\n")
	must.Lack(t, k.exits(0, "jobs", "show", k.id), "Removed")
	must.Contain(t, k.exits(exitFailure, "audit", "prune"), "start `firebreak serve` once")
}

func TestStatusAndResend(t *testing.T) {
	k := newKeptJob(t, "retention: {keep_free: 1MiB}, siem: {main: {url: 'https://siem.example.test/hunter2'}}")
	k.exits(0, "audit", "prune")
	status := k.exits(0, "audit", "status")
	must.Contain(t, status, "The ledger has 1 entries", "artifacts  400d", "1KiB", "https://siem.example.test  1 ")
	must.Lack(t, status, "hunter2")
	must.Contain(t, k.exits(exitFailure, "audit", "resend", "main"), "nothing has been sent")
	must.Contain(t, k.exits(exitFailure, "audit", "resend", "other"), `no destination "other"`)

	must.Do(t, k.db.BeginSIEM(t.Context(), "main", 0))
	withGap := func() {
		cursor, _, _ := k.db.SIEMCursor(t.Context(), "main")
		cursor.Entry = 1
		must.Do(t, k.db.AdvanceSIEM(t.Context(), cursor, true, []store.SIEMGap{{Line: "x/1/2", Reason: "it answered 413"}}))
	}
	withGap()
	must.Contain(t, k.exits(exitFailure, "audit", "status"), "has gaps", "x/1/2", "`firebreak audit resend main`")
	must.Contain(t, k.exits(exitFailure, "audit", "resend", "main", "--from", "5"), "from 0 to that")
	must.Contain(t, k.exits(0, "audit", "resend", "main"), "from entry 0")
	must.Contain(t, k.exits(0, "audit", "status", "--json"), `"behind": 2`, `"gaps": 0`)
	withGap()
	must.Contain(t, k.exits(0, "audit", "resend", "main", "--forget"), "Forgot the gaps in 1")
	k.exits(0, "audit", "status")
	must.Do(t, k.db.NoteSIEMError(t.Context(), "main", "it answered 503"))
	must.Contain(t, k.exits(exitFailure, "audit", "status"), "failing since 2", "503")
}
