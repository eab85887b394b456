package machine

import (
	"context"
	"errors"
	"io/fs"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/snapshot"
	"github.com/firebreak-ci/firebreak/rootfs"
)

// Take returns a VM that no job has had, in the quickest way there is: from the pool, from a snapshot, or by booting it.
// Only the last can fail, since each of the others falls back on the next. After an error nothing is left, unless it is an ErrNotRemoved.
func (h *Host) Take(ctx context.Context, shape Shape) (*Machine, error) {
	p, err := h.plan(ctx, shape)
	if err != nil {
		return nil, err
	}
	pool := h.pool.Load()
	if pool == nil {
		m, err := h.obtain(ctx, p, nil)
		if err == nil && m.Info.Start == event.StartCold {
			h.lacking.Store(&p)
		}
		return m, err
	}
	started := pool.noteStart(p)
	m := pool.claim(ctx, p.key)
	if m == nil || !m.awake {
		m, err = h.obtain(ctx, p, m)
		if errors.Is(err, rootfs.ErrNoRoom) && !errors.Is(err, ErrNotRemoved) {
			pool.drain()
			m, err = h.obtain(ctx, p, nil)
		}
	}
	if err != nil {
		started()
		return nil, err
	}
	if pool.noteUse(p, m); m.Info.Start == event.StartWarm && m.from != nil {
		m.from.MarkUsed()
	}
	m.env, m.started = p.image.Env, started // two names can have one root file system
	return m, nil
}

// obtain restores a VM if it can, in spare if that is not nil, and otherwise boots one.
func (h *Host) obtain(ctx context.Context, p plan, spare *Machine) (*Machine, error) {
	if spare != nil && spare.from.Check() != nil {
		// Its snapshot has gone or been replaced, which says nothing of the one that is there now.
		if err := spare.Destroy(); err != nil {
			return nil, err
		}
		spare = nil
	}
	var err error
	if spare == nil {
		spare, err = h.launchSpare(ctx, p)
	}
	if err == nil {
		if err = blame(ctx, *spare.from, spare.wake(ctx)); err == nil {
			spare.from.MarkUsed()
			return spare, nil
		}
	}
	if ctx.Err() != nil || errors.Is(err, rootfs.ErrNoRoom) || errors.Is(err, ErrNotRemoved) {
		return nil, err
	} else if !errors.Is(err, errNoSnapshot) {
		h.warn("a snapshot cannot be restored, so the VM boots, and the snapshot will be made again: " + err.Error())
	}
	return h.boot(ctx, p, nil)
}

// blame discards a snapshot after any error that it may have caused. One that was sound costs a boot to make again.
func blame(ctx context.Context, from snapshot.Snapshot, err error) error {
	if err == nil || ctx.Err() != nil || errors.Is(err, rootfs.ErrNoRoom) {
		return err
	}
	return errors.Join(err, from.Discard())
}

var errNoSnapshot = errors.New("there is no snapshot")

// launchSpare makes all that a restore needs, up to a VMM that waits in its jail.
func (h *Host) launchSpare(ctx context.Context, p plan) (*Machine, error) {
	if !h.takesSnapshots() {
		return nil, errNoSnapshot
	}
	from, err := h.snapshots().Find(p.key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoSnapshot
	}
	var m *Machine
	if err == nil {
		m, err = h.launch(ctx, p, &from, nil)
	}
	return m, blame(ctx, from, err)
}
