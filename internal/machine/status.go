package machine

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Status is what a host is, and what it has ready.
type Status struct {
	Name, Backend, Version string
	Emulated               bool
	// Ready says that it keeps its pool, which the daemon does from when a VM has booted.
	Ready bool
	// CPUs and Memory are its Capacity.
	CPUs   int
	Memory units.Size
	// Disk and DiskFree measure the file system of the VMs' disks. Room is never negative.
	Disk, DiskFree, Room units.Size
	Pools                []PoolStatus
	// Full is as the method. Stored is empty until the first collection.
	Full   bool
	Stored disk.Usage
}

// PoolStatus counts the VMs of one shape that no job has had yet.
type PoolStatus struct {
	Shape
	Warm, Spare, Starting int
}

// Status describes the host as it is now.
func (h *Host) Status() (Status, error) {
	s := Status{Backend: string(h.Backend.Name), Version: h.Backend.Version, Emulated: h.Backend.Emulated, Full: h.Full()}
	var nameErr, capacityErr, roomErr error
	s.Name, nameErr = os.Hostname()
	s.CPUs, s.Memory, capacityErr = h.Capacity()
	s.Room, roomErr = h.Room()
	var fs unix.Statfs_t
	diskErr := unix.Statfs(h.vmsDir(), &fs)
	s.Disk, s.DiskFree, s.Room = units.Size(fs.Blocks)*units.Size(fs.Bsize), units.Size(fs.Bavail)*units.Size(fs.Bsize), max(s.Room, 0)
	if u := h.stored.Load(); u != nil {
		s.Stored = *u
	}
	if k := h.pool.Load(); k != nil {
		s.Ready, s.Pools = true, k.status()
	}
	return s, errors.Join(nameErr, capacityErr, roomErr, diskErr)
}

func (k *pool) status() (pools []PoolStatus) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, p := range k.places {
		if p.role == roleDraft || p.lost() {
			continue
		}
		i := slices.IndexFunc(pools, func(s PoolStatus) bool { return s.Shape == p.plan.Shape })
		if i < 0 {
			i, pools = len(pools), append(pools, PoolStatus{Shape: p.plan.Shape})
		}
		switch {
		case !p.made():
			pools[i].Starting++
		case p.role == roleSpare:
			pools[i].Spare++
		default:
			pools[i].Warm++
		}
	}
	return pools
}
