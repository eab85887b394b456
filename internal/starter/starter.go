// Package starter writes a first job file for a project.
//
// The project is read and never run. No registry's address is known here: each
// comes from the settings of the user's own client, or from a lock file.
package starter

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

// Language is a kind of project.
type Language string

type recipe struct {
	language Language
	// marks are the files that give the language away.
	marks []string
	fill  func(*Job, *project, tools) error
}

// recipes is in order of precedence. Projects in any language have a Makefile, and many a package.json for their tools.
var recipes = []recipe{
	{"go", []string{"go.mod", "go.work"}, (*Job).forGo},
	{"rust", []string{"Cargo.toml"}, (*Job).forRust},
	{"python", slices.Concat([]string{"pyproject.toml", "setup.py", "Pipfile"}, requirementFiles), (*Job).forPython},
	{"node", []string{"package.json"}, (*Job).forNode},
	{"make", makefiles, (*Job).forMake},
}

// Languages lists what ParseLanguage takes.
const Languages = "go, node, python, rust or make"

// ParseLanguage reads a language's name, or a common other name for it.
func ParseLanguage(s string) (Language, error) {
	name := strings.ToLower(strings.TrimSpace(s))
	if usual, ok := map[string]string{"golang": "go", "nodejs": "node", "javascript": "node", "typescript": "node"}[name]; ok {
		name = usual
	}
	if !slices.ContainsFunc(recipes, func(r recipe) bool { return r.language == Language(name) }) {
		return "", fmt.Errorf("give %s", Languages)
	}
	return Language(name), nil
}

// Job is the one job of a new job file.
type Job struct {
	Language Language
	Image    string
	Egress   []policy.Rule
	// Notes says what could not be learned, and what the user should look at.
	Notes []string

	env [][2]string
	// fetch is the steps that need the network, and test those that follow without it.
	fetch, test []string
}

// Propose looks at the project in dir. With no language, it finds one.
func Propose(ctx context.Context, dir string, language Language) (*Job, error) {
	p, err := openProject(dir)
	if err != nil {
		return nil, err
	}
	defer p.root.Close()
	found := slices.DeleteFunc(slices.Clone(recipes), func(r recipe) bool {
		return r.language != language && (language != "" || p.first(r.marks...) == "")
	})
	if len(found) == 0 {
		return nil, fmt.Errorf("%s has no go.mod, package.json, pyproject.toml, requirements.txt, Cargo.toml or Makefile; go to the project's root, or give --language %s", dir, Languages)
	}
	j := &Job{Language: found[0].language}
	for _, other := range found[1:] {
		if other.language != "make" {
			j.note("There is also a %s; for a job that tests that, give --language %s.", p.first(other.marks...), other.language)
		}
	}
	if p.first(found[0].marks...) == "" {
		j.note("There is no %s here, so check that the commands suit the project.", found[0].marks[0])
	}
	if err := errors.Join(found[0].fill(j, p, newTools(ctx, dir)), p.err); err != nil {
		return nil, err
	}
	slices.SortFunc(j.Egress, func(a, b policy.Rule) int { return strings.Compare(a.String(), b.String()) })
	return j, nil
}

func (j *Job) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(j.Notes, note) {
		j.Notes = append(j.Notes, note)
	}
}

func (j *Job) setenv(name, value string) { j.env = append(j.env, [2]string{name, value}) }

// Fetches reports whether the job needs the network.
func (j *Job) Fetches() bool { return len(j.fetch) > 0 }

// Preset returns the read-only preset for what the job fetches, or "" if it fetches nothing.
func (j *Job) Preset() preset.Kind {
	if !j.Fetches() {
		return ""
	}
	return map[Language]preset.Kind{"go": preset.Go, "rust": preset.Cargo, "python": preset.Pip, "node": preset.NPM}[j.Language]
}

// YAML returns the job file.
func (j *Job) YAML() []byte {
	out := fmt.Appendf(nil, "# Each job runs in a VM of its own, and is one Check. `firebreak lint` checks this file.\njobs:\n  test:\n    image: %s\n", scalar(j.Image))
	if len(j.env) > 0 {
		out = append(out, "    env:\n"...)
	}
	for _, variable := range j.env {
		out = fmt.Appendf(out, "      %s: %s\n", variable[0], scalar(variable[1]))
	}
	if j.Fetches() {
		out = append(out, "    egress:\n      allow: # Nothing else can be reached. `firebreak run` names each host that it denies.\n"...)
	}
	for _, rule := range j.Egress {
		out = fmt.Appendf(out, "        - %s\n", scalar(rule.String()))
	}
	out = append(out, "    steps:\n"...)
	for i, command := range slices.Concat(j.fetch, j.test) {
		out = fmt.Appendf(out, "      - run: %s\n", scalar(command))
		if i == len(j.fetch) && j.Fetches() {
			out = append(out, "        network: off\n"...)
		}
	}
	return out
}

var plainScalar = regexp.MustCompile(`^[A-Za-z][ -~]*[^: ]$`)

func scalar(s string) string {
	if plainScalar.MatchString(s) && !strings.Contains(s, ": ") && !strings.Contains(s, " #") && !strings.Contains(s, "\n") {
		return s
	}
	return strconv.Quote(s)
}

// Write saves the job file in dir, and returns its path. Without force, it replaces none.
func (j *Job) Write(dir string, force bool) (string, error) {
	path := filepath.Join(dir, jobfile.Name)
	if _, err := os.Lstat(filepath.Join(dir, jobfile.AltName)); err == nil {
		path = filepath.Join(dir, jobfile.AltName)
	}
	var err error
	if force {
		err = replace(path, j.YAML())
	} else if err = create(path, j.YAML()); errors.Is(err, fs.ErrExist) {
		err = fmt.Errorf("%s is already there, and is unchanged; to replace it, give --force", path)
	}
	return path, err
}

func create(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}

// replace keeps the old file until the new one is whole, and writes through no link.
func replace(path string, data []byte) error {
	next := fmt.Sprintf("%s.%d.tmp", path, os.Getpid())
	if err := create(next, data); err != nil {
		return err
	}
	defer os.Remove(next)
	return os.Rename(next, path)
}
