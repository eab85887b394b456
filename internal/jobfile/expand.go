package jobfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

const (
	// maxExpanded bounds all jobs together, since each cell is stored with its own copy of the steps.
	maxExpanded = 16 * units.MiB
	// itemSize stands for what a step, rule or variable takes beside its text.
	itemSize = 32
)

var (
	reference     = lazy.MustCompile(`\$\{\{\s*matrix\.([A-Za-z0-9_-]+)\s*\}\}`)
	usesTheMatrix = lazy.MustCompile(`\$\{\{[^}]*\bmatrix\b`)
)

// checkTemplate reports whether s, the text of v, has no expression but references to this matrix, and fits in limit once they are replaced.
func (m *matrix) checkTemplate(v yamlfile.Value, s string, limit units.Size) bool {
	uses := map[string]int{}
	rest := s
	if strings.Contains(s, "${{") {
		rest = reference().ReplaceAllStringFunc(s, func(ref string) string {
			uses[referenceName(ref)]++
			return ""
		})
	}
	if strings.Contains(rest, "${{") {
		v.Fail("the only expression is ${{ matrix.NAME }}; jobs have no secrets, and a step finds the branch and commit in FIREBREAK_ variables")
		return false
	}
	for _, name := range slices.Sorted(maps.Keys(uses)) {
		switch {
		case m.broken:
			return false
		case len(m.names) == 0:
			v.Fail(fmt.Sprintf(`this job has no matrix; add "matrix: {%s: [...]}" to it`, name))
			return false
		case !m.names[name]:
			v.Fail(fmt.Sprintf("this job's matrix has no %q; it has: %s", name, strings.Join(slices.Sorted(maps.Keys(m.names)), ", ")))
			return false
		}
	}
	longest := len(rest)
	for name, n := range uses {
		longest += n * m.longest[name]
	}
	if units.Size(longest) > limit {
		v.Fail(fmt.Sprintf("this value may hold at most %s; shorten it, or put it in a file", limit))
		return false
	}
	return true
}

func referenceName(ref string) string {
	return strings.TrimPrefix(strings.TrimSpace(ref[len("${{"):len(ref)-len("}}")]), "matrix.")
}

// fill replaces references. A name that only other cells have is empty.
func (c cell) fill(s string) string {
	if !strings.Contains(s, "${{") {
		return s
	}
	return reference().ReplaceAllStringFunc(s, func(ref string) string { return c.values[referenceName(ref)] })
}

// fillEnv stops early once left is used up.
func (c cell) fillEnv(env map[string]string, left *units.Size) map[string]string {
	env = maps.Clone(env)
	for name, value := range env {
		if *left < 0 {
			break
		}
		env[name] = c.fill(value)
		*left -= units.Size(itemSize + len(name) + max(len(value), len(env[name])))
	}
	return env
}

// job makes this cell's job from the one that was written, and takes its size from left.
func (c cell) job(j Job, left *units.Size) Job {
	j.Name = c.name(j.Key)
	j.Rights.Image = c.fill(j.Rights.Image)
	j.Rights.Arch, _ = ParseArch(c.fill(string(j.Rights.Arch))) // readArch has reported any mistake
	env := map[string]string{}
	for name, value := range c.values {
		env[matrixVariable(name)] = value
	}
	if maps.Copy(env, j.Work.Env); len(env) > 0 {
		j.Work.Env = c.fillEnv(env, left)
	}
	j.Work.Services = c.fillServices(j.Work.Services, left)
	j.Work.Steps = slices.Clone(j.Work.Steps)
	for i := range j.Work.Steps {
		step := &j.Work.Steps[i]
		step.Env = c.fillEnv(step.Env, left)
		*left -= units.Size(itemSize + len(step.Name) + len(step.Run) + len(step.Dir))
	}
	for _, s := range slices.Concat(j.Work.Artifacts, j.Work.JUnit, j.Work.Cache, j.Needs, j.Rights.Labels) {
		*left -= units.Size(itemSize + len(s))
	}
	*left -= j.Rights.size()
	return j
}
