package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/cgroup"
	"github.com/firebreak-ci/firebreak/internal/egress"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/snapshot"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/netns"
	"github.com/firebreak-ci/firebreak/rootfs"
	"github.com/firebreak-ci/firebreak/vm"
)

// These allow for emulation on a crowded host.
const (
	bootTimeout    = 3 * time.Minute
	restoreTimeout = 30 * time.Second
)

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

// Machine is one VM with its disk, network and link.
type Machine struct {
	Info event.Machine

	host *Host
	// env is the image's. toolsID is set where the VM has the default image as a second drive, and programID where it has a program's.
	env                []string
	toolsID, programID string

	scratch rootfs.Scratch
	network *netns.Namespace
	vm      *vm.VM
	group   cgroup.Group
	link    *guest.Client
	gateway *egress.Gateway
	// from is the snapshot that the guest comes from, if any. awake says that the guest runs.
	from  *snapshot.Snapshot
	awake bool
	// started tells the pool that the job has got to its first output, or never will.
	started func()
	// meter and claims are nil without Observe.
	meter  *meter
	claims *claims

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

// Boot starts a VM from its kernel, whatever else there is, and waits for its agent. After an error nothing is left.
func (h *Host) Boot(ctx context.Context, shape Shape) (*Machine, error) {
	p, err := h.plan(ctx, shape)
	if err != nil {
		return nil, err
	}
	return h.boot(ctx, p, nil)
}

func (h *Host) boot(ctx context.Context, p plan, into *vm.Snapshot) (*Machine, error) {
	m, err := h.launch(ctx, p, nil, into)
	if err == nil {
		err = m.wake(ctx)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// launch makes all of a VM up to its VMM, for a restore if from is set. After an error nothing is left.
func (h *Host) launch(ctx context.Context, p plan, from *snapshot.Snapshot, into *vm.Snapshot) (*Machine, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, bootTimeout, fmt.Errorf("the VMM did not start within %s", units.Duration(bootTimeout)))
	defer cancel()

	id, dir := h.newFolder()
	shape, image := p.Shape, p.image
	m := &Machine{host: h, env: image.Env, toolsID: p.toolsID, programID: p.programID, from: from, started: func() {}, Info: event.Machine{
		ID: id, Backend: string(h.Backend.Name), Version: h.Backend.Version, Emulated: h.Backend.Emulated, Start: event.StartCold,
		Kernel: image.Kernel.Digest, Image: image.Root.Digest, CPUs: shape.CPUs, MemoryMiB: int64(shape.Memory / units.MiB),
		Agent: p.agentDigest, Modules: image.Modules.Digest, Tools: p.toolsDigest,
	}}
	store, limits := Images(h.Config), h.Config.Limits
	spec := vm.Spec{
		ID: id, Dir: dir, CPUs: shape.CPUs, Memory: int64(shape.Memory),
		Kernel: store.Path(image.Kernel), Initramfs: p.initramfs, Image: store.Path(image.Root), Tools: p.tools, Program: p.Program,
		Scratch: h.ScratchPath(id), Into: into,
		DiskBytes: int64(limits.DiskRate), DiskOps: int64(limits.DiskOps), NetworkBytes: int64(limits.NetworkRate), Console: int64(limits.Console),
	}
	if m.hold(spec.Image); from != nil {
		m.hold(string(from.Files))
		m.Info.Start, spec.From = event.StartRestored, &vm.Snapshot{State: from.State(), Memory: from.Memory()}
	}
	err := h.perform(ctx,
		setUp{StepIntent, func() error {
			in, err := claimIntent(h.Config.VM.FirstUID, id, dir)
			if err == nil {
				spec.UID, m.group, m.undo = in.uid, in.Cgroup, append(m.undo, in.release)
			}
			return err
		}},
		setUp{StepFolder, func() error { return os.Mkdir(dir, 0o700) }},
		setUp{StepDisk, func() error {
			m.scratch = rootfs.Scratch{Path: spec.Scratch, Size: int64(shape.Disk), KeepFree: int64(h.KeepFree), Owner: spec.UID}
			var err error
			if from != nil {
				err = m.scratch.CreateFrom(from.Scratch())
			} else {
				err = explainNoRoom(m.scratch.Create(ctx))
			}
			if err == nil && shape.Cache > 0 {
				spec.Cache = m.CachePath()
				err = errors.Join(os.WriteFile(spec.Cache, nil, 0o600), os.Truncate(spec.Cache, int64(shape.Cache)), os.Chown(spec.Cache, spec.UID, spec.UID))
			}
			if err == nil && into != nil {
				err = errors.Join(os.Chown(into.State, spec.UID, spec.UID), os.Chown(into.Memory, spec.UID, spec.UID))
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
			if m.vm, err = h.Backend.Launch(ctx, spec); err == nil {
				m.undo = append(m.undo, m.vm.Destroy)
			}
			return err
		}},
	)
	if err != nil {
		return nil, errors.Join(err, m.Destroy())
	}
	return m, nil
}

func explainNoRoom(err error) error {
	if errors.Is(err, rootfs.ErrNoRoom) {
		return fmt.Errorf("%w; free some space, or lower the job's disk, limits.log or limits.free_disk", err)
	}
	return err
}

// wake boots or restores the guest of a VM that was launched. After an error nothing is left.
func (m *Machine) wake(ctx context.Context) error {
	start, limit := m.bootGuest, bootTimeout
	if m.from != nil {
		start, limit = m.restoreGuest, restoreTimeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the VM did not boot within %s", units.Duration(limit)))
	defer cancel()
	if err := m.host.perform(ctx, setUp{StepLink, func() error { return start(ctx) }}); err != nil {
		return errors.Join(err, m.Destroy())
	}
	m.awake = true
	return nil
}

func (m *Machine) bootGuest(ctx context.Context) error {
	if err := m.vm.Run(ctx); err != nil {
		return err
	}
	if err := m.Connect(ctx); err != nil {
		return err
	}
	prepare := guest.Prepare{ScratchLabel: rootfs.ScratchLabel, Tools: m.toolsID, Program: m.programID}
	prepare.Address, prepare.Gateway = netns.Addresses()
	return m.send(ctx, guest.Request{Prepare: &prepare}, nil)
}

func (m *Machine) restoreGuest(ctx context.Context) error {
	// The disk was copied, and the other files were mounted, by name. This shows that all are of one snapshot, and unchanged since.
	if err := m.from.Check(); err != nil {
		return err
	}
	// A VMM that only waited has held no room on the host's disk.
	if err := m.scratch.Reserve(); err != nil {
		return explainNoRoom(err)
	}
	if err := m.vm.Run(ctx); err != nil {
		return err
	}
	// A guest that wakes resets its connections, and one that was made very early can go with them.
	if m.Connect(ctx) == nil {
		return nil
	}
	return m.Connect(ctx)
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

// SettleNetwork waits until what the guest has tried so far is on the record, or ctx ends.
func (m *Machine) SettleNetwork(ctx context.Context) { m.gateway.Settle(ctx) }

// Kill ends the VM at once, from any goroutine. Destroy must still follow.
func (m *Machine) Kill() {
	m.meter.end()
	_ = m.vm.Destroy()
}

// Stop kills the VM, and does not wait for the kernel to take it apart. When it returns,
// nothing more can leave the VM, and its last event has been emitted. Destroy must still follow.
func (m *Machine) Stop() {
	m.meter.end()
	m.vm.Kill()
	_ = m.closeGateway()
	m.meter.wait()
}

// Console returns what the kernel and the VMM printed, and whether the limit cut it.
func (m *Machine) Console() (output []byte, cut bool) { return m.vm.Console() }

// ErrNotRemoved is in every error after which something of a VM may be left, for a later Sweep.
var ErrNotRemoved = errors.New("the VM could not be removed")

func notRemoved(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotRemoved, err)
}

// Destroy undoes the set-up in reverse, whatever has failed, and is safe to repeat. When it returns, the VM's last
// event has been emitted. After nil the VMM has been waited for, and its cgroup, folder and intent are gone.
func (m *Machine) Destroy() error {
	m.destroy.Do(func() {
		m.started()
		m.meter.end()
		for _, undo := range slices.Backward(m.undo) {
			m.destroyErr = errors.Join(m.destroyErr, undo())
		}
		m.closeLink()
		m.meter.wait()
		m.destroyErr = notRemoved(m.destroyErr)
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
		m.gateway = nil
	}
	return nil
}
