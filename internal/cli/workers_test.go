package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func TestWorkersCommands(t *testing.T) {
	dir := t.TempDir()
	file := must.Write(t, dir+"/firebreak.yml", "state_dir: .\n")
	workers := func(status int, want string, args ...string) string {
		t.Helper()
		var out, messages bytes.Buffer
		cmd := exec.CommandContext(t.Context(), "firebreak", append([]string{"workers", "--config", file}, args...)...)
		cmd.Stdout, cmd.Stderr, cmd.Env = &out, &messages, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
		_ = cmd.Run()
		must.Equal(t, "status of "+strings.Join(args, " ")+": "+messages.String(), cmd.ProcessState.ExitCode(), status)
		must.Contain(t, messages.String(), want)
		return out.String()
	}
	db := must.Get(store.Create(t.Context(), config.In(dir)))
	defer db.Close()
	must.Equal(t, "none", strings.TrimSpace(workers(0, "", "list", "--json")), "[]")
	token := workers(0, "not shown again", "add", "one", "--label", "GPU", "--label", "big")
	must.Equal(t, "what a script captures", strings.HasPrefix(token, "fbw_") && len(token) == 69, true)
	workers(1, "has or had the name", "add", "one")
	workers(1, "a worker's name has", "add", "node:a")
	workers(1, "is not a label", "add", "two", "--label", "a b")
	workers(0, "", "add", "two")
	workers(0, "now: ssd", "label", "two", "SSD")
	workers(1, "no such worker", "label", "three")
	workers(0, "revoked the worker one", "revoke", token)
	workers(1, "add --restore", "rotate", "one")
	must.Do(t, db.SetWorkerStatus(t.Context(), "two", store.WorkerStatus{Arch: "arm64", Release: "v1.2.3", Ready: true, CPUs: 4, Memory: units.GiB}))
	table := workers(0, "", "list")
	must.Contain(t, strings.Join(strings.Fields(table), " "), "one revoked big,gpu - - - 0 - never", "two ready ssd arm64 4 1GiB 0 v1.2.3")
	must.Equal(t, "a new token", workers(0, "old token has ended", "rotate", "--restore", "one") == token, false)
	var rows []workerRow
	listed := workers(0, "", "list", "--json")
	must.Do(t, json.Unmarshal([]byte(listed), &rows))
	must.Equal(t, "restored", fmt.Sprint(rows[0].State, rows[0].Revoked.IsZero(), rows[0].Running), "awaytrue []")
	must.Lack(t, table+listed, "fbw_", "hash")

	l := must.Get(ledger.Open(t.Context(), &config.Config{StateDir: dir}))
	var logged string
	for _, e := range must.Get(l.Entries(t.Context(), 0, 100)) {
		if e.Action != nil && strings.HasPrefix(string(e.Action.Verb), "worker.") {
			logged += fmt.Sprintf("%s %s %s; ", e.Action.Verb, e.Action.Target, e.Action.Detail)
		}
	}
	must.Do(t, l.Close())
	must.Equal(t, "ledger", logged, "worker.add one labels big, gpu; worker.add two no labels; worker.label two labels ssd; worker.revoke one ; worker.restore one ; ")

	must.Write(t, dir+"/audit/ledger.db", strings.Repeat("damage", 1000))
	workers(1, "nothing was changed", "add", "unlogged")
	workers(1, "the worker is revoked, but", "revoke", "two")
	must.Lack(t, workers(0, "", "list"), "ready", "unlogged")
}
