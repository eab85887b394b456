package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/bucket"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/rig/released"
)

// onState runs a command on a state folder, checks its exit status, and returns its stdout and stderr.
func onState(t *testing.T, state string, stdin []byte, status int, args ...string) (stdout []byte, stderr string) {
	t.Helper()
	var out, said bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "firebreak", append(args, "--config", must.Write(t, t.TempDir()+"/firebreak.yml", "state_dir: "+state))...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = bytes.NewReader(stdin), &out, &said, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	must.Equal(t, "the status after "+said.String(), cmd.ProcessState.ExitCode(), status)
	return out.Bytes(), said.String()
}

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	state, folder := released.Host(t, 7).StateDir, t.TempDir()
	file := must.Write(t, folder+"/backup.tar.gz", "precious")
	onState(t, state, nil, 2, "backup")
	onState(t, t.TempDir(), nil, 1, "backup", "-o", file)
	must.Equal(t, "the file", string(must.Get(os.ReadFile(file))), "precious")
	_, said := onState(t, state, nil, 0, "backup", "-o", file)
	must.Contain(t, said, "holds the key that signs")
	must.Equal(t, "mode", must.Get(os.Stat(file)).Mode(), 0o600)
	must.Equal(t, "files", len(must.Get(os.ReadDir(folder))), 1)
	onState(t, t.TempDir()+"/new", nil, 0, "restore", file)

	archive, _ := onState(t, state, nil, 0, "backup", "-o", "-")
	onState(t, folder, archive, 0, "restore", "-")
	checked, _ := onState(t, folder, nil, 0, "audit", "check")
	must.Contain(t, string(checked), "4 whole")
	onState(t, folder, archive, 1, "restore", "-")
	onState(t, folder, nil, 2, "fleet", "move")
}

func TestRootWorksInAStateFolderAsItsOwner(t *testing.T) {
	must.BeRoot(t)
	t.Parallel()
	const control = 54321
	// Not t.TempDir, which only root can enter.
	state := must.Get(os.MkdirTemp("/tmp", "firebreak-state-")) //nolint:usetesting // see above
	defer os.RemoveAll(state)
	must.Do(t, os.Chown(state, control, control))
	file := t.TempDir() + "/backup.tar.gz"
	onState(t, state, nil, 0, "restore", must.Write(t, file, string(released.Backup(1))))
	onState(t, state, nil, 0, "audit", "key", "rotate")
	onState(t, state, nil, 0, "backup", "-o", file)
	ownerOf := func(path string) [2]uint32 {
		s := must.Get(os.Lstat(path)).Sys().(*syscall.Stat_t)
		return [2]uint32{s.Uid, s.Gid}
	}
	must.Equal(t, "the backup's owner", ownerOf(file), [2]uint32{})
	must.Do(t, filepath.WalkDir(state, func(path string, _ fs.DirEntry, err error) error {
		must.Equal(t, "the owner of "+path, ownerOf(path), [2]uint32{control, control})
		return err
	}))

	must.Do(t, os.Symlink(file, must.Get(filepath.Glob(state + "/jobs/*/2"))[0]+"/news.json"))
	_, said := onState(t, state, nil, 1, "backup", "-o", "-")
	must.Contain(t, said, "permission denied")
}

func TestTheDaemonStartsOnNoStateThatIsHalfRestoredOrMoved(t *testing.T) {
	t.Parallel()
	hub := must.Get(fakegithub.Start(t.TempDir()))
	defer hub.Close()
	serve := func(state string) string {
		_, said := onState(t, state+"\nlisten: 127.0.0.1:0\nrepositories: [acme/*]\n"+hub.Config(), nil, 1, "serve", "--role", "control")
		return said
	}
	state := t.TempDir()
	must.Write(t, state+"/restoring/firebreak.db", "")
	must.Contain(t, serve(state), "run `firebreak restore` again")

	state = released.Host(t, 7).StateDir
	before := must.Get(os.ReadFile(state + "/firebreak.db"))
	must.Do(t, os.Rename(state+"/audit/signing.key", state+"/audit/signing.key.moved"))
	must.Contain(t, serve(state), "has been moved to a fleet", "To go back")
	must.Equal(t, "the database is as it was", bytes.Equal(must.Get(os.ReadFile(state+"/firebreak.db")), before), true)
}

func TestFleetMove(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts PostgreSQL and an S3 server")
	}
	t.Parallel()
	host := released.Host(t, 7).StateDir
	old := must.Write(t, t.TempDir()+"/old.yml", "state_dir: "+host)
	fleet := t.TempDir() + "\ndatabase: '" + postgres.New(t) + "'\naudit: {key_secret_file: " + records.KeySecretFile(t) + "}\n" + bucket.New(t).YAML()
	printed := func(state string, args ...string) string {
		out, _ := onState(t, state, nil, 0, args...)
		return string(out)
	}
	// A look at the empty fleet must not begin a ledger in it.
	for _, args := range [][]string{{"audit", "key"}, {"jobs", "list"}, {"token", "list"}} {
		onState(t, fleet, nil, 1, args...)
	}
	key := printed(host, "audit", "key")
	_, said := onState(t, fleet, nil, 0, "fleet", "move", "--from", old)
	must.Contain(t, said, "5 records and the ledger")
	_, said = onState(t, fleet, nil, 0, "fleet", "move", "--from", old)
	must.Contain(t, said, "already")

	var jobs []struct{ ID string }
	must.Do(t, json.Unmarshal([]byte(printed(fleet, "jobs", "list", "--json")), &jobs))
	first := jobs[len(jobs)-1].ID
	for _, args := range [][]string{{"jobs", "list", "--json"}, {"jobs", "logs", first}, {"token", "list"}, {"audit", "checkpoint"}} {
		must.Equal(t, fmt.Sprint(args), printed(fleet, args...), printed(host, args...))
	}
	must.Contain(t, printed(fleet, "audit", "check"), "4 whole")
	export := t.TempDir() + "/record.tar.gz"
	printed(fleet, "audit", "export", first, "-o", export)
	must.Do(t, exec.CommandContext(t.Context(), "firebreak", "audit", "verify", export, "--key", key).Run())
	_, said = onState(t, fleet, nil, 1, "backup", "-o", "-")
	must.Contain(t, said, "pg_dump")
}
