package starter

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const clientTimeout = 20 * time.Second

// clients runs the user's package managers to ask for their settings.
//
// They run outside the project, which could otherwise name a toolchain or a
// plug-in for them to start, and none is taken from inside it.
type clients struct {
	ctx  context.Context
	path []string
}

func newClients(ctx context.Context, project string) clients {
	project = resolved(project)
	return clients{ctx, slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		within, err := filepath.Rel(project, resolved(dir))
		return !filepath.IsAbs(dir) || (err == nil && filepath.IsLocal(within))
	})}
}

func resolved(path string) string {
	path, _ = filepath.Abs(path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// ask returns what a client prints, or "" if it is missing or fails.
func (c clients) ask(argv ...string) string { return c.run(os.Environ(), argv) }

// askUnconfigured is ask without the variables that start with prefix, and with these others.
func (c clients) askUnconfigured(prefix string, env []string, argv ...string) string {
	return c.run(append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(strings.ToUpper(variable), prefix)
	}), env...), argv)
}

func (c clients) run(env, argv []string) string {
	for _, dir := range c.path {
		if program, err := exec.LookPath(filepath.Join(dir, argv[0])); err == nil {
			ctx, cancel := context.WithTimeout(c.ctx, clientTimeout)
			defer cancel()
			cmd := exec.CommandContext(ctx, program, argv[1:]...)
			cmd.Dir, cmd.WaitDelay = "/", time.Second
			cmd.Env = slices.Concat(env, []string{"PWD=/", "PATH=" + strings.Join(c.path, ":"), "NO_COLOR=1", "COLUMNS=1000"})
			out, err := cmd.Output()
			if err != nil {
				return ""
			}
			return strings.TrimSpace(string(out))
		}
	}
	return ""
}
