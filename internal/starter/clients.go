package starter

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/clients"
)

// tools runs the user's package managers to ask for their settings.
//
// They run outside the project, which could otherwise name a toolchain or a
// plug-in for them to start, and none is taken from inside it.
type tools struct {
	ctx   context.Context
	local clients.Local
}

func newTools(ctx context.Context, project string) tools {
	project = resolved(project)
	local := clients.Own()
	local.Path = slices.DeleteFunc(local.Path, func(dir string) bool {
		within, err := filepath.Rel(project, resolved(dir))
		return err == nil && filepath.IsLocal(within)
	})
	return tools{ctx, local}
}

func resolved(path string) string {
	path, _ = filepath.Abs(path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

func (t tools) configured() clients.Asker { return t.local.Asker(t.ctx) }

// unconfigured asks without the variables that start with prefix, and with these others.
func (t tools) unconfigured(prefix string, env ...string) clients.Asker {
	return t.local.Without(prefix, env...).Asker(t.ctx)
}
