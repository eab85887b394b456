package cli

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestTokenCommands(t *testing.T) {
	dir := t.TempDir()
	file := must.Write(t, dir+"/firebreak.yml", "state_dir: .\n")
	token := func(status int, args ...string) (stdout, stderr string) {
		t.Helper()
		var out, messages bytes.Buffer
		cmd := exec.CommandContext(t.Context(), "firebreak", append([]string{"token", "--config", file}, args...)...)
		// The race detector would sleep for a second at each exit.
		cmd.Stdout, cmd.Stderr, cmd.Env = &out, &messages, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
		_ = cmd.Run()
		must.Equal(t, "status of "+strings.Join(args, " ")+": "+messages.String(), cmd.ProcessState.ExitCode(), status)
		return out.String(), messages.String()
	}
	says := func(status int, want string, args ...string) {
		t.Helper()
		_, said := token(status, args...)
		must.Contain(t, said, want)
	}
	says(1, "start `firebreak serve` first", "list")
	must.Do(t, must.Get(store.Create(t.Context(), config.In(dir))).Close())

	says(2, `"role" not set`, "create", "--name", "a")
	says(1, "--expires", "create", "--name", "a", "--role", "reader", "--expires", "90")
	says(1, "no job has been of", "create", "--name", "a", "--role", "reader", "--repository", "")
	secret, said := token(0, "create", "--name", "ci", "--role", "Reader", "--repository", "acme/app#5", "--expires", "90d")
	must.Equal(t, "what a script captures", strings.HasPrefix(secret, "fbk_") && len(secret) == 69, true)
	must.Contain(t, said, "reader of acme/app#5, until 2")

	var made struct {
		Name  string `json:"name"`
		Token string `json:"token"`
	}
	printed, _ := token(0, "create", "--json", "--name", "ops", "--role", "operator")
	must.Do(t, json.Unmarshal([]byte(printed), &made))
	says(0, "revoked the token ops", "revoke", made.Token)
	says(0, "already", "revoke", made.Name)
	table, _ := token(0, "list")
	must.Contain(t, strings.Join(strings.Fields(table), " "), "ci reader acme/app#5 active", "ops operator every repository revoked")
	printed, _ = token(0, "list", "--json")
	must.Lack(t, table+printed, "fbk_", "hash")

	l := must.Get(ledger.Open(t.Context(), &config.Config{StateDir: dir}))
	var logged string
	for _, e := range must.Get(l.Entries(t.Context(), 0, 100)) {
		if e.Action != nil && e.Action.Actor == ledger.LocalActor() && strings.HasPrefix(string(e.Action.Verb), "token.") {
			logged += string(e.Action.Verb) + " " + e.Action.Target + "; "
		}
	}
	must.Do(t, l.Close())
	must.Equal(t, "ledger", logged, "token.create ci; token.create ops; token.revoke ops; ")

	must.Write(t, dir+"/audit/ledger.db", strings.Repeat("damage", 1000))
	says(1, "no token was made", "create", "--name", "unlogged", "--role", "operator")
	says(1, "the token is revoked, but", "revoke", "ci")
	table, _ = token(0, "list")
	must.Lack(t, table, "active", "unlogged")

	db := must.Get(sql.Open("sqlite", dir+"/firebreak.db"))
	must.Get(db.ExecContext(t.Context(), "DROP TABLE tokens"))
	must.Do(t, db.Close())
	says(1, "once to upgrade it", "list")
}
