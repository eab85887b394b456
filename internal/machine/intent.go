package machine

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/firebreak-ci/firebreak/internal/cgroup"
	"github.com/firebreak-ci/firebreak/internal/filelock"
)

// IntentDir is the same for every Firebreak process on a host, whatever its configuration.
const IntentDir = "/var/lib/firebreak/intents"

// uidCount is how many uids, from vm.first_uid on, are Firebreak's.
const uidCount = 65536

var idPattern = regexp.MustCompile(`^[a-z2-7]{16}$`)

// intent records a VM before anything is made for it, and is removed last. The
// file is named after the VM's uid, and its owner keeps it locked. So one lock
// both allots the uid and tells a sweep that the VM is not abandoned.
type intent struct {
	ID     string       `json:"id"`
	Dir    string       `json:"dir"`
	Cgroup cgroup.Group `json:"cgroup"`

	uid  int
	file *os.File
}

func claimIntent(firstUID int, id, dir string) (*intent, error) {
	group, err := cgroup.Locate(id)
	if err != nil {
		return nil, err
	}
	for uid := firstUID + 1; uid < firstUID+uidCount; uid++ {
		in, err := lockIntent(filepath.Join(IntentDir, fmt.Sprintf("%d.json", uid)))
		if errors.Is(err, filelock.ErrHeld) {
			continue
		} else if err != nil {
			return nil, err
		}
		// A uid is not free while what its last owner left is still there.
		if in.removeVM() != nil {
			_ = in.file.Close()
			continue
		}
		in.ID, in.Dir, in.Cgroup, in.uid = id, dir, group, uid
		if err := in.write(); err != nil {
			return nil, errors.Join(fmt.Errorf("record the VM: %w", err), notRemoved(in.release()))
		}
		return in, nil
	}
	return nil, errors.New("every uid for VMs is in use")
}

func lockIntent(path string) (*intent, error) {
	f, err := filelock.Try(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(f)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	in := &intent{file: f}
	// An empty or torn file means that its owner died before making anything.
	if json.Unmarshal(data, in) != nil {
		in.ID, in.Dir = "", ""
	}
	return in, nil
}

func (in *intent) write() error {
	data, err := json.Marshal(in)
	if err == nil {
		err = in.file.Truncate(0)
	}
	if err == nil {
		_, err = in.file.WriteAt(data, 0)
	}
	return errors.Join(err, in.file.Sync())
}

func (in *intent) removeVM() error {
	if in.Dir == "" {
		return nil
	}
	if !idPattern.MatchString(in.ID) || filepath.Base(in.Dir) != in.ID || !filepath.IsAbs(in.Dir) {
		return fmt.Errorf("%s names %s, which is not a VM's folder; delete that file", in.file.Name(), in.Dir)
	}
	if err := in.Cgroup.Remove(); err != nil {
		return err
	}
	return os.RemoveAll(in.Dir)
}

// release removes the VM's remains and then the intent. After a failure the intent stays, for a later sweep.
func (in *intent) release() error {
	err := in.removeVM()
	if err == nil {
		err = os.Remove(in.file.Name())
	}
	return errors.Join(err, in.file.Close())
}

// Sweep removes the VMs whose owners have died, and returns their ids. It touches nothing that has no intent.
func Sweep() (removed []string, err error) {
	entries, err := os.ReadDir(IntentDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		in, sweepErr := lockIntent(filepath.Join(IntentDir, entry.Name()))
		if errors.Is(sweepErr, filelock.ErrHeld) {
			continue
		}
		if sweepErr == nil {
			sweepErr = in.release()
		}
		if err = errors.Join(err, sweepErr); sweepErr == nil && in.ID != "" {
			removed = append(removed, in.ID)
		}
	}
	return removed, err
}
