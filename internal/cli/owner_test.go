package cli

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

// usersHost is a host whose state, with one record, is another user's. Everything else is closed to that user.
func usersHost(t *testing.T) *auditHost {
	must.BeRoot(t)
	h := newAuditHost(t)
	must.Get(h.db.Claim(t.Context(), h.job.ID))
	records.Begin(t, h.state, h.job)
	must.Do(t, h.db.Close())
	must.Do(t, os.Chmod(filepath.Dir(h.state), 0o711))
	must.Do(t, os.Chmod(h.dir, 0o700))
	must.Write(t, h.path("firebreak.yml"), "state_dir: "+h.state+"\nimage_dir: images\nworker: {state_dir: worker}\n")
	must.Do(t, filepath.WalkDir(h.state, func(path string, _ fs.DirEntry, _ error) error { return os.Chown(path, must.PlainUID, must.PlainUID) }))
	return h
}

func (h *auditHost) run(status int, args ...string) string {
	h.t.Helper()
	cmd := exec.CommandContext(h.t.Context(), "firebreak", append(args, "--config", "firebreak.yml")...)
	cmd.Dir, cmd.Env = h.dir, append(os.Environ(), "GORACE=atexit_sleep_ms=0", "SUDO_USER=pat")
	out, _ := cmd.CombinedOutput()
	must.Equal(h.t, "the status after "+string(out), cmd.ProcessState.ExitCode(), status)
	return string(out)
}

func uidOf(path string) uint32 { return must.Get(os.Lstat(path)).Sys().(*syscall.Stat_t).Uid }

func TestRootLeavesAnothersStateToItsOwner(t *testing.T) {
	t.Parallel()
	h := usersHost(t)
	h.run(0, "cache", "remove", "--all") // which stays root, and is the first to open the ledger
	h.run(0, "token", "create", "--name", "a", "--role", "reader")
	h.run(0, "audit", "key", "rotate")
	h.run(0, "audit", "export", h.job.ID, "-o", "record.tar.gz")
	must.Contain(t, h.run(0, "audit", "log"), "cache.remove", "unix:pat")
	must.Equal(t, "the export's owner", uidOf(h.path("record.tar.gz")), 0)
	must.Do(t, filepath.WalkDir(h.state, func(path string, _ fs.DirEntry, err error) error {
		must.Equal(t, "the owner of "+path, uidOf(path), must.PlainUID)
		return err
	}))
	must.Write(t, h.path("firebreak.yml"), "state_dir: "+h.state+"\nrepositories: [a/b]\ngithub: {app_id: 1, private_key_file: a, webhook_secret_file: b}\n")
	must.Contain(t, h.run(1, "serve"), "belongs to the user")
}

func TestRootFollowsNoLinkInAnothersState(t *testing.T) {
	t.Parallel()
	h := usersHost(t)
	secret := must.Write(t, h.path("secret"), "only root may read this")
	log := must.Get(filepath.Glob(h.state + "/jobs/*/1"))[0] + "/log"
	_ = os.Remove(log)
	must.Do(t, os.Symlink(secret, log))
	must.Contain(t, h.run(1, "jobs", "logs", h.job.ID), "permission denied")

	must.Do(t, os.Mkdir(h.path("elsewhere"), 0o700))
	must.Do(t, os.Symlink(h.path("elsewhere"), h.state+"/audit"))
	h.run(1, "audit", "key")
	h.run(0, "cache", "remove", "--all")
	must.Equal(t, "files made through the link", len(must.Get(os.ReadDir(h.path("elsewhere")))), 0)
}

func TestRootKeepsItsOwnStateInAUsersFolder(t *testing.T) {
	t.Parallel()
	must.BeRoot(t)
	h := newAuditHost(t)
	must.Do(t, os.Chown(h.state, must.PlainUID, must.PlainUID))
	h.run(0, "audit", "key")
	must.Equal(t, "the ledger's owner", uidOf(h.state+"/audit"), 0)
}
