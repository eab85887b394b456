package starter

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"
)

// maxTestFiles is how many are read to tell which runner they are written for.
const maxTestFiles = 50

var (
	pythonSeries     = []string{"3.13", "3.14", "3.12", "3.11", "3.10", "3.9", "3.8"}
	requirementFiles = []string{
		"requirements.txt", "requirements-dev.txt", "requirements-test.txt", "requirements_dev.txt", "requirements_test.txt",
		"dev-requirements.txt", "test-requirements.txt", "requirements/dev.txt", "requirements/test.txt", "tests/requirements.txt",
	}
)

const testExtras = `(tests?|testing|dev)`

func (j *Job) forPython(p *project, c tools) error {
	pyproject := readSettings(p.read("pyproject.toml"))
	version := cmp.Or(capture(`(?m)^\s*(3\.\d{1,2})\b`, p.read(".python-version")), capture(`python_version\s*=\s*"(3\.\d{1,2})"`, p.read("Pipfile")))
	if version == "" {
		version = j.pick(cmp.Or(pyproject["project.requires-python"], pyproject["tool.poetry.dependencies.python"]), pythonSeries...)
	}
	j.Image = "python:" + version

	var requirements string
	for _, name := range requirementFiles {
		requirements += p.read(name) + "\n"
	}
	test := j.pythonTest(p, requirements)
	pytest := strings.Contains(test, "pytest")
	lock := p.read(p.first("uv.lock", "poetry.lock", "Pipfile.lock"))
	// add is the command that installs one more package beside the project's, and run what starts a command among them.
	add, run := "", ""
	switch extras := pyproject.keys(`project\.optional-dependencies\.` + testExtras); {
	case !pytest && !declaresDependencies(p, pyproject, requirements):
	case p.has("uv.lock"):
		groups := pyproject.keys(`dependency-groups\.(tests?|testing)`)
		j.fetch = []string{"pip install uv", "uv sync --frozen" + flags("--extra", extras) + flags("--group", groups)}
		add, run = "uv pip install", "uv run --no-sync "
	case p.has("poetry.lock") || len(pyproject.keys(`(tool\.poetry)(?:\..*)?`)) > 0:
		j.fetch = []string{"pip install poetry", "poetry install" + flags("--extras", extras)}
		add, run = "poetry run pip install", "poetry run "
	case p.has("Pipfile"):
		j.fetch = []string{"pip install pipenv", "pipenv install --dev"}
		add, run = "pipenv run pip install", "pipenv run "
	default:
		j.fetch = pipCommands(p, pyproject, extras, pytest)
	}
	if pytest && add != "" && !strings.Contains(lock, `"pytest"`) {
		j.fetch = append(j.fetch, add+" pytest")
	}
	if run == "" && p.has("src") && !strings.Contains(strings.Join(j.fetch, " "), " -e ") {
		j.setenv("PYTHONPATH", "src")
	}
	if j.test = []string{run + test}; j.Fetches() {
		j.allowPython(c, requirements, lock)
	}
	return nil
}

func flags(flag string, values []string) (s string) {
	for _, value := range values {
		s += " " + flag + " " + value
	}
	return s
}

func declaresDependencies(p *project, pyproject settings, requirements string) bool {
	for _, key := range pyproject.keys(`(project\.dependencies|(?:project\.optional-dependencies|dependency-groups)\.` + testExtras + `|tool\.poetry\..*dependencies\..*)`) {
		if pyproject[key] != "[]" && key != "tool.poetry.dependencies.python" {
			return true
		}
	}
	return matches(`(?m)^\s*[^#\s]`, requirements) || p.has("Pipfile") || strings.Contains(pyproject["project.dynamic"], "dependencies") ||
		matches(`install_requires|ext_modules`, p.read("setup.py")+p.read("setup.cfg"))
}

func pipCommands(p *project, pyproject settings, extras []string, pytest bool) (commands []string) {
	files := slices.DeleteFunc(slices.Clone(requirementFiles), func(name string) bool { return !p.has(name) })
	if len(files) > 0 {
		commands = append(commands, "pip install"+flags("-r", files))
	}
	// A file with hashes makes pip ask for one of everything else in the same command.
	var rest string
	_, isProject := pyproject["project"]
	if _, builds := pyproject["build-system"]; builds || p.has("setup.py") || (isProject && len(files) == 0) {
		if rest = " -e ."; len(extras) > 0 {
			rest = " -e '.[" + strings.Join(extras, ",") + "]'"
		}
	}
	if groups := pyproject.keys(`dependency-groups\.` + testExtras); len(groups) > 0 {
		commands = append(commands, "pip install --upgrade pip")
		rest += flags("--group", groups)
	}
	if pytest {
		rest += " pytest"
	}
	if rest != "" {
		commands = append(commands, "pip install"+rest)
	}
	return commands
}

func (j *Job) pythonTest(p *project, requirements string) string {
	var files []string
	for _, dir := range []string{".", "tests", "test", "tests/*", "*", "*/tests"} {
		files = slices.Concat(files, p.glob(path.Join(dir, "test*.py")), p.glob(path.Join(dir, "*_test.py")))
	}
	if len(files) == 0 {
		j.note("No tests were found. Python's runners fail when there are none, so add one or change the last step.")
	}
	declared := requirements + p.read("pyproject.toml") + p.read("setup.cfg") + p.read("tox.ini") + p.read("Pipfile")
	if strings.Contains(declared, "pytest") || p.first("pytest.ini", "conftest.py", "tests/conftest.py") != "" {
		return "python -m pytest"
	}
	if p.has("manage.py") {
		return "python manage.py test"
	}
	for _, name := range files[:min(len(files), maxTestFiles)] {
		if strings.HasSuffix(name, "_test.py") || matches(`(?m)^(import pytest|from pytest|(async )?def test|class Test\w*:)`, p.read(name)) {
			return "python -m pytest"
		}
	}
	for _, dir := range []string{"tests", "test"} {
		if p.has(dir) && !p.has(dir+"/__init__.py") {
			return "python -m unittest discover -s " + dir
		}
	}
	return "python -m unittest"
}

func (j *Job) allowPython(c tools, requirements, lock string) {
	standard, pip := c.unconfigured("PIP_", "PIP_CONFIG_FILE="+os.DevNull).Pip()
	configured, others := c.configured().PipSettings(pip)
	index := j.useRegistry("pip", "PIP_INDEX_URL", configured, standard)
	if u, _, _ := parseAddress(index); u.Scheme == "http" {
		j.setenv("PIP_TRUSTED_HOST", u.Host) // pip ignores such an index otherwise
	}
	var extra []string
	for _, address := range others {
		if address = j.carry(address); address != "" {
			extra = append(extra, address)
		}
	}
	if extra != nil {
		j.setenv("PIP_EXTRA_INDEX_URL", strings.Join(extra, " "))
	}
	j.allow(captures(`(?m)^[^#\n]*?\b([a-z+]+://\S+)`, requirements)...)
	j.allow(captures(`\b(?:url|registry|git)"?\s*[=:]\s*"([^"]+)"`, lock)...)
	if !matches(`url = "[^"]+\.(whl|tar\.gz)"`, lock) || (index != standard && index != "") {
		j.unknown("the second host that a package index usually keeps its files on")
	}
}
