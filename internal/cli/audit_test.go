package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// auditHost is a state folder with one job that has yet to run.
type auditHost struct {
	t          *testing.T
	dir, state string
	db         *store.Store
	job        event.Job
}

func newAuditHost(t *testing.T) *auditHost {
	h := &auditHost{t: t, dir: t.TempDir(), state: t.TempDir()}
	must.Write(t, h.path("firebreak.yml"), "state_dir: "+h.state+"\n")
	h.db = must.Get(store.Create(t.Context(), config.In(h.state)))
	t.Cleanup(func() { _ = h.db.Close() })
	job := store.Job{Trigger: store.Trigger{Commit: store.Commit{RepositoryID: 5, HeadSHA: "a"}, Trust: store.Untrusted}, Name: "test"}
	added := must.Get(h.db.Revise(t.Context(), job.Commit, store.QueueLimits{Repository: 9, Author: 9}, func([]store.Job) store.Revision {
		return store.Revision{Add: []store.Job{job}}
	}))
	h.job = event.Job{ID: added[0].ID, Attempt: 1, Name: "\x1b[2Jtest\nTeardown confirmed", Repository: "acme/app", Branch: "\x1b]0;x\a"}
	return h
}

func (h *auditHost) path(name string) string { return filepath.Join(h.dir, name) }

