package machine

import (
	"context"

	"github.com/firebreak-ci/firebreak/internal/preset"
)

// Registries returns what presets stand for in a VM of this image. Those of them that are the
// operator's choice, and not the image's own, are also in mirrors: the guest's clients must be told of them.
// An error that wraps preset.NoAddress says what to set.
func (h *Host) Registries(_ context.Context, _ string, wants []preset.Want) (all, mirrors []preset.Registry, err error) {
	all, err = preset.Expand(wants, h.Config.Registries)
	return all, all, err
}
