package starter

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/jobschema"
	"github.com/firebreak-ci/firebreak/internal/units"
)

type files map[string]string

func (f files) write(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range f {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// proposal is a new job file as the parser reads it, with a "|" where the network is cut.
type proposal struct {
	jobfile.Job
	steps, notes, text string
}

func propose(t *testing.T, dir string) proposal {
	t.Helper()
	j, err := Propose(t.Context(), dir, "")
	if err != nil {
		t.Fatal(err)
	}
	text := string(j.YAML())
	file, err := jobfile.Parse(jobfile.Name, j.YAML(), jobfile.Limits{Size: 256 * units.KiB, Jobs: 1})
	if err == nil {
		err = jobschema.Validate(text)
	}
	if err != nil {
		t.Fatalf("%s\n%v", text, err)
	}
	p := proposal{Job: file.Jobs[0], notes: strings.Join(j.Notes, "\n"), text: text}
	for i, step := range p.Work.Steps {
		if step.Offline {
			p.steps += " | "
		} else if i > 0 {
			p.steps += "; "
		}
		p.steps += step.Run
	}
	return p
}

func withoutClients(t *testing.T) {
	t.Setenv("PATH", "")
	t.Setenv("CARGO_HOME", t.TempDir())
}

const (
	goWithLib    = "module example.test/a\ngo 1.25.1\nrequire example.test/lib v1.0.0\n"
	nodeWithLib  = `{"scripts": {"test": "jest"}, "devDependencies": {"jest": "1"}}`
	crateWithLib = "[package]\nname = \"a\"\n[dependencies]\nlib = \"1\"\n"
	plainTest    = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"
)

func TestProjects(t *testing.T) {
	withoutClients(t)
	for name, c := range map[string]struct {
		files                      files
		image, steps, egress, note string
	}{
		"go":           {files{"go.mod": goWithLib, "Makefile": "", "package.json": "{}"}, "golang:1.25", "go mod download | go test ./...", "none", "--language node"},
		"go, old":      {files{"go.mod": "\ufeffmodule a\r\ngo 1.13\r\n"}, "golang:1.26", "go test ./...", "none", ""},
		"go, vendored": {files{"go.mod": goWithLib + "toolchain go1.26.2\n", "vendor/modules.txt": ""}, "golang:1.26", "go test ./...", "none", ""},
		"go, replaced": {files{"go.mod": goWithLib + "replace example.test/lib => ./lib\n"}, "golang:1.25", "go test ./...", "none", ""},
		"go, work":     {files{"go.work": "go 1.24\nuse ./a\n", "a/go.mod": goWithLib}, "golang:1.24", "go mod download | go test $(go list -m -f '{{.Dir}}/...')", "none", "go is not installed"},

		"node, bare":   {files{"package.json": `{"engines": ["node"]}`, "yarn.lock": "#"}, "node:22", "node --test", "none", "no test script"},
		"npm, no lock": {files{"package.json": nodeWithLib, ".nvmrc": "lts/Iron\r\n"}, "node:iron", "npm install | npm test", "none", "npm is not installed"},
		"npm": {files{
			"package.json": `{"scripts": {"build": "tsc", "test": "jest"}, "dependencies": {"a": "1"}}`, ".nvmrc": "v20.11.1\n",
			"package-lock.json": `{"resolved": "https://u:secret@b.example.test:8443/a.tgz", "funding": {"url": "https://gifts.example.test"},
				"resolved": "git+ssh://git@git.example.test/a", "resolved": "http://10.0.0.1/a", "resolved": "https://*.example.test/a"}`,
			".npmrc": "@a:registry=https://a.example.test/\n//a.example.test/:_authToken=secret\n",
		}, "node:20", "npm ci | npm run build; npm test", "a.example.test, b.example.test:8443", "No rule was written for git+ssh://git.example.test"},
		"yarn 1": {files{"package.json": nodeWithLib, "yarn.lock": "a@1:\n  resolved \"https://y.example.test/a.tgz#1\"\n"},
			"node:22", "command -v yarn || npm install --global yarn@1; yarn install --frozen-lockfile | yarn test", "y.example.test", "Could not learn"},
		"yarn 3": {files{"package.json": nodeWithLib, "yarn.lock": "#\n__metadata:\n  version: 6\n  resolution: \"a@https://y.example.test/a.tgz\""},
			"node:22", "npm install --global --force @yarnpkg/cli-dist@3; yarn install --immutable | yarn test", "y.example.test", "Could not learn"},
		"pnpm": {files{"package.json": nodeWithLib, "pnpm-lock.yaml": "lockfileVersion: '6.0'\n  resolution: {tarball: https://p.example.test/a.tgz}"},
			"node:22", "npm install --global pnpm@8; pnpm install --frozen-lockfile | pnpm test", "p.example.test", "Could not learn"},
		"pnpm, declared": {files{"package.json": `{"packageManager": "pnpm@9.1.0+sha512.a; id", "engines": {"node": "^18 || ^20"}, "scripts": {"test": "pnpm -r test"}}`},
			"node:20", "npm install --global pnpm@9.1.0; pnpm install | pnpm test", "none", "Could not learn"},

		"python, bare": {files{"pyproject.toml": "[project]\ndependencies = [ # none\n]\nrequires-python = '>=3.9,<3.13'", "tests/test_a.py": plainTest},
			"python:3.12", "python -m unittest discover -s tests", "none", ""},
		"python, needs only pytest": {files{"requirements.txt": "# none\n", "test_a.py": "def test_a(): pass", ".python-version": "3.11.4\n"},
			"python:3.11", "pip install -r requirements.txt; pip install pytest | python -m pytest", "none", "second host"},
		"pip, UTF-16": {files{"requirements.txt": "\xff\xfe" + strings.Join(strings.Split("a @ https://w.example.test/a.whl\r\n# https://c.example.test\r\n", ""), "\x00") + "\x00", "manage.py": "", "a/tests.py": ""},
			"python:3.13", "pip install -r requirements.txt | python manage.py test", "w.example.test", "pip is not installed"},
		"pyproject": {files{"pyproject.toml": "[project]\ndescription = \"\"\"\n[tool.poetry]\n\"\"\"\n[project.optional-dependencies]\ndocs = []\n\"test\" = [\n'pytest',\n]\n[dependency-groups]\ndev = ['a']"},
			"python:3.13", "pip install --upgrade pip; pip install -e '.[test]' --group dev pytest | python -m pytest", "none", "No tests were found"},
		"uv": {files{"pyproject.toml": "[dependency-groups]\ndev = ['pytest']", "uv.lock": "name = \"pytest\"\nsource = { registry = \"https://i.example.test/simple\" }\nsdist = { url = \"https://f.example.test/a.tar.gz\" }"},
			"python:3.13", "pip install uv; uv sync --frozen | uv run --no-sync python -m pytest", "f.example.test, i.example.test", "Could not learn"},
		"poetry": {files{"pyproject.toml": "[tool.poetry.dependencies]\npython = \"~3.10\"\na = \"1\"", "conftest.py": ""},
			"python:3.10", "pip install poetry; poetry install; poetry run pip install pytest | poetry run python -m pytest", "none", "Could not learn"},
		"pipenv": {files{"Pipfile": "python_version = \"3.12\"", "test_a.py": plainTest},
			"python:3.12", "pip install pipenv; pipenv install --dev | pipenv run python -m unittest", "none", "Could not learn"},

		"rust, bare": {files{"Cargo.toml": "[workspace]\n[dependencies]\nb = { path = \"b\" }\n[dev-dependencies.c]\npath = \"c\"\n"}, "rust:1", "cargo test --workspace", "none", ""},
		"rust": {files{"Cargo.toml": crateWithLib, "rust-toolchain.toml": "[toolchain]\nchannel = \"1.85.0\" # pinned\n",
			"Cargo.lock": "source = \"registry+https://id.example.test/index\"\nsource = \"git+https://git.example.test/a#1\"\n"},
			"rust:1.85.0", `cargo "+$RUST_VERSION" fetch --locked | cargo "+$RUST_VERSION" test --locked --offline`, "git.example.test", "Could not learn the registry's"},
		"rust, nightly":  {files{"Cargo.toml": "", "rust-toolchain": "nightly\n"}, "rust:1", "rustup toolchain install | cargo test", "none", "rustup"},
		"rust, vendored": {files{"Cargo.toml": crateWithLib, ".cargo/config.toml": "[source.v]\ndirectory = 'vendor'"}, "rust:1", "cargo test", "none", ""},

		"make":             {files{"Makefile": "test := 1\nall:\n\tcc a.c\nlint check: all\n"}, "default", "make; make check", "none", ""},
		"make, test first": {files{"GNUmakefile": ".PHONY: test\ntest:\n\t./t\n"}, "default", "make test", "none", ""},
		"make, no tests":   {files{"Makefile": ".PHONY: test\nunit-test:\n"}, "default", "make", "none", "only builds"},
	} {
		t.Run(name, func(t *testing.T) {
			p := propose(t, c.files.write(t))
			if p.Rights.Image != c.image || p.steps != c.steps || p.Rights.Egress.String() != c.egress ||
				!strings.Contains(p.notes, c.note) || (c.note == "" && p.notes != "") || strings.Contains(p.text+p.notes, "secret") {
				t.Errorf("%s\n%s", p.text, p.notes)
			}
		})
	}
}

func TestVersionRanges(t *testing.T) {
	for constraint, want := range map[string]string{
		"": "22", ">=18": "22", ">= 22.12.0": "22", "20.x": "20", ">=18 <21": "20", "^18.17 || >=24": "24", ">22": "24", "~20.11": "20", "16 - 20": "20", "<22.0.0": "20",
	} {
		if got := new(Job).pick(constraint, nodeSeries...); got != want {
			t.Errorf("node %q: got %s", constraint, got)
		}
	}
	for constraint, want := range map[string]string{">=3.14": "3.14", "==3.11.*": "3.11", "~=3.9": "3.13", "~=3.10.2": "3.10", ">=3.8, !=3.13.*, <3.14": "3.12", "^3.8": "3.13"} {
		if got := new(Job).pick(constraint, pythonSeries...); got != want {
			t.Errorf("python %q: got %s", constraint, got)
		}
	}
}

func TestABrokenManifestIsNamed(t *testing.T) {
	withoutClients(t)
	for name, content := range map[string]string{"go.mod": "require (\n", "package.json": "{,}"} {
		if _, err := Propose(t.Context(), files{name: content}.write(t), ""); err == nil || !strings.HasPrefix(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestTheUsersOwnSettings(t *testing.T) {
	for name, c := range map[string]struct {
		client                        string
		files                         files
		env                           map[string]string
		variable, value, egress, note string
	}{
		"go": {"go", files{"go.mod": goWithLib}, map[string]string{
			"GOPROXY":   "https://u:secret@a.example.test/go|http://localhost:3000,https://t.example.test/secret0123456789/go,b.example.test:8443,direct",
			"GOSUMDB":   "sum.example.test+01234567+key",
			"GONOPROXY": "example.test/lib",
		}, "GOPROXY", "https://a.example.test/go,https://b.example.test:8443", "a.example.test, b.example.test:8443, sum.example.test", "go mod vendor"},
		"npm": {"npm", files{"package.json": nodeWithLib}, map[string]string{"npm_config_registry": "https://n.example.test/npm/"},
			"NPM_CONFIG_REGISTRY", "https://n.example.test/npm/", "n.example.test", "egress.resolve"},
		"npm, set by the project": {"npm", files{"package.json": nodeWithLib, ".npmrc": "registry=https://own.example.test"}, map[string]string{"npm_config_registry": "https://n.example.test/"},
			"NPM_CONFIG_REGISTRY", "", "own.example.test", ""},
		"pip": {"pip", files{"requirements.txt": "a"}, map[string]string{"PIP_INDEX_URL": "https://u:secret@p.example.test/simple?key=secret", "PIP_EXTRA_INDEX_URL": "https://q.example.test/simple"},
			"PIP_INDEX_URL", "https://p.example.test/simple", "p.example.test, q.example.test", "credentials for p.example.test were left out"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := exec.LookPath(c.client); err != nil {
				t.Skip(err)
			}
			for name, value := range c.env {
				t.Setenv(name, value)
			}
			p := propose(t, c.files.write(t))
			if p.Work.Env[c.variable] != c.value || p.Rights.Egress.String() != c.egress || !strings.Contains(p.notes, c.note) || strings.Contains(p.text+p.notes, "secret") {
				t.Errorf("%s\n%s", p.text, p.notes)
			}
		})
	}
}

func TestADefaultRegistryIsAllowedAndNotCarried(t *testing.T) {
	j := &Job{}
	j.useRegistry("npm", "R", "https://d.example.test", "https://d.example.test/")
	if text := string(j.YAML()); len(j.Egress) != 1 || strings.Contains(text, "env") || j.Notes != nil {
		t.Errorf("%s\n%s", text, j.Notes)
	}
}

func TestCargosSettingsAndCache(t *testing.T) {
	home := files{
		"registry/index/index.example.test-0123456789abcdef/config.json": `{"dl": "https://files.example.test/{crate}"}`,
		"registry/index/work.example.test-0123456789abcdef/config.json":  `{"dl": "https://work.example.test/dl"}`,
		"config.toml": "[registries.work]\nindex = \"sparse+https://u:secret@work.example.test/index/\"\n",
	}
	dir := files{"Cargo.toml": crateWithLib}.write(t)
	t.Setenv("CARGO_HOME", home.write(t))
	if p := propose(t, dir); p.Rights.Egress.String() != "files.example.test, index.example.test" || p.Work.Env != nil || p.notes != "" {
		t.Errorf("%s\n%s", p.text, p.notes)
	}
	home["config.toml"] += "[source.upstream]\nreplace-with = 'work'\n"
	t.Setenv("CARGO_HOME", home.write(t))
	p := propose(t, dir)
	inVM := t.TempDir()
	step := exec.CommandContext(t.Context(), "sh", "-ec", p.Work.Steps[0].Run)
	step.Env = []string{"CARGO_HOME=" + inVM, "CARGO_MIRROR=" + p.Work.Env["CARGO_MIRROR"]}
	err := step.Run()
	written, _ := os.ReadFile(filepath.Join(inVM, "config.toml"))
	if source, index := replacement(readSettings(string(written))); err != nil || source != "upstream" || index != "sparse+https://work.example.test/index/" || p.Rights.Egress.String() != "work.example.test" {
		t.Errorf("%v\n%s\n%s", err, p.text, written)
	}
}

func TestNothingInTheProjectRuns(t *testing.T) {
	ran := filepath.Join(t.TempDir(), "ran")
	script := "#!/bin/sh\n: >" + ran + "\n"
	// The go command starts the toolchain that a go.mod names, if that is on the path.
	toolchains := files{"go1.999.0": script}.write(t)
	dir := files{"go.mod": goWithLib + "toolchain go1.999.0\n", "bin/go": script}.write(t)
	t.Chdir(dir)
	t.Setenv("PATH", filepath.Join(dir, "bin")+":"+toolchains+":"+os.Getenv("PATH"))
	t.Setenv("GOTOOLCHAIN", "path")
	t.Setenv("GOPROXY", "https://a.example.test")
	t.Setenv("GOSUMDB", "off")
	p := propose(t, ".")
	if _, err := os.Stat(ran); err == nil || p.Rights.Egress.String() != "a.example.test" {
		t.Errorf("the project's script ran (%v), or go was not asked:\n%s", err, p.text)
	}
}

func TestNoLinkIsFollowedOutOfTheProject(t *testing.T) {
	withoutClients(t)
	dir, outside := files{"package.json": nodeWithLib}.write(t), files{"npmrc": "registry=https://private.example.test"}.write(t)
	if err := os.Symlink(filepath.Join(outside, "npmrc"), filepath.Join(dir, ".npmrc")); err != nil {
		t.Fatal(err)
	}
	if p := propose(t, dir); p.Rights.Egress != nil {
		t.Error(p.text)
	}
}

// Whatever the project's files say, the result is a valid job file.
func FuzzProject(f *testing.F) {
	for _, s := range []string{crateWithLib, nodeWithLib, "3.12\n", "[toolchain]\nchannel='1.8'", "resolved \"https://a.example.test:0/\"\nurl = \"https://é.test:99999\"", "]]\n= [\n'''"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, content string) {
		withoutClients(t)
		for _, project := range []files{
			{"package.json": nodeWithLib, "yarn.lock": content, ".npmrc": content, ".nvmrc": content},
			{"pyproject.toml": content, "requirements.txt": content, "uv.lock": content, ".python-version": content},
			{"Cargo.toml": content, "Cargo.lock": content, "rust-toolchain": content, ".cargo/config.toml": content},
		} {
			propose(t, project.write(t))
		}
	})
}
