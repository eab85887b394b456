package machine

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// What the host keeps of its memory: for itself, and beside the guests for a VMM on each CPU.
const (
	hostReserve = 256 * units.MiB
	vmmReserve  = 128 * units.MiB
)

// Capacity returns what the guests of all jobs may have together.
func (h *Host) Capacity() (cpus int, memory units.Size, err error) {
	total, err := meminfo("MemTotal")
	cpus = cmp.Or(h.Config.Jobs.CPUs, runtime.NumCPU())
	spare := total - total/64 - hostReserve - units.Size(min(cpus, runtime.NumCPU()))*vmmReserve
	return cpus, cmp.Or(h.Config.Jobs.Memory, spare/units.MiB*units.MiB), err
}

// FreeMemory returns what the kernel could give a new VM now. Other programs on the host count against it.
func (h *Host) FreeMemory() (units.Size, error) { return meminfo("MemAvailable") }

func meminfo(field string) (units.Size, error) {
	data, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(data), field+":")
	var kib int64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("read %s in /proc/meminfo: %w", field, err)
	}
	return units.Size(kib) * units.KiB, nil
}
