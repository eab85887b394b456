// Package machine is how everything in Firebreak gets a VM.
//
// Take returns one that knows nothing of any job and can reach nothing, from the
// pool, a snapshot or a Boot. Attach gives it a policy, the time and a seed.
// Destroy removes it and all that was made for it. A VM is never used twice.
package machine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/egress"
	"github.com/firebreak-ci/firebreak/internal/rootonly"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/rootfs"
	"github.com/firebreak-ci/firebreak/vm"
)

const agentName = "firebreak-agent"

// Host is what this host's VMs share.
type Host struct {
	Config  *config.Config
	Backend *vm.Backend
	// Progress hears of an image being built or pulled.
	Progress io.Writer
	// KeepFree is what must be left on the host's disk beside each new VM's own.
	KeepFree units.Size
	// TrustPulled lets an image that a job named say where its presets lead. It is for a caller that trusts the job file.
	TrustPulled bool
	// AfterStep, if set, is called after each step of a VM's set-up. An error from it fails that step.
	AfterStep func(Step) error
	// Warn, if set, hears of what makes a job start more slowly.
	Warn func(string)

	agent       images.Agent
	outside     egress.Outside
	fingerprint string
	// pool is nil unless Keep runs. Without it, lacking is the plan of the last cold start.
	pool    atomic.Pointer[pool]
	lacking atomic.Pointer[plan]
	stored  atomic.Pointer[disk.Usage]
}

// NewHost checks that this host can run VMs, as far as that shows without booting one.
func NewHost(ctx context.Context, c *config.Config, progress io.Writer) (*Host, error) {
	if err := CheckRoot(); err != nil {
		return nil, err
	}
	h := &Host{Config: c, Progress: progress, KeepFree: c.Limits.FreeDisk, outside: egress.System(c.Egress.DNS)}
	agent, err := FindAgent()
	if err == nil {
		h.agent, err = images.ReadAgent(agent)
	}
	if err != nil {
		return nil, err
	}
	if h.Backend, err = vm.Find(ctx, vm.Options{Name: vm.Name(c.VM.Backend)}); err != nil {
		return nil, err
	}
	if h.fingerprint, err = h.Backend.Fingerprint(); err != nil {
		return nil, err
	}
	return h, errors.Join(os.MkdirAll(IntentDir, 0o700), os.MkdirAll(h.vmsDir(), 0o700), rootonly.Check(IntentDir, h.vmsDir()))
}

// Open is NewHost for a process that goes on to run jobs. It removes what dead ones have left, and tells warn of all that is amiss.
func Open(ctx context.Context, c *config.Config, progress io.Writer, warn func(string)) (*Host, error) {
	h, err := NewHost(ctx, c, progress)
	if err != nil {
		return nil, err
	}
	h.Warn = warn
	for _, warning := range h.Backend.Warnings {
		warn(warning)
	}
	removed, err := Sweep()
	for _, id := range removed {
		warn("removed VM " + id + ", whose process had died")
	}
	if err != nil {
		warn("an abandoned VM could not be removed: " + err.Error())
	}
	return h, nil
}

// CheckRoot fails for any other user.
func CheckRoot() error {
	if os.Geteuid() != 0 {
		return errors.New("making namespaces, cgroups and jails takes root; run this with sudo")
	}
	return nil
}

// FindAgent returns the guest's program, from beside this one or from PATH.
func FindAgent() (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), agentName)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(agentName)
	if err != nil {
		return "", fmt.Errorf("%s is neither beside this program nor on PATH; `make build` puts both in bin/", agentName)
	}
	return path, nil
}

// Images returns the store that a configuration names.
func Images(c *config.Config) images.Store {
	return images.Store{
		Dir: c.ImageDir, Mirror: c.Images.Mirror, Registries: c.Now().Images.Registries(), Uplink: c.Egress.Uplink(),
		MaxSize: int64(c.Limits.Image), KeepFree: int64(c.Limits.FreeDisk),
	}
}

// Prepare makes ready all that a VM of this image boots from. It is quick once done.
func (h *Host) Prepare(ctx context.Context, name string) (image images.Image, initramfs string, err error) {
	store := Images(h.Config)
	if image, err = store.Ensure(ctx, name, h.Progress); err == nil {
		initramfs, err = store.Initramfs(image, h.agent)
	}
	return image, initramfs, err
}

// Room returns how large a disk the next VM could have. The pool gives way to a job.
func (h *Host) Room() (units.Size, error) {
	free, err := rootfs.Free(h.vmsDir())
	if pool := h.pool.Load(); pool != nil {
		free += int64(pool.reserved())
	}
	return units.Size(free) - h.KeepFree, err
}

func (h *Host) warn(message string) {
	if h.Warn != nil {
		h.Warn(message)
	}
}

func (h *Host) vmsDir() string { return filepath.Join(h.Config.WorkerDir(), "vms") }
