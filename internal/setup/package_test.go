package setup_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// installPackage makes the folders that the package does, with control's state in "state".
func (w *world) installPackage() {
	must.BeRoot(w.t)
	for _, dir := range []string{filepath.Dir(w.dir), w.dir, w.dir + "/etc", w.dir + "/etc/control", w.dir + "/state"} {
		must.Do(w.t, os.MkdirAll(dir, 0o755))
		must.Do(w.t, os.Chmod(dir, 0o755))
	}
	must.Do(w.t, os.Chown(w.dir+"/state", must.PlainUID, must.PlainUID))
	for _, program := range []string{"mv", "chown"} {
		must.Do(w.t, os.Symlink("/bin/"+program, w.dir+"/bin/"+program))
	}
}

// controls lists the files under a folder, and checks that they are control's.
func (w *world) controls(dir string) string {
	var names []string
	must.Do(w.t, filepath.WalkDir(w.dir+dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && path != w.dir+dir {
			must.Equal(w.t, "the owner of "+path, must.Get(d.Info()).Sys().(*syscall.Stat_t).Uid, must.PlainUID)
			if !d.IsDir() {
				names = append(names, must.Get(filepath.Rel(w.dir+dir, path)))
			}
		}
		return err
	}))
	return strings.Join(names, " ")
}

func TestSetupFillsInThePackagesFile(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.installPackage()
	shipped := read("../../packaging/firebreak.yml")
	must.Write(t, w.config, shipped)
	w.setup("--state-dir", "missing").exits(1, "is missing or root's")
	must.Equal(t, "Apps made for nothing", len(w.hub.Manifests()), 0)

	p := w.setup()
	c := w.complete(p)
	must.Contain(t, p.String(), "systemctl enable --now firebreak-control firebreak-worker")
	must.Lack(t, p.String(), "firebreak serve", "what it lacks")
	must.Equal(t, "the key", c.GitHub.PrivateKeyFile, w.dir+"/etc/control/app.pem")
	must.Equal(t, "control's secrets", w.controls("/etc/control"), "app.pem client-secret webhook-secret")
	for line := range strings.Lines(shipped) {
		if strings.HasPrefix(strings.TrimSpace(line), "#") {
			must.Contain(t, "\n"+read(w.config), "\n"+line)
		}
	}
	if testing.Verbose() {
		t.Log(read(w.config))
	}

	must.Do(t, os.Chown(c.GitHub.PrivateKeyFile, 0, 0))
	p = w.setup()
	p.expect("what it lacks: .*app.pem: permission denied")
	must.Equal(t, "control's state", w.controls("/state"), "daemon.lock")
}

func TestAdoptLosesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.installPackage()
	adopt := func() *process { return w.overPipes("setup", "--adopt", "--config", w.config, "--state-dir", "state") }
	must.Write(t, w.dir+"/etc/app.pem", read(w.hub.KeyFile()))
	elsewhere := must.Write(t, w.dir+"/vault/token", "a-long-token")
	mine := fmt.Sprintf(`# My own remark.
state_dir: ../old
repositories: [acme/*]
github: {url: %s, app_id: 1, private_key_file: app.pem, webhook_secret_file: %s}
egress: {ceiling: ["*"]}
credentials:
  deploy: {secret_file: %s, host: api.example.test, methods: [GET], paths: [/a], repositories: [acme/app]}
`, w.hub.URL, filepath.Dir(w.hub.KeyFile())+"/webhook-secret", elsewhere)
	must.Write(t, w.config, mine)
	for _, name := range []string{"firebreak.db", "firebreak.db-wal", "audit/key", "jobs/1/1/log", "mirrors/1.git/HEAD", "caches/a", "images/b"} {
		must.Write(t, w.dir+"/old/"+name, name)
	}
	must.Do(t, os.Symlink(elsewhere, w.dir+"/old/mirrors/1.git/link"))

	daemon := must.Get(filelock.Try(w.dir + "/old/daemon.lock"))
	adopt().exits(1, "stop it first")
	must.Do(t, daemon.Close())
	must.Write(t, w.dir+"/state/firebreak.db", "a new one")
	adopt().exits(1, "nothing was moved")
	must.Equal(t, "the configuration", read(w.config), mine)
	must.Do(t, os.Remove(w.dir+"/state/firebreak.db"))
	// As a run that was cut short would have left it.
	must.Do(t, os.Rename(w.dir+"/old/firebreak.db-wal", w.dir+"/state/firebreak.db-wal"))
	must.Do(t, os.Chown(w.dir+"/state/firebreak.db-wal", must.PlainUID, must.PlainUID))

	must.Lack(t, adopt().exits(0, "app.pem has moved", "token is copied", "ReadWritePaths="+w.dir+"/old", "systemctl enable"), "what it lacks")
	c := w.load()
	must.Do(t, c.Worker.Check())
	must.Equal(t, "control's state", w.controls("/state"), "audit/key firebreak.db firebreak.db-wal jobs/1/1/log mirrors/1.git/HEAD mirrors/1.git/link")
	must.Equal(t, "control's secrets", w.controls("/etc/control"), "app.pem token webhook-secret")
	must.Equal(t, "a cache", read(c.WorkerDir()+"/caches/a"), "caches/a")
	must.Equal(t, "the owner of a link's target", must.Get(os.Stat(elsewhere)).Sys().(*syscall.Stat_t).Uid, 0)
	must.Contain(t, read(w.config), "# My own remark.", "control/token")
	must.Lack(t, w.files(), "app.pem")
	must.Equal(t, "the copy", read(w.config+".old"), mine)
	adopt().exits(1, "two services already")
}

// oldDaemon leaves the least that there is to adopt, and returns what adopts it.
func (w *world) oldDaemon() (adopt func() *process) {
	w.installPackage()
	must.Write(w.t, w.config, "state_dir: ../old\n")
	must.Write(w.t, w.dir+"/old/firebreak.db", "jobs")
	return func() *process { return w.overPipes("setup", "--adopt", "--config", w.config, "--state-dir", "state") }
}

func TestAdoptRefusesWhatItCannotMove(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"link", "mount point"} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			adopt, jobs, disk := w.oldDaemon(), w.dir+"/old/jobs", w.dir+"/disk"
			must.Write(t, disk+"/1/1/log", "a record")
			if kind == "link" {
				must.Do(t, os.Symlink(disk, jobs))
			} else {
				runtime.LockOSThread() // for good, so that the namespace ends with the test
				if err := syscall.Unshare(syscall.CLONE_NEWNS); err != nil {
					t.Skip("no mount namespace:", err)
				}
				must.Do(t, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""))
				must.Do(t, os.Mkdir(jobs, 0o700))
				must.Do(t, syscall.Mount(disk, jobs, "", syscall.MS_BIND, ""))
				defer func() { must.Do(t, syscall.Unmount(jobs, syscall.MNT_DETACH)) }()
			}
			adopt().exits(1, jobs+" is a link or a mount point", "at "+w.dir+"/state/jobs")
			must.Equal(t, "control's state", w.controls("/state"), "")
			must.Equal(t, "the record", read(jobs+"/1/1/log"), "a record")
		})
	}
}

func TestAdoptWarnsOfAConfigurationThatControlCannotRead(t *testing.T) {
	t.Parallel()
	for _, mode := range []fs.FileMode{0o640, 0o644} {
		w := newWorld(t)
		adopt := w.oldDaemon()
		must.Do(t, os.Chmod(w.config, mode))
		must.Equal(t, "a warning with "+mode.String(), strings.Contains(adopt().exits(0), "cannot read its configuration"), mode == 0o640)
	}
}
