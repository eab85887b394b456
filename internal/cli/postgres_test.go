package cli

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestCommandsWorkOnAFleetsDatabase(t *testing.T) {
	t.Parallel()
	ctx, dir := t.Context(), t.TempDir()
	text := fmt.Sprintf("state_dir: .\nimage_dir: images\ndatabase: %q\nstorage: {dir: %q}\naudit: {key_secret_file: %q}\nactions: {pools: [{org: acme, labels: [small], max: 1}]}\n",
		postgres.New(t), t.TempDir(), records.KeySecretFile(t))
	file := must.Write(t, dir+"/firebreak.yml", text)
	says := func(status int, line string, want ...string) {
		t.Helper()
		cmd := exec.CommandContext(ctx, "firebreak", append(strings.Fields(line), "--config", file)...)
		cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
		out, _ := cmd.CombinedOutput()
		must.Equal(t, "status of "+line+": "+string(out), cmd.ProcessState.ExitCode(), status)
		must.Contain(t, string(out), want...)
	}
	says(1, "jobs list", "it is empty; start `firebreak serve` first")

	// The node has a state folder that the commands do not see.
	node := must.Get(config.Parse("node", t.TempDir(), []byte(text)))
	db, l := must.Get(store.Create(ctx, node.Place())), must.Get(ledger.Open(ctx, node))
	defer db.Close()
	defer l.Close()
	must.Do(t, l.Archive().Check(ctx))
	job := store.Job{Name: "unit", Trigger: store.Trigger{Commit: store.Commit{RepositoryID: 5, HeadSHA: strings.Repeat("a", 40)}, Repository: "acme/app"}}
	id := must.Get(db.Revise(ctx, job.Commit, store.QueueLimits{Repository: 9, Author: 9}, func([]store.Job) store.Revision { return store.Revision{Add: []store.Job{job}} }))[0].ID

	says(0, "jobs list", id, "queued")
	says(0, "jobs cancel "+id)
	says(0, "jobs show "+id, "the operator cancelled the job")
	says(0, "jobs retry "+id)
	says(0, "token create --name ci --role reader --repository ACME/app", "fbk_")
	says(0, "token revoke CI")
	says(0, "token list", "revoked")
	says(0, "audit hold --repository acme/app --reason why")
	says(0, "audit status", "why")
	says(0, "audit log", id, "ci")
	says(0, "audit search --host a.example.test")
	says(0, "audit check")
	says(0, "pools", "small")
	must.Equal(t, "what the node has to do", fmt.Sprint(db.Pending(ctx)), "1 1 0 <nil>")
	must.Equal(t, "a database was made beside the file", store.Exists(config.In(dir)), false)
}
