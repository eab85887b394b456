package machine

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/firebreak-ci/firebreak/internal/cache"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Caches returns the store that a configuration names. It is beside the VMs' folders, so that a drive can be cloned from it and linked into it.
func Caches(c *config.Config) cache.Store {
	return cache.Store{Dir: filepath.Join(c.WorkerDir(), "caches"), Limit: c.Limits.AllCaches, KeepFree: c.Limits.FreeDisk}
}

// MakeRoom reports whether the host's disk has room for this much. Stored caches give way, if that is enough.
func (h *Host) MakeRoom(ctx context.Context, need units.Size) bool {
	room, err := h.Room()
	// A cache's drive is reserved after its VM is taken, when it is too late to ask the pool for room.
	if pool := h.pool.Load(); pool != nil && room-pool.reserved() < need {
		pool.drain()
		room, err = h.Room()
	}
	if err == nil && room < need && Caches(h.Config).Release(ctx, need-room) == nil {
		room, err = h.Room()
	}
	return err == nil && room >= need
}

// CachePath returns where the file behind the VM's cache device is.
func (m *Machine) CachePath() string { return filepath.Join(m.host.vmsDir(), m.Info.ID, "cache") }

// CacheDrive opens the file behind the VM's cache device, whose Shape gave it this size.
func (m *Machine) CacheDrive(size units.Size) (cache.Drive, error) {
	f, err := os.OpenFile(m.CachePath(), os.O_RDWR, 0)
	return cache.Drive{File: f, Size: size}, err
}

// Halt ends the VMM and the gateway, and leaves the drives. After a nil error nothing writes
// to those, and the last network event has been emitted. Destroy must still follow.
func (m *Machine) Halt() error {
	return errors.Join(m.vm.Destroy(), m.closeGateway())
}

// OpenCache has the guest mount the drive, which must be filled by now.
func (m *Machine) OpenCache(ctx context.Context, open guest.OpenCache) (guest.CacheResult, error) {
	return m.cacheRequest(ctx, guest.Request{OpenCache: &open}, io.Discard)
}

// InspectCache asks how the cache has fared, and leaves it open.
func (m *Machine) InspectCache(ctx context.Context) (guest.CacheResult, error) {
	return m.cacheRequest(ctx, guest.Request{CloseCache: &guest.CloseCache{}}, io.Discard)
}

// CloseCache has the guest leave the drive clean. It returns the guest's word on which blocks are free, for Drive.Trim.
func (m *Machine) CloseCache(ctx context.Context, drive cache.Drive) (result guest.CacheResult, free []byte, err error) {
	bitmap := boundedBuffer{limit: drive.BitmapSize()}
	result, err = m.cacheRequest(ctx, guest.Request{CloseCache: &guest.CloseCache{Keep: true}}, &bitmap)
	return result, bitmap.data, err
}

func (m *Machine) cacheRequest(ctx context.Context, request guest.Request, stdout io.Writer) (guest.CacheResult, error) {
	result, err := m.Steer(ctx, request, nil, stdout, io.Discard)
	return result.Cache, err
}

type boundedBuffer struct {
	data  []byte
	limit int
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > b.limit {
		return 0, errors.Join(guest.ErrProtocol, errors.New("it listed more blocks than the drive has"))
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
