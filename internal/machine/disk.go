package machine

import (
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Shelves returns a worker's stores, for the disk budget.
func Shelves(c *config.Config) []disk.Shelf {
	return []disk.Shelf{Images(c).Shelf(), Caches(c).Shelf(), (&Host{Config: c}).snapshots().Shelf()}
}

// Floors returns what a worker wants free: room for a job of the default size, and the operator's floor beside the images.
func Floors(c *config.Config) []disk.Floor {
	return []disk.Floor{{Dir: (&Host{Config: c}).vmsDir(), Free: c.RoomForAJob(), ForVM: true}, {Dir: c.ImageDir, Free: c.Limits.FreeDisk}}
}

// hold keeps a stored file from being collected while the VM lives. Removing it would not disturb the VM, but would free nothing.
func (m *Machine) hold(path string) {
	release := disk.Hold(path, 0)
	m.undo = append(m.undo, func() error {
		release()
		return nil
	})
}

// NoteStored keeps the collector's last measure, for Status.
func (h *Host) NoteStored(u disk.Usage) { h.stored.Store(&u) }

// Full reports that a job of the default size would not fit even with no VM running and no cache stored, although the file system is large enough.
// Jobs can then wait for room. On one that is too small they could only wait for ever.
func (h *Host) Full() bool {
	need := h.Config.Jobs.Defaults.Disk
	room, err := h.Room()
	if err != nil || room >= need {
		return false
	}
	space, err := disk.SpaceOf(h.vmsDir())
	return err == nil && space.Size-h.KeepFree >= need && space.Free+disk.Size(h.vmsDir()+"/")+h.cached()-h.KeepFree < need
}

// cached returns what the stored caches would give way for a job.
func (h *Host) cached() (sum units.Size) {
	entries, _ := Caches(h.Config).List() // those that cannot be listed cannot be removed either
	for _, e := range entries {
		sum += e.Bytes
	}
	return sum
}
