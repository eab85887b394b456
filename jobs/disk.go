package jobs

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/source"
)

const watchDiskEvery = time.Second

// errDiskSpent is waited out, like any error of the database's.
var errDiskSpent = databaseError{errors.New("the state folder has less than limits.free_disk free")}

// MirrorShelf lists the mirrors for the disk budget.
func (s *Service) MirrorShelf() disk.Shelf { return s.mirrors.Shelf() }

// diskState is what is known of the state folder. It is full without room for a record, and spent below limits.free_disk.
type diskState struct {
	mu   sync.Mutex
	full bool
	// spent is nil unless it is, and is closed when that ends.
	spent chan struct{}
	// stopping is closed when the watch ends.
	stopping chan struct{}
}

// lookAtDisk keeps jobs from starting whose records could not be written. It returns the new state.
func (s *Service) lookAtDisk() (full bool, spent <-chan struct{}) {
	d, limits := &s.disk, s.config.Limits
	d.mu.Lock()
	defer d.mu.Unlock()
	space, err := disk.SpaceOf(s.config.StateDir)
	if err != nil {
		return d.full, d.spent
	}
	if full = space.Free < limits.RoomForARecord(); full != d.full {
		d.full = full
		if log := s.log.WithField("free", space.Free.String()).WithField("needed", limits.RoomForARecord().String()); full {
			s.refuseClaimsAt(diskBar, "the runner's disk is full")
			log.Error("the state folder is too full for a job's record, so no job starts until there is room")
		} else {
			s.refuseClaimsAt(diskBar, "")
			log.Info("the state folder has room again")
		}
	}
	if isSpent := space.Free < limits.FreeDisk; isSpent && d.spent == nil {
		d.spent = make(chan struct{})
	} else if !isSpent && d.spent != nil {
		close(d.spent)
		d.spent = nil
	}
	return full, d.spent
}

func (s *Service) watchDisk(ctx context.Context) {
	defer close(s.disk.stopping)
	for sleep(ctx, watchDiskEvery) {
		s.lookAtDisk()
	}
}

// blameDisk keeps an error that a full disk may have caused from using up one of a task's attempts.
func (s *Service) blameDisk(err error) error {
	if err == nil {
		return nil
	} else if full, spent := s.lookAtDisk(); spent != nil || full && errors.Is(err, source.ErrNoRoom) {
		return databaseError{err}
	}
	return err
}

// outlastDisk holds a task until its end can be written down: River would give up on that, and find the task again only after an hour.
// That takes longer than a task may, so only a shutdown cuts it short. A fleet's database is elsewhere, and another node may have room.
func (p *planning) outlastDisk() (waited bool) {
	_, spent := p.lookAtDisk()
	if spent == nil || p.config.Fleet() {
		return false
	}
	p.log.Warn("planning waits for room in the state folder")
	select {
	case <-spent:
	case <-p.disk.stopping:
	}
	return true
}

// idleRoom is for a worker that runs nothing. It takes any job, unless its disk is full: then only one that fits in what is left.
func (w *worker) idleRoom() (room, error) {
	full := w.machines.Full()
	if full != w.full.Swap(full) {
		if full {
			w.log.Error("the worker's disk is too full for a job of the default size, so jobs that do not fit wait until there is room")
		} else {
			w.log.Info("the worker's disk has room again")
		}
	}
	if !full {
		return room{}, nil
	}
	left, err := w.machines.Room()
	return room{busy: true, slots: w.slots, cpus: math.MaxInt32, memory: math.MaxInt64 / 2, disk: left}, err
}
