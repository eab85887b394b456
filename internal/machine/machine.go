package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/egress"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/netns"
	"github.com/firebreak-ci/firebreak/rootfs"
	"github.com/firebreak-ci/firebreak/vm"
)

// bootTimeout allows for emulation on a crowded host.
const bootTimeout = 3 * time.Minute

// Step names a step of a VM's set-up.
type Step string

// The steps, in order.
const (
	StepIntent  Step = "intent"
	StepFolder  Step = "folder"
	StepDisk    Step = "disk"
	StepNetwork Step = "network"
	StepVMM     Step = "vmm"
	StepLink    Step = "link"
	StepGateway Step = "gateway"
	StepAttach  Step = "attach"
	StepSource  Step = "source"
)

// Shape is all that Boot knows.
type Shape struct {
	Image        string
	CPUs         int
	Memory, Disk units.Size
	// Cache is the size of one more drive, which starts as an empty file. Zero is none.
	Cache units.Size
}

// Machine is one VM with its disk, network and link.
type Machine struct {
	Info event.Machine

	host *Host
	// env is the image's. toolsID is set where the VM has the default image as a second drive.
	env     []string
	toolsID string
	network *netns.Namespace
	vm      *vm.VM
	link    *guest.Client
	gateway *egress.Gateway

	undo       []func() error
	destroy    sync.Once
	destroyErr error
}

type setUp struct {
	step Step
	do   func() error
}

func (h *Host) perform(ctx context.Context, steps ...setUp) error {
	for _, s := range steps {
		err := context.Cause(ctx)
		if err == nil {
			err = s.do()
		}
		if err == nil && h.AfterStep != nil {
			err = h.AfterStep(s.step)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Boot starts a VM and waits for its agent. After an error nothing is left.
func (h *Host) Boot(ctx context.Context, shape Shape) (*Machine, error) {
	image, initramfs, err := h.Prepare(ctx, shape.Image)
	if err != nil {
		return nil, err
	}
	tools, toolsID, err := h.toolsFor(ctx, image)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, bootTimeout, fmt.Errorf("the VM did not boot within %s", units.Duration(bootTimeout)))
	defer cancel()

	id, dir := h.newFolder()
	m := &Machine{host: h, env: image.Env, toolsID: toolsID, Info: event.Machine{
		ID: id, Backend: string(h.Backend.Name), Version: h.Backend.Version, Emulated: h.Backend.Emulated,
		Kernel: image.Kernel.Digest, Image: image.Root.Digest, CPUs: shape.CPUs, MemoryMiB: int64(shape.Memory / units.MiB),
	}}
	store, limits := Images(h.Config), h.Config.Limits
	spec := vm.Spec{
		ID: id, Dir: dir, CPUs: shape.CPUs, Memory: int64(shape.Memory),
		Kernel: store.Path(image.Kernel), Initramfs: initramfs, Image: store.Path(image.Root), Tools: tools, Scratch: h.ScratchPath(id),
		DiskBytes: int64(limits.DiskRate), DiskOps: int64(limits.DiskOps), NetworkBytes: int64(limits.NetworkRate), Console: int64(limits.Console),
	}
	err = h.perform(ctx,
		setUp{StepIntent, func() error {
			in, err := claimIntent(h.Config.VM.FirstUID, id, dir)
			if err == nil {
				spec.UID, m.undo = in.uid, append(m.undo, in.release)
			}
			return err
		}},
		setUp{StepFolder, func() error { return os.Mkdir(dir, 0o700) }},
		setUp{StepDisk, func() error {
			err := rootfs.Scratch{Path: spec.Scratch, Size: int64(shape.Disk), KeepFree: int64(h.KeepFree), Owner: spec.UID}.Create(ctx)
			if errors.Is(err, rootfs.ErrNoRoom) {
				return fmt.Errorf("%w; free some space, or lower the job's disk, limits.log or limits.free_disk", err)
			}
			if err == nil && shape.Cache > 0 {
				spec.Cache = m.CachePath()
				err = errors.Join(os.WriteFile(spec.Cache, nil, 0o600), os.Truncate(spec.Cache, int64(shape.Cache)), os.Chown(spec.Cache, spec.UID, spec.UID))
			}
			return err
		}},
		setUp{StepNetwork, func() (err error) {
			if m.network, err = netns.New(spec.UID); err == nil {
				spec.Network, m.undo = m.network, append(m.undo, m.network.Close, m.closeGateway)
			}
			return err
		}},
		setUp{StepVMM, func() (err error) {
			if m.vm, err = h.Backend.Start(ctx, spec); err == nil {
				m.undo = append(m.undo, m.vm.Destroy)
			}
			return err
		}},
		setUp{StepLink, func() error { return m.Connect(ctx) }},
	)
	if err != nil {
		return nil, errors.Join(err, m.Destroy())
	}
	return m, nil
}

// toolsFor returns the drive that lends git to an image, which may have none. The default image needs no second drive.
func (h *Host) toolsFor(ctx context.Context, image images.Image) (path, id string, err error) {
	if image.Name == images.Default {
		return "", "", nil
	}
	store := Images(h.Config)
	tools, err := store.Ensure(ctx, images.Default, h.Progress)
	if err != nil || tools.Root == image.Root {
		return "", "", err
	}
	id, err = guest.DiskID(store.Path(tools.Root))
	return store.Path(tools.Root), id, err
}

// Connect opens a new link to the agent, in place of any earlier one.
func (m *Machine) Connect(ctx context.Context) error {
	m.closeLink()
	conn, err := m.vm.Dial(ctx)
	if err != nil {
		return err
	}
	m.link, err = guest.Connect(ctx, conn)
	return m.explain(ctx, err)
}

// CutNetwork ends all traffic for the rest of the VM's life.
func (m *Machine) CutNetwork() { m.gateway.Cut() }

// Kill ends the VM at once, from any goroutine. Destroy must still follow.
func (m *Machine) Kill() { _ = m.vm.Destroy() }

// Console returns what the kernel and the VMM printed, and whether the limit cut it.
func (m *Machine) Console() (output []byte, cut bool) { return m.vm.Console() }

// Destroy undoes the set-up in reverse, whatever has failed, and is safe to
// repeat. When it returns, the VM's last network event has been emitted.
func (m *Machine) Destroy() error {
	m.destroy.Do(func() {
		for _, undo := range slices.Backward(m.undo) {
			m.destroyErr = errors.Join(m.destroyErr, undo())
		}
		m.closeLink()
	})
	return m.destroyErr
}

func (m *Machine) closeLink() {
	if m.link != nil {
		_ = m.link.Close()
	}
}

func (m *Machine) closeGateway() error {
	if m.gateway != nil {
		m.gateway.Close()
	}
	return nil
}
