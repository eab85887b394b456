// Package vm boots, reaches and destroys one microVM.
//
// The VMM is Firecracker, always under its jailer, or QEMU where Firecracker
// cannot run. Either runs as its own uid, in its own PID and mount namespaces,
// under seccomp and a cgroup, and dies with the process that started it.
//
//	backend, err := vm.Find(ctx, vm.Options{})
//	machine, err := backend.Start(ctx, spec)
//	defer machine.Destroy()
//	conn, err := machine.Dial(ctx)
package vm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/cgroup"
	"github.com/firebreak-ci/firebreak/internal/rootonly"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	guestMAC = "06:fb:00:00:00:02"
	// A panic reboots at once, and a reboot ends the VMM.
	kernelArgs = "console=ttyS0 quiet panic=-1 cryptomgr.notests i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce"
	// Polls start close together, for a restore, and then leave the CPU to a guest that boots.
	firstPoll, lastPoll = time.Millisecond, 10 * time.Millisecond
)

// Network is the namespace and tap that a VM is plugged into.
type Network interface {
	Path() string
	TapName() string
	OpenTap() (*os.File, error)
}

// Spec describes a VM. Sizes are in bytes, and a zero rate is unlimited.
type Spec struct {
	// ID is up to 64 letters, digits and hyphens, unique on the host. The VM's cgroup is "firebreak-" and the ID.
	ID string
	// Dir is an existing folder for this VM alone, which only root can write.
	Dir string
	// UID is the VMM's uid and gid, which no other process may have.
	UID int

	// Kernel, Initramfs and Image are shared and must be readable by all. Scratch must belong to UID.
	Kernel, Initramfs, Image, Scratch string
	// Tools and Program, if set, are further shared, read-only drives.
	Tools, Program string
	// Cache, if set, is a second writable drive, which must belong to UID.
	Cache   string
	Network Network

	// From, if set, is restored in place of a boot. Its files must be readable by all, and must not change while the VM
	// runs. The rest must describe the VM that it was taken of, with Scratch as it was then.
	From *Snapshot
	// Into, if set, is where Snapshot writes. Its files must be empty, and belong to UID.
	Into *Snapshot

	CPUs   int
	Memory int64
	// Per second. Only Firecracker limits the network.
	DiskBytes, DiskOps, NetworkBytes int64
	// Console is how much of the console is kept.
	Console int64
}

// VM is a running VMM.
type VM struct {
	spec    Spec
	group   cgroup.Group
	console *console
	dial    func() (net.Conn, error)
	// api is Firecracker's socket, which QEMU does not have.
	api string

	process *os.Process
	exited  chan struct{}
	status  error // set before exited closes

	destroy    sync.Once
	destroyErr error
}

// Start is Launch and then Run. The context bounds the start alone. After an error nothing is left but spec.Dir.
func (b *Backend) Start(ctx context.Context, spec Spec) (*VM, error) {
	v, err := b.Launch(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := v.Run(ctx); err != nil {
		return nil, errors.Join(err, v.Destroy())
	}
	return v, nil
}

// Launch starts the VMM in its jail. Firecracker then has no guest until Run, however long that takes; QEMU boots at once.
// After an error nothing is left but spec.Dir.
func (b *Backend) Launch(ctx context.Context, spec Spec) (*VM, error) {
	if (spec.From != nil || spec.Into != nil) && b.Name != Firecracker {
		return nil, errors.New("only Firecracker has snapshots")
	}
	if err := rootonly.Check(spec.Dir, filepath.Dir(spec.Dir)); err != nil {
		return nil, err
	}
	v := &VM{spec: spec, console: &console{limit: int(spec.Console)}, exited: make(chan struct{})}
	start, overhead := v.startFirecracker, int64(firecrackerOverhead)
	if b.Name == QEMU {
		start, overhead = v.startQEMU, qemuOverhead
	}
	// The VMM's own threads get a quarter of a core, and its page tables and disk cache some memory.
	err := v.limit(cgroup.Limits{CPUPercent: spec.CPUs*100 + 25, Memory: spec.Memory + spec.Memory/64 + overhead, Tasks: spec.CPUs + 128})
	if err == nil {
		err = start(ctx, b)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start %s: %w", b.Name, err), v.Destroy())
	}
	return v, nil
}

// Run boots or restores the guest of a VMM that was launched. After an error the VM must be destroyed.
func (v *VM) Run(ctx context.Context) error {
	start := v.configure
	switch {
	case v.api == "":
		return nil
	case v.spec.From != nil:
		start = v.restore
	}
	if err := v.withAPI(ctx, start); err != nil {
		return fmt.Errorf("start %s: %w", Firecracker, err)
	}
	return nil
}

func (v *VM) limit(limits cgroup.Limits) (err error) {
	if v.group, err = cgroup.Locate(v.spec.ID); err != nil {
		return err
	}
	return v.group.Create(limits)
}

// Dial returns a byte stream to the guest's agent. It tries until the VMM takes the connection.
func (v *VM) Dial(ctx context.Context) (conn net.Conn, err error) {
	err = v.poll(ctx, func() error {
		conn, err = v.dial()
		return err
	})
	return conn, err
}

// poll repeats try until it succeeds, the VMM exits or ctx ends.
func (v *VM) poll(ctx context.Context, try func() error) error {
	for wait := firstPoll; ; wait = min(wait*3/2, lastPoll) {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-v.exited:
			return v.Err()
		case <-ctx.Done():
			return fmt.Errorf("%w (%w)%s", context.Cause(ctx), err, v.consoleEnd())
		case <-time.After(wait):
		}
	}
}

// Exited is closed when the VMM has ended.
func (v *VM) Exited() <-chan struct{} { return v.exited }

// Why a VMM can end by itself.
var (
	ErrKernelPanic = errors.New("the guest's kernel panicked")
	ErrOutOfMemory = errors.New("the host killed the VM for lack of memory")
)

// Err says why the VMM ended, with the end of its console. It is nil while the VMM runs.
func (v *VM) Err() error {
	select {
	case <-v.exited:
	default:
		return nil
	}
	cause := errors.New("the VM stopped")
	switch {
	case v.group.OutOfMemory():
		cause = ErrOutOfMemory
	case v.console.panicLine() != "":
		return fmt.Errorf("%w: %s", ErrKernelPanic, text.Line(v.console.panicLine()))
	case v.status != nil:
		cause = fmt.Errorf("the VMM ended with %w", v.status)
	}
	return fmt.Errorf("%w%s", cause, v.consoleEnd())
}

func (v *VM) consoleEnd() string {
	if end := text.Tail(text.Plain(v.console.end()), 1500); end != "" {
		return "; its console ends:\n" + end
	}
	return ""
}

// Console returns what the guest's console and the VMM printed, and whether Spec.Console cut it.
func (v *VM) Console() (output []byte, cut bool) { return v.console.contents() }

// Kill ends the VMM without waiting for the kernel to take its memory back. Destroy must still follow.
func (v *VM) Kill() {
	v.group.Kill()
	if v.process != nil {
		_ = v.process.Kill()
	}
}

// Destroy kills the VMM, waits for it, and removes its cgroup and jail. It is safe to repeat.
func (v *VM) Destroy() error {
	v.destroy.Do(func() {
		v.Kill()
		if v.destroyErr = v.group.Remove(); v.destroyErr != nil {
			return
		}
		if v.process != nil {
			<-v.exited
		}
		v.destroyErr = os.RemoveAll(filepath.Join(v.spec.Dir, jailDir))
	})
	return v.destroyErr
}
