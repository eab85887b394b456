package vm

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"golang.org/x/sys/unix"
)

// Snapshot is the two files of a paused Firecracker VM. Its disks are not in them.
// A VMM trusts what it restores, so take one only of a guest that has run no stranger's code.
type Snapshot struct{ State, Memory string }

// Snapshot pauses the VM for good, and writes it to Spec.Into.
func (v *VM) Snapshot(ctx context.Context) error {
	if v.spec.Into == nil {
		return errors.New("the VM was started with nowhere to write a snapshot")
	}
	return v.withAPI(ctx, func(ctx context.Context, socket string) error {
		api := sdk.NewClient(socket, quietLog(), false)
		if _, err := api.PatchVM(ctx, &models.VM{State: new(models.VMStatePaused)}); err != nil {
			return fmt.Errorf("pause the VM: %w", err)
		}
		// The first difference after a boot is whole by itself, and has holes for all the memory that the guest never wrote.
		_, err := api.CreateSnapshot(ctx, &models.SnapshotCreateParams{
			SnapshotType: models.SnapshotCreateParamsSnapshotTypeDiff, SnapshotPath: new(stateFile), MemFilePath: new(memoryFile),
		})
		return err
	})
}

// restore has Firecracker map the memory file privately: clones share a page until one of them writes it.
func (v *VM) restore(ctx context.Context, socket string) error {
	_, err := sdk.NewClient(socket, quietLog(), false).LoadSnapshot(ctx, &models.SnapshotLoadParams{
		SnapshotPath: new(stateFile), MemFilePath: new(memoryFile), ResumeVM: true,
	})
	return err
}

// Fingerprint describes all about this host, beyond a Spec, that must not change between a snapshot and its restore.
func (b *Backend) Fingerprint() (string, error) {
	var host unix.Utsname
	program, err := os.Stat(b.program)
	cpu, cpuErr := describeCPU()
	if err := errors.Join(err, cpuErr, unix.Uname(&host)); err != nil {
		return "", err
	}
	return fmt.Sprintln(b.Name, b.Version, program.Size(), program.ModTime().UnixNano(), kernelArgs,
		unix.ByteSliceToString(host.Release[:]), unix.ByteSliceToString(host.Version[:]), cpu), nil
}

// describeCPU returns the first processor's model, microcode and features, on x86-64 or arm64.
func describeCPU() (string, error) {
	lasting := []string{"vendor_id", "cpu family", "model", "stepping", "microcode", "flags", "Features", "CPU implementer", "CPU variant", "CPU part", "CPU revision"}
	f, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return "", err
	}
	defer f.Close()
	var cpu strings.Builder
	lines := bufio.NewScanner(f)
	for lines.Scan() && lines.Text() != "" {
		if name, _, _ := strings.Cut(lines.Text(), ":"); slices.Contains(lasting, strings.TrimSpace(name)) {
			cpu.WriteString(lines.Text() + "\n")
		}
	}
	return cpu.String(), lines.Err()
}
