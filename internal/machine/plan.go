package machine

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/snapshot"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Shape is all that a VM knows before Attach.
type Shape struct {
	Image        string
	CPUs         int
	Memory, Disk units.Size
	// Cache is the size of one more drive, which starts as an empty file. Zero is none.
	Cache units.Size
	// Program is the path of one more read-only drive, named by its content. The guest has a writable view of it at guest.ProgramDir.
	Program string
}

// plan is a shape with the files that its names stand for at present.
type plan struct {
	Shape
	image images.Image
	// agentDigest is that of the program in initramfs.
	initramfs, agentDigest string
	// These are set where the VM has the default image as a second drive.
	tools, toolsID, toolsDigest string
	programID                   string
	// key is the same for two plans only if a VM of one can serve for the other.
	key snapshot.Key
}

func (h *Host) plan(ctx context.Context, shape Shape) (p plan, err error) {
	p.Shape = shape
	if p.image, p.initramfs, err = h.Prepare(ctx, shape.Image); err != nil {
		return p, err
	}
	if p.agentDigest, err = h.agent.DigestIn(p.initramfs); err != nil {
		return p, err
	}
	if err = h.addTools(ctx, &p); err != nil {
		return p, err
	}
	if p.Program != "" {
		if p.programID, err = guest.DiskID(p.Program); err != nil {
			return p, fmt.Errorf("read the program's drive: %w", err)
		}
	}
	p.key = h.key(p)
	return p, nil
}

func (h *Host) key(p plan) snapshot.Key {
	// Stored files are named by their content, and the initramfs has the agent.
	l := h.Config.Limits
	parts := fmt.Appendln(nil,
		h.fingerprint, p.image.Kernel.Digest, p.image.Root.Digest, filepath.Base(p.initramfs), filepath.Base(p.tools),
		p.CPUs, int64(p.Memory), int64(p.Disk), int64(p.Cache), int64(l.DiskRate), l.DiskOps, int64(l.NetworkRate))
	if p.Program != "" {
		parts = fmt.Appendln(parts, filepath.Base(p.Program), p.programID)
	}
	return snapshot.Key(fmt.Sprintf("%.16x", sha256.Sum256(parts)))
}

// addTools adds the drive that lends git to an image, which may have none. The default image needs no second drive.
func (h *Host) addTools(ctx context.Context, p *plan) error {
	if p.image.Name == images.Default {
		return nil
	}
	store := Images(h.Config)
	tools, err := store.Ensure(ctx, images.Default, h.Progress)
	if err != nil || tools.Root == p.image.Root {
		return err
	}
	p.tools, p.toolsDigest = store.Path(tools.Root), tools.Root.Digest
	p.toolsID, err = guest.DiskID(p.tools)
	return err
}
