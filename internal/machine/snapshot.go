package machine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/snapshot"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/rootfs"
	"github.com/firebreak-ci/firebreak/vm"
)

// hangUpTime lets the agent see its link close before it is paused, which spares each clone that work.
const hangUpTime = 200 * time.Millisecond

func (h *Host) takesSnapshots() bool {
	return h.Config.VM.Snapshots && h.Backend.Name == vm.Firecracker
}

func (h *Host) snapshots() snapshot.Store {
	return snapshot.Store{Dir: filepath.Join(h.Config.ImageDir, "snapshots"), Limit: int64(h.Config.Limits.Snapshots)}
}

// Snapshot makes a shape's snapshot, unless a sound one is stored or this host takes none.
func (h *Host) Snapshot(ctx context.Context, shape Shape) error {
	p, err := h.plan(ctx, shape)
	if err != nil {
		return err
	}
	return h.snapshot(ctx, p)
}

// CatchUp makes the snapshot that the last cold start lacked. It is for a process that has no Keep, once its job is over.
func (h *Host) CatchUp(ctx context.Context, starting func()) error {
	p := h.lacking.Swap(nil)
	if p == nil || !h.takesSnapshots() {
		return nil
	}
	starting()
	return h.snapshot(ctx, *p)
}

func (h *Host) snapshot(ctx context.Context, p plan) (err error) {
	sound := func() bool {
		found, err := h.snapshots().Find(p.key)
		if err != nil {
			return false
		}
		if err := found.Verify(); err != nil {
			h.warn("a snapshot is damaged, and will be made again: " + errors.Join(err, found.Discard()).Error())
			return false
		}
		return true
	}
	if !h.takesSnapshots() || sound() {
		return nil
	}
	draft, err := h.snapshots().Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, draft.Close()) }()
	if sound() { // another process had the draft
		return nil
	}
	// A guest that has only booted has written its kernel, and 64 bytes for each page of its memory.
	need := 256*units.MiB + p.Memory/32 + h.KeepFree
	if free, err := rootfs.Free(string(draft.Files)); err != nil || units.Size(free) < need {
		return errors.Join(err, fmt.Errorf("image_dir has less than %s free; free some space, or set vm.snapshots: false", need))
	}
	if err := h.fillDraft(ctx, p, draft.Files); err != nil {
		return err
	}
	return draft.Publish(p.key)
}

// fillDraft boots a VM of its own, which no job has had or will have.
func (h *Host) fillDraft(ctx context.Context, p plan, draft snapshot.Files) (err error) {
	m, err := h.boot(ctx, p, &vm.Snapshot{State: draft.State(), Memory: draft.Memory()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Destroy()) }()
	if err := m.rehearse(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	m.closeLink()
	time.Sleep(hangUpTime)
	if err := errors.Join(m.vm.Snapshot(ctx), m.vm.Destroy()); err != nil {
		return err
	}
	disk, err := os.Open(h.ScratchPath(m.Info.ID))
	if err != nil {
		return err
	}
	defer disk.Close()
	copied, err := os.OpenFile(draft.Scratch(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(rootfs.Copy(copied, disk), copied.Close())
}

// rehearse has a VM go through a start with made-up data, so that a job finds the programs and their pages in memory.
func (m *Machine) rehearse(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, bootTimeout, errors.New("the VM booted, but then did not answer"))
	defer cancel()
	commit, pack := rehearsalPack()
	err := m.send(ctx, guest.Request{Rehearse: &guest.Objects{Commit: commit}}, func(w io.Writer) error {
		_, err := w.Write(pack)
		return err
	})
	if err != nil {
		return err
	}
	attach := newAttach()
	return m.send(ctx, guest.Request{Attach: &attach}, nil)
}
