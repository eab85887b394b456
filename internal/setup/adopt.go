package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/owner"
)

// The package's places.
const (
	controlState  = "/var/lib/firebreak-control"
	controlSocket = "/run/firebreak/control.sock"
)

// controlsEntries are what control keeps in a state_dir. The rest is the worker's, and stays.
var controlsEntries = []string{"firebreak.db-wal", "firebreak.db-shm", "firebreak.db", "audit", "jobs", "mirrors", "acme"}

// Adopt gives the package's two services the state, keys and configuration of a daemon that ran as root.
// The configuration changes last, so a run that was cut short can be repeated.
func Adopt(ctx context.Context, o Options) error {
	f, d, err := open(o.ConfigFile)
	if err != nil {
		return err
	}
	s, old := &session{Options: o, console: &console{out: o.Out}}, d.config
	switch {
	case !f.existed:
		return fmt.Errorf("there is no configuration at %s; copy the old daemon's there", o.ConfigFile)
	case old.WorkerDir() != old.StateDir:
		return fmt.Errorf("%s is for two services already, so nothing was changed; if the package's file has replaced yours, copy %[1]s.before-package over it, and run this again", o.ConfigFile)
	}
	err = errors.Join(d.takePath("state_dir")(cmp.Or(o.StateDir, controlState)), d.set(
		setting{key: "workers.socket", value: quoted(controlSocket)},
		setting{key: "worker.state_dir", value: quoted(old.StateDir)},
		setting{key: "worker.control", value: quotedList([]string{"unix://" + controlSocket})}))
	if err != nil {
		return err
	}
	if !f.packaged(d.config) {
		return fmt.Errorf("the package's layout needs the folder %s, and a state_dir other than %s; install the package first", f.path(keysDir), old.StateDir)
	}
	keys, keysErr := f.keys(d.config)
	if err := cmp.Or(keysErr, checkMovable(old.StateDir, d.config.StateDir), f.checkWritable(), joblog.CheckNoSandbox(old.StateDir)); err != nil {
		return err
	}
	lock, err := filelock.Try(filepath.Join(old.StateDir, "daemon.lock"))
	switch {
	case errors.Is(err, filelock.ErrHeld):
		return fmt.Errorf("a daemon is using %s; stop it first", old.StateDir)
	case err == nil:
		defer lock.Close()
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	copied, err := f.copySecrets(d)
	if err == nil {
		err = moveState(ctx, old.StateDir, d.config.StateDir, *keys.owner)
	}
	if err != nil {
		for _, copied := range copied {
			_ = os.Remove(f.path(copied))
		}
		return err
	}
	backup, err := f.replace(d)
	if err != nil {
		return fmt.Errorf("the state is in %s now, but the configuration does not say so: %w; run this again", d.config.StateDir, err)
	}
	s.say("The database, records and mirrors are in %s, and belong to %s. Images and caches stay in place.", d.config.StateDir, keys.owner)
	s.removeOriginals(f, copied)
	s.say("The old configuration is in %s.", backup)
	s.warnOfUnreadable(d.config)
	s.sayDropIns(d.config)
	s.say("\nNext:\n\n  %s", startServices)
	return nil
}

// checkMovable refuses a link, whose target would stay root's, and a mount point, which mv would empty and then fail to remove.
func checkMovable(from, to string) error {
	for _, name := range controlsEntries {
		path := filepath.Join(from, name)
		var entry unix.Statx_t
		switch err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE, &entry); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return fmt.Errorf("look at %s: %w", path, err)
		case entry.Mode&unix.S_IFMT == unix.S_IFLNK, entry.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0:
			return fmt.Errorf("%s is a link or a mount point, so nothing was changed; mount or move what it holds at %s, give all of that to the owner of %s with `chown -R`, remove %[1]s, and run this again",
				path, filepath.Join(to, name), to)
		}
	}
	return nil
}

// moveState leaves the moving to mv, since either folder may be a disk of its own.
func moveState(ctx context.Context, from, to string, u owner.User) error {
	var paths []string
	for _, name := range controlsEntries {
		if _, err := os.Lstat(filepath.Join(from, name)); err != nil {
			continue
		}
		if _, err := os.Lstat(filepath.Join(to, name)); err == nil {
			return fmt.Errorf("both %s and %s have %s, so nothing was moved; put aside the one that is not the old daemon's whole state", from, to, name)
		}
		paths = append(paths, filepath.Join(from, name))
	}
	if len(paths) == 0 {
		return nil
	}
	for _, argv := range [][]string{
		{"chown", "--recursive", "--no-dereference", fmt.Sprintf("+%d:+%d", u.UID, u.GID), "--"},
		{"mv", "--target-directory", to, "--"},
	} {
		if out, err := exec.CommandContext(ctx, argv[0], slices.Concat(argv[1:], paths)...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s; mend that, and run this again", argv[0], err, strings.TrimSpace(string(out)))
		}
	}
	return nil
}

// secretKeys name files that only control reads. A certificate's key is not among them, as whatever renews it knows its place.
var secretKeys = []string{"private_key_file", "webhook_secret_file", "client_secret_file", "secret_file"}

// copySecrets points the draft at copies in the keys' folder, and returns their names by the paths of the originals.
func (f *folder) copySecrets(d *draft) (copied map[string]string, err error) {
	copied = map[string]string{}
	var errs []error
	var visit func(*yaml.Node)
	visit = func(n *yaml.Node) {
		for i, child := range n.Content {
			if n.Kind != yaml.MappingNode || i%2 == 0 || child.Kind != yaml.ScalarNode || !slices.Contains(secretKeys, n.Content[i-1].Value) {
				visit(child)
				continue
			}
			path := child.Value
			if !filepath.IsAbs(path) {
				path = f.path(path)
			}
			if copied[path] == "" {
				name, err := f.copySecret(d.config, path)
				if errs = append(errs, err); err != nil {
					continue
				}
				copied[path] = name
			}
			child.Value = copied[path]
		}
	}
	err = d.edit(visit)
	return copied, errors.Join(append(errs, err)...)
}

func (f *folder) copySecret(c *config.Config, path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	ext := filepath.Ext(path)
	return f.addSecret(c, strings.TrimSuffix(filepath.Base(path), ext), ext, content)
}

// removeOriginals leaves those that something else may use or maintain.
func (s *session) removeOriginals(f *folder, copied map[string]string) {
	for _, path := range slices.Sorted(maps.Keys(copied)) {
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && filepath.Dir(path) == f.dir && os.Remove(path) == nil {
			s.say("%s has moved to %s.", path, f.path(copied[path]))
		} else {
			s.say("%s is copied to %s. Remove the original, which the worker can read.", path, f.path(copied[path]))
		}
	}
}

// sayDropIns names the folders that the services are not yet allowed to write.
func (s *session) sayDropIns(c *config.Config) {
	usual := config.Default().StateDir
	if c.StateDir != controlState {
		s.say("With `systemctl edit`, give firebreak-control ReadWritePaths=%s, and firebreak-worker InaccessiblePaths=%[1]s", c.StateDir)
	}
	for _, dir := range []string{c.WorkerDir(), c.ImageDir} {
		if !strings.HasPrefix(dir+"/", usual+"/") {
			s.say("With `systemctl edit`, give firebreak-worker ReadWritePaths=%s", dir)
		}
	}
}