// audit runs a subcommand, checks its exit status, and returns its stdout and then its stderr.
func (h *auditHost) audit(status int, args ...string) string {
	h.t.Helper()
	if !strings.HasPrefix(args[0], "verify") {
		args = append(args, "--config", "firebreak.yml")
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(h.t.Context(), "firebreak", append([]string{"audit"}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = h.dir, &stdout, &stderr
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		h.t.Fatal(err)
	}
	all := stdout.String() + stderr.String()
	must.Equal(h.t, "the status after "+all, cmd.ProcessState.ExitCode(), status)
	must.Lack(h.t, all, "\x1b", "\a")
	return all
}

func TestAuditExportsWhatACrashHasLeft(t *testing.T) {
	t.Parallel()
	h := newAuditHost(t)
	id, file := h.job.ID, must.Write(t, h.path("r.tar.gz"), "precious")
	must.Contain(t, h.audit(1, "export", id, "-o", file), "has not run yet")
	must.Contain(t, h.audit(1, "export", "../nothing", "-o", file), "there is no job")
	must.Contain(t, h.audit(2, "export", id), "-o FILE is required")
	must.Get(h.db.Claim(t.Context(), id))
	records.Begin(t, h.state, h.job)
	daemon := must.Get(filelock.Try(filepath.Join(h.state, "daemon.lock")))
	must.Contain(t, h.audit(1, "export", id, "-o", file), "is still running")
	must.Do(t, daemon.Close())
	must.Equal(t, "the file", string(must.Get(os.ReadFile(file))), "precious")

	must.Contain(t, h.audit(0, "export", id, "-o", file), "verifies as incomplete")
	key := h.audit(0, "key")
	must.Contain(t, h.audit(3, "verify", file, "--key", key), "incomplete: it has no seal", "NOT confirmed")

	l := records.Open(t, h.state)
	must.Get(l.Seal(t.Context(), h.job, "the daemon died"))
	h.job.Attempt = 2
	records.Write(t, l, h.state, h.job, event.Event{Teardown: &event.Teardown{Error: "the VMM lives"}})
	must.Contain(t, h.audit(0, "export", id, "-o", file, "--json"), `"attempt": 2`)
	must.Contain(t, h.audit(0, "verify", file, "--key", key), "NOT confirmed: the VMM lives")
	h.audit(0, "export", id, "-o", file, "--attempt", "1")
	must.Contain(t, h.audit(3, "verify", file, "--key", key), "incomplete: the daemon died")
	must.Contain(t, h.audit(1, "export", id, "-o", file, "--attempt", "3"), "has no attempt 3; its last is 2")

	before := must.Get(os.ReadFile(file))
	must.Do(t, l.LogRemoval(t.Context(), ledger.Removal{Job: id, Attempt: 2, Parts: []ledger.Part{ledger.Events}, Reason: "age"}))
	must.Contain(t, h.audit(1, "export", id, "-o", file), "has been removed")
	must.Equal(t, "the file is as it was", bytes.Equal(must.Get(os.ReadFile(file)), before), true)
	must.Equal(t, "files", len(must.Get(os.ReadDir(h.dir))), 2)
}

func TestAuditVerifiesRecordsAndTheLedger(t *testing.T) {
	t.Parallel()
	h := newAuditHost(t)
	id, l := h.job.ID, records.Open(t, h.state)
	must.Get(h.db.Claim(t.Context(), id))
	seal := string(records.Write(t, l, h.state, h.job, records.Blob(event.Artifacts, []byte("tar"))...).Seal.Digest)
	must.Write(t, h.path("old.pem"), h.audit(0, "key"))
	must.Write(t, h.path("checkpoint"), h.audit(0, "checkpoint"))
	must.Write(t, h.path("new.pem"), h.audit(0, "key", "rotate"))
	must.Equal(t, "keys", len(must.Get(record.ParseKeys([]byte(h.audit(0, "key", "--all"))))), 2)

	must.Contain(t, h.audit(0, "export", id, "-o", "r.tar.gz"), seal)
	out := h.audit(0, "verify", "r.tar.gz", "--key", "new.pem", "--seal", seal)
	must.Contain(t, out, "valid: ", "\nTeardown       confirmed\n", "not in this file")
	must.Lack(t, out, "warning", "\nTeardown confirmed")
	must.Contain(t, h.audit(0, "verify", "r.tar.gz", "--key", "old.pem"), "warning: the file says that the key given has been replaced")
	must.Contain(t, h.audit(1, "verify", "r.tar.gz", "--key", "new.pem", "--seal", strings.Repeat("0", 64)), "not the one expected")
	must.Contain(t, h.audit(2, "verify", "r.tar.gz", "--key", "new.pem", "--seal", ""), "is no digest")
	must.Contain(t, h.audit(2, "verify", "r.tar.gz", "--key", "none.pem"), "neither a file nor a public key")
	must.Contain(t, h.audit(2, "verify", "none.tar.gz", "--key", "new.pem"), "no such file")

	must.Do(t, l.Act(t.Context(), ledger.Action{Actor: "github:x#1", Verb: "job.cancel", Target: id, Detail: "\x1b[2J\nforged"}))
	out = h.audit(0, "log", "--actions")
	must.Contain(t, out, "key.rotate", "job.cancel")
	must.Lack(t, out, seal, "\nforged")
	var entries []ledger.Entry
	must.Do(t, json.Unmarshal([]byte(h.audit(0, "log", "--job", id, "--limit", "1", "--json")), &entries))
	must.Equal(t, "the newest entry", len(entries) == 1 && entries[0].Index == 2, true)
	h.audit(0, "log", "-o", "ledger.jsonl")
	must.Contain(t, h.audit(0, "verify-log", "ledger.jsonl", "--key", "new.pem", "--against", "checkpoint", "--against", "r.tar.gz"), "Entries: 3 ")
	must.Contain(t, h.audit(0, "check", "--against", "checkpoint", "--against", seal), "1 whole, 0 incomplete")

	events := joblog.Of(h.state, id, 1).Events()
	must.Write(t, events, strings.Replace(string(must.Get(os.ReadFile(events))), "success", "failure", 1))
	must.Do(t, h.db.SetSeal(t.Context(), id, 1, string(record.DigestOf(nil))))
	must.Contain(t, h.audit(1, "check"), "attempt 1: event 3 is not the one", "from attempt 1 of job "+id+", is not in the ledger")
	h.audit(0, "export", id, "-o", "r.tar.gz", "--artifacts")
	must.Contain(t, h.audit(1, "verify", "r.tar.gz", "--key", "new.pem", "--json"), `"status": "invalid"`, `"event": 3`)
}

func TestAuditMakesNoLedgerWhereNoDaemonHasRun(t *testing.T) {
	h := &auditHost{t: t, dir: t.TempDir()}
	must.Write(t, h.path("firebreak.yml"), "state_dir: state\n")
	must.Contain(t, h.audit(1, "key"), "start `firebreak serve` first")
	must.Equal(t, "made", ledger.Exists(&config.Config{StateDir: h.path("state")}), false)
}
