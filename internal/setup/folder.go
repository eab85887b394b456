package setup

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/owner"
)

// folder is where the configuration and the App's secrets go.
//
// Secrets get names that are free, and the configuration that names them comes
// last. So no key is ever overwritten, and the old App works until that one step.
type folder struct {
	dir, name string
	existed   bool
	original  []byte
	// owner, if set, is given each new file.
	owner *owner.User
}

// keysDir is where the package keeps what only control may read, beside the configuration.
const keysDir = "control"

// packaged reports whether the roles run as the package's two services.
func (f *folder) packaged(c *config.Config) bool {
	info, err := os.Lstat(f.path(keysDir))
	return err == nil && info.IsDir() && c.WorkerDir() != c.StateDir
}

// keys returns the folder that secrets go in.
func (f *folder) keys(c *config.Config) (*folder, error) {
	if !f.packaged(c) {
		return f, nil
	}
	u, found := owner.Of(c)
	if !found {
		return nil, fmt.Errorf("the keys go to whoever owns state_dir, and %s is missing or root's; run this with sudo, after `install -d -m 700 -o firebreak -g firebreak %[1]s`", c.StateDir)
	}
	return &folder{dir: f.path(keysDir), owner: &u}, nil
}

// addSecret returns the new file's name as the configuration spells it.
func (f *folder) addSecret(c *config.Config, stem, ext string, data []byte) (string, error) {
	keys, err := f.keys(c)
	if err != nil {
		return "", err
	}
	name, err := keys.add(stem, ext, data, 0o600)
	if err != nil {
		return "", err
	}
	return filepath.Rel(f.dir, keys.path(name))
}

func open(configFile string) (*folder, *draft, error) {
	path, err := filepath.Abs(configFile)
	if err != nil {
		return nil, nil, err
	}
	f := &folder{dir: filepath.Dir(path), name: filepath.Base(path)}
	if _, err := os.Stat(path); err == nil {
		if _, err := config.Load(configFile); err != nil {
			return nil, nil, err
		}
		if f.original, err = os.ReadFile(path); err != nil {
			return nil, nil, err
		}
		f.existed = true
	}
	d, err := newDraft(path, f.original)
	return f, d, err
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

// checkWritable does all that save will, with a file of no worth.
func (f *folder) checkWritable() error {
	if info, err := os.Lstat(f.path(f.name)); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is a link or no plain file, and nothing is written through one; name the real file with --config", f.path(f.name))
	}
	err := os.MkdirAll(f.dir, 0o755)
	if err == nil {
		var trial string
		if trial, err = f.add(".firebreak-trial", "", make([]byte, 32<<10), 0o600); err == nil {
			err = os.Remove(f.path(trial))
		}
	}
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w; run this with sudo, or choose another place with --config", f.dir, err)
	}
	return nil
}

// write puts data under a temporary name, which place turns into the real one.
func (f *folder) write(data []byte, mode fs.FileMode, place func(temporary string) error) error {
	file, err := os.CreateTemp(f.dir, ".firebreak-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if _, err = file.Write(data); err == nil && f.owner != nil {
		err = file.Chown(f.owner.UID, f.owner.GID)
	}
	if err := errors.Join(err, file.Chmod(mode), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := place(file.Name()); err != nil {
		return err
	}
	dir, err := os.Open(f.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// add writes a new file under the first free one of stem.ext, stem-2.ext and so on.
func (f *folder) add(stem, ext string, data []byte, mode fs.FileMode) (name string, err error) {
	err = f.write(data, mode, func(temporary string) error {
		name = stem + ext
		for n := 2; ; n++ {
			// A link is refused where anything has the name, even a symbolic link to nowhere.
			if err := os.Link(temporary, f.path(name)); !errors.Is(err, fs.ErrExist) {
				return err
			}
			name = fmt.Sprintf("%s-%d%s", stem, n, ext)
		}
	})
	return name, err
}

// secrets is what a new App cannot be used without.
type secrets struct {
	appID              int64
	key, webhookSecret string
	// It can do without these, but then nobody signs in through it.
	clientID, clientSecret string
}

// save writes the secrets and the draft, and returns the name of the old configuration's copy, if there was one.
func (f *folder) save(d *draft, s secrets) (backup string, err error) {
	keyFile, keyErr := f.addSecret(d.config, "app", ".pem", []byte(s.key))
	secretFile, secretErr := f.addSecret(d.config, "webhook-secret", "", []byte(s.webhookSecret+"\n"))
	if err := cmp.Or(keyErr, secretErr); err != nil {
		return "", err
	}
	err = d.set(setting{key: "github.app_id", value: bare(strconv.FormatInt(s.appID, 10))},
		setting{key: "github.private_key_file", value: quoted(keyFile)}, setting{key: "github.webhook_secret_file", value: quoted(secretFile)})
	if err != nil {
		return "", err
	}
	if err := f.saveClient(d, s); err != nil {
		return "", err
	}
	return f.replace(d)
}

// replace writes the draft, and returns the name of the old configuration's copy, if there was one.
func (f *folder) replace(d *draft) (backup string, err error) {
	path := f.path(f.name)
	if !f.existed {
		return "", f.write(d.text, 0o644, func(temporary string) error { return os.Link(temporary, path) })
	}
	info, statErr := os.Stat(path)
	if now, err := os.ReadFile(path); err != nil || statErr != nil || !bytes.Equal(now, f.original) {
		return "", fmt.Errorf("%s has changed since setup read it", path)
	}
	if backup, err = f.add(f.name+".old", "", f.original, info.Mode().Perm()); err != nil {
		return "", err
	}
	return f.path(backup), f.write(d.text, info.Mode().Perm(), func(temporary string) error { return os.Rename(temporary, path) })
}

// saveClient sets up sign-in, or else takes out the client of the App that this one replaces.
func (f *folder) saveClient(d *draft, s secrets) error {
	const idKey, fileKey = "github.client_id", "github.client_secret_file"
	if s.clientSecret == "" || d.set(setting{key: idKey, value: quoted(s.clientID)}) != nil {
		return d.set(setting{key: idKey}, setting{key: fileKey})
	}
	file, err := f.addSecret(d.config, "client-secret", "", []byte(s.clientSecret+"\n"))
	if err != nil {
		return err
	}
	return d.set(setting{key: fileKey, value: quoted(file)})
}

// rescue keeps the secrets somewhere else, after save has failed, and says where.
func (f *folder) rescue(d *draft, s secrets, cause error) error {
	dir, err := os.MkdirTemp("", "firebreak-app-")
	if err == nil {
		_, err = (&folder{dir: dir, name: f.name}).save(d, s)
	}
	if err != nil {
		return fmt.Errorf("the App is registered with id %d, but could not be saved: %w; on its settings page, make a new private key and webhook secret, and go on by hand as docs/setup.md shows",
			s.appID, errors.Join(cause, err))
	}
	return fmt.Errorf("the App is registered, but could not be saved in %s: %w; its configuration and secrets are in %s, so move them from there, and run setup again", f.dir, cause, dir)
}
