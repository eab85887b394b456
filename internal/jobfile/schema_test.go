package jobfile_test

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/jobschema"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

func parse(text string) error {
	_, err := jobfile.Parse(jobfile.Name, []byte(text), jobfile.Limits{Size: 256 * units.KiB, Jobs: 256})
	return err
}

func job(keys string) string     { return "jobs: {a: {steps: [{run: x}], " + keys + "}}" }
func allow(items string) string  { return job("egress: {allow: [" + items + "]}") }
func service(keys string) string { return job("services: {db: {image: pg, " + keys + "}}") }
func step(keys string) string    { return "jobs: {a: {steps: [{run: x, " + keys + "}]}}" }

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

type schemaNode struct {
	Description             string
	Properties, Definitions map[string]schemaNode
	AnyOf                   []schemaNode
	AdditionalProperties    json.RawMessage
}

// closedObjects returns the keys of each object that takes no others.
func (n schemaNode) closedObjects(t *testing.T) (levels []string) {
	if string(n.AdditionalProperties) == "false" {
		levels = append(levels, strings.Join(slices.Sorted(maps.Keys(n.Properties)), ", "))
	}
	for key, property := range n.Properties {
		if property.Description == "" && key != "matrix" { // whose definition has one
			t.Errorf("%s has no description", key)
		}
	}
	for _, child := range slices.Concat(slices.Collect(maps.Values(n.Properties)), slices.Collect(maps.Values(n.Definitions)), n.AnyOf) {
		levels = append(levels, child.closedObjects(t)...)
	}
	return levels
}

func TestSchemaAndParserHaveTheSameKeys(t *testing.T) {
	const stray = "zzzzzzzz: 1"
	var ofParser []string
	for _, text := range []string{
		job("") + "\n" + stray, job(stray), step(stray), job("checkout: {" + stray + "}"), job("egress: {" + stray + "}"),
		job("egress: {allow: [{host: a.test, " + stray + "}]}"), job("on: {push: {}, " + stray + "}"),
		job("on: {push: {" + stray + "}}"), job("on: {pull_request: {" + stray + "}}"), job("on: {merge_group: {" + stray + "}}"),
		service(stray), service("health: {" + stray + "}"),
	} {
		var problems yamlfile.Problems
		if !errors.As(parse(text), &problems) || jobschema.Validate(text) == nil {
			t.Fatalf("accepted %s", text)
		}
		_, keys, _ := strings.Cut(problems[0].Message, "the keys at this indentation are ")
		ofParser = append(ofParser, keys)
	}
	var root schemaNode
	if err := json.Unmarshal([]byte(jobfile.Schema), &root); err != nil {
		t.Fatal(err)
	}
	ofSchema := root.closedObjects(t)
	slices.Sort(ofParser)
	if slices.Sort(ofSchema); !slices.Equal(ofParser, ofSchema) {
		t.Errorf("parser: %q\nschema: %q", ofParser, ofSchema)
	}
}

func TestSchemaAndParserAcceptTheSameFiles(t *testing.T) {
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(read(t, "../../docs/job-file.md"), -1)
	if len(examples) < 4 {
		t.Fatalf("found %d examples in the manual", len(examples))
	}
	texts := []string{
		read(t, "testdata/everything.yml"), "x-a: &a {steps: [{run: true}]}\njobs: {tést 1.x: {<<: *a, x-b: 1}}",
		job("on: push"), job("on: {push: , pull_request: {branches: main}}"), job("checkout: {depth: all, submodules: recursive, lfs: yes}"),
		job("matrix: {include: [{a: 1}]}"), job("matrix: {a: one}"), job("memory: 1.5 GB, timeout: 1h 30 min, user: 1000, cpus: '2'"),
		job("env: {A: , B: 1.10}, egress: , needs: []"), step("when: success, network: false, dir: /tmp"),
		job("arch: X64, labels: gpu"), job("arch: linux/arm64, labels: [GPU, 4090]"), job("matrix: {a: [x86_64, aarch64]}, arch: '${{ matrix.a }}', labels: "),
		job("services: "), job("services: {db: 'pg:17'}"), service("ports: 80, command: [sleep, 9], health: true, options: "), service("health: {retries: '3'}"),
	}
	for _, example := range examples {
		texts = append(texts, example[1])
	}
	for _, text := range texts {
		if err := errors.Join(parse(text), jobschema.Validate(text)); err != nil {
			t.Errorf("%s\n%v", text, err)
		}
	}
}

type mistake struct{ text, at, fix string }

// check wants one problem, at the last place where the text has m.at.
func (m mistake) check(t *testing.T) {
	t.Helper()
	var problems yamlfile.Problems
	if err := parse(m.text); !errors.As(err, &problems) || len(problems) != 1 ||
		problems[0].Column != strings.LastIndex(m.text, m.at)+1 || !strings.Contains(problems[0].Message, m.fix) {
		t.Errorf("%.300s\ngot  %v\nwant one problem at %.40q with %q", m.text, err, m.at, m.fix)
	}
}

func TestSchemaAndParserRefuseTheSameMistakes(t *testing.T) {
	for _, m := range []mistake{
		{"{on: push}", "{", "no jobs"},
		{"jobs: {a: {}}", "a", "no steps"},
		{"jobs: {a (b): {steps: [{run: x}]}}", "a (", "rename it"},
		{"jobs: {'Firebreak: b': {steps: [{run: x}]}}", "'F", "rename it"},
		{job("memory: 2048"), "2048", "no unit"},
		{job("arch: riscv64"), "riscv64", "amd64 or arm64"},
		{job("labels: [gpu, 'a b']"), "'a", "not a label"},
		{job("labels: [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q]"), "[a", "16 labels"},
		{job("cpus: 0"), "0", "from 1 to 32"},
		{job("env: {FIREBREAK_A: b}"), "FIRE", "another name"},
		{job("egress: {allow: ['https://a.test']}"), "'h", "only the host"},
		{allow("{host: a.test, methods: []}"), "[]", "leave it out"},
		{allow("{host: a.test, paths: []}"), "[]", "leave it out"},
		{allow("{host: a.test, paths: null}"), "null", "paths is empty"},
		{allow("{host: a.test, method: GET}"), "method", `called "methods"`},
		{allow("{host: a.test, path: /a}"), "path", `called "paths"`},
		{allow("{host: a.test, methods: GET, HEAD}"), "HEAD", "in brackets"},
		{allow("{host: a.test, methods: 'GET, HEAD'}"), "'G", "one to an item"},
		{allow("{host: a.test, paths: [pub/**]}"), "pub", "start it with a slash"},
		{allow("{host: a.test, paths: ['/a?b=c']}"), "'/", "queries"},
		{allow("{host: a.test, repositories: [a/b]}"), "[a", "preset: git"},
		{allow("a.test, {methods: [GET]}"), "{m", "remove its dash"},
		{allow("{x-note: 1}"), "{x", "names no host"},
		{allow("'preset go'"), "'p", `"- preset: go"`},
		{allow("{preset: pypi}"), "pypi", `"preset: pip"`},
		{allow("{preset: NPM}"), "NPM", `did you mean "npm"`},
		{allow("{preset: maven}"), "maven", "go, npm, pip"},
		{allow("{preset: [go, npm]}"), "[go", "each its own"},
		{allow("{presets: [go]}"), "presets", `"- preset: go"`},
		{allow("{preset: go, host: a.test}"), "a.test", "has no host"},
		{allow("{preset: go, methods: [PUT]}"), "[PUT", "protocol's own"},
		{allow("{preset: go, repositories: [a/b]}"), "[a", "only the git preset"},
		{allow("{preset: git}"), "git", "repositories: [acme/lib]"},
		{allow("{preset: git, repositories: []}"), "[]", "is empty"},
		{allow("{preset: git, repositories: ['acme/*']}"), "'a", "owner/name"},
		{job("egress: {presets: [go]}"), "presets", `item of "allow:"`},
		{job("egress: {on_denied: true}"), "true", "fail or continue"},
		{job("egress: {upload: 100}"), "100", "no unit"},
		{job("on_denied: fail"), "on_denied", `under "egress:"`},
		{job("on: pull-request"), "pull", `did you mean "pull_request"`},
		{job("on: [push, schedule]"), "sched", "not an event"},
		{job("on: {pull_request_target: }"), "pull", `write "pull_request"`},
		{job("on: []"), "[", "names no event"},
		{job("on: {}"), "{", "names no event"},
		{job("on: [{push: {}}]"), "{p", "remove the dashes"},
		{job("on: {push: [main]}"), "[", "branches: [main]"},
		{job("on: {pull_request: {types: [opened]}}"), "types", "drafts: false"},
		{job("on: {pull_request: {tags: [v1]}}"), "tags", `under "push:"`},
		{job("on: {push: {paths: [a], paths-ignore: [b]}}"), "[b", "not both"},
		{job("on: {push: {branches: []}}"), "[", "no pattern"},
		{job("on: {push: {paths: [" + strings.Repeat("a, ", 100) + "b]}}"), "b]", "100 patterns"},
		{job("on: {push: {paths: " + strings.Repeat("a", 256) + "}}"), strings.Repeat("a", 256), "255 bytes"},
		{job("strategy: {matrix: {a: [1]}}, image: 'x:${{ matrix.a }}'"), "strategy", "directly under the job"},
		{job("matrix: [1, 2]"), "[", "list of values"},
		{job("matrix: {}"), "{", "is empty"},
		{job("matrix: {go: []}"), "go", "no values"},
		{job("matrix: {a: [{b: 1}]}"), "{b", "plain text"},
		{job("matrix: {a: [1], fail-fast: false}"), "fail", "remove it"},
		{job("matrix: {a b: [1]}"), "a b", "rename it"},
		{job("matrix: {include: [1]}"), "1", "NAME: VALUE"},
		{job("checkout: base"), "base", "head or merge"},
		{job("checkout: {depth: 0}"), "0", `"all"`},
		{job("checkout: {fetch-depth: 0}"), "fetch", "depth: all"},
		{job("artifacts: /etc/passwd"), "/etc", "relative to the workspace"},
		{job("artifacts: [a, '!b/../../c']"), "'!", "stay in it"},
		{job("junit: {path: a}"), "{", "list of paths"},
		{job("cache: {path: a, key: b}"), "{p", "the host chooses the key"},
		{job("cache: '**/node_modules'"), "'*", "whole folders"},
		{job("cache: [a, '!a/b']"), "'!", "whole folders"},
		{job("cache: $HOME/.npm"), "$", "with ~/"},
		{job("cache: ../a"), "../", "from the workspace"},
		{job("cache: '~/'"), "'~", "such as ~/.cache"},
		{job("cache: ~runner/a"), "~", "such as ~/.cache"},
		{job("cache: /"), "/", "hide the checkout"},
		{job("cache: ./"), "./", "hide the checkout"},
		{job("cache: .git/lfs"), ".git", "hide the checkout"},
		{job("cache: /proc/sys"), "/proc", "the kernel's"},
		{job("cache: /etc/"), "/etc", "anew for each job"},
		{job("cache: ['']"), "''", "empty"},
		{job("cache: [" + strings.Repeat("a, ", 32) + "b]"), "b]", "32 folders"},
		{job("services: [db]"), "[db", "without a dash"},
		{job("services: {db: }"), "db", "has no image"},
		{job("services: {db: ''}"), "''", "not an image's name"},
		{job("services: {d: pg}"), "d:", "rename it"},
		{job("services: {--rm: pg}"), "--rm", "rename it"},
		{job("services: {localhost: pg}"), "localhost", "already a host's name"},
		{service("volumes: [a]"), "volumes", "docker run"},
		{service("credentials: {username: a}"), "credentials", "bind a credential"},
		{service("environment: {A: b}"), "environment", `called "env"`},
		{service("ports: [0]"), "0", "not a port"},
		{service("ports: [65536]"), "65536", "not a port"},
		{service("ports: ['127.0.0.1:80:80']"), "'1", "15432:5432"},
		{service("ports: ['80': 80]"), "'80", "no space"},
		{service("command: 'x ${{ matrix.a }}'"), "'x", "only in image and env"},
		{service("health: 'x ${{ matrix.a }}'"), "'x", "only in image and env"},
		{service("health: ''"), "''", "is empty"},
		{service("health: {test: x}"), "test", `called "command"`},
		{service("health: {interval: 5}"), "5", "no unit"},
		{service("options: --privileged"), "--p", `"--privileged" is not supported`},
		{step("when: never"), "never", "success, failure or always"},
		{step("timeout: 5"), "5", "5m for minutes"},
		{step("dir: ''"), "''", "empty"},
		{step("if: always()"), "if", "when: always"},
		{step("working-directory: a"), "work", `"dir"`},
		{step("timeout-minutes: 5"), "timeout", "timeout: 15m"},
		{step("continue-on-error: true"), "cont", "|| true"},
		{"jobs: {a: {matrix: {go-v: [1]}, steps: [{run: 'x ${{ matrix.go-v }}'}]}}", "'x", `"$MATRIX_GO_V"`},
	} {
		m.check(t)
		if err := jobschema.Validate(m.text); !errors.As(err, new(*jsonschema.ValidationError)) {
			t.Errorf("%s\nthe schema said %v", m.text, err)
		}
	}
}

func TestMistakesThatOnlyTheParserSees(t *testing.T) {
	const s = "steps: [{run: x}]"
	for _, m := range []mistake{
		{allow("preset:go"), "preset", "space after the colon"},
		{allow("{host: a.test, methods: [CONNECT]}"), "CONNECT", "not a method"},
		{allow("{host: a.test, paths: [/a/../b]}"), "/a/", "only dots"},
		{job("egress: {upload: 0B}"), "0B", "at least 1KiB"},
		{job("services: {db: pg, DB: pg}"), "DB", "already a host's name"},
		{job("services: {db: default}"), "default", "from a registry"},
		{job("services: {db: --privileged}"), "--p", "not an image's name"},
		{job("services: {db: {image: pg, ports: [80]}, web: {image: pg, ports: ['80:81']}}"), "'80", `"db" already has port 80`},
		{service(`command: 'a "b'`), "'a", "not closed"},
		{service("options: --health-cmd x --cpus 1"), "--h", `"--cpus" is not supported`},
		{service("options: --health-cmd redis-cli ping"), "--h", "in quotes"},
		{service("options: --health-cmd"), "--h", "is empty"},
		{service("options: --health-retries many"), "--h", "--health-retries: "},
		{service("health: x, options: --health-retries 3"), "--h", "keep one of the two"},
		{job("needs: a"), "a}", "itself"},
		{job("needs: [first, second]"), "first", "the jobs are a"},
		{"jobs: {build: {" + s + "}, a: {" + s + ", needs: biuld}}", "biuld", `did you mean "build"`},
		{"jobs: {a: {" + s + ", needs: b}, b: {" + s + ", needs: c}, c: {" + s + ", needs: a}}", "a}", "c needs a needs b needs c"},
		{job("matrix: {a: [1, 2], exclude: [{b: 1}]}"), "b:", "no axis"},
		{job("matrix: {a: [1.20, 2], exclude: [{a: 1.2}]}"), "1.2}", "values are: 1.20, 2"},
		{job("matrix: {a: [1, 2], exclude: [{a: 1}, {a: 2}]}"), "{a: 2", "no combination"},
		{job("matrix: {a: [1, '1']}"), "'1", "twice"},
		{job("matrix: {a-b: [1], A_b: [1]}"), "A_b", "both be MATRIX_A_B"},
		{job("matrix: {include: [{a: 1}, {b: 1}]}"), "{b", "both be named"},
		{job("matrix: {a: [untrusted]}"), "{a", "keeps names"},
		{job("matrix: {a: ['x) (Untrusted']}"), "{a", "keeps names"},
		{job(`matrix: {a: ["x\ey"]}`), `"x`, "visible"},
		{job(`matrix: {a: ["untrusted\u200b"]}`), `"un`, "visible"},
		{job("matrix: {a: [" + strings.Repeat("v", 200) + "]}"), "{a", "at most 200 bytes"},
		{job("matrix: {a: '${{ fromJSON(x) }}'}"), "'$", "plain text"},
		{job("matrix: {a: [1, 'b c']}, image: 'x:${{ matrix.a }}'"), "'x", "x:b c"},
		{job("matrix: {a: [1]}, env: {A: '${{ matrix.b }}'}"), "'$", `no "b"; it has: a`},
		{job("image: 'x:${{ matrix.a }}'"), "'x", "has no matrix"},
		{step("env: {A: '${{ secrets.A }}'}"), "'$", "no secrets"},
		{step("name: '${{ matrix.a }}'"), "'$", "only in image and env"},
		{step("dir: '${{ matrix.a }}'"), "'$", "only in image and env"},
		{job("artifacts: '{..,a}/b'"), "'{", "stay in it"},
		{job("cache: [~/go/pkg, ~/go/]"), "~/go/]", "keep only the outer"},
		{job("cache: [lib, /workspace/lib/a]"), "/workspace", "keep only the outer"},
		{job("cache: //proc/./a"), "//", "the kernel's"},
		{job("cache: '${{ matrix.a }}'"), "'$", "only in image and env"},
		{job("artifacts: '[a'"), "'[", "not a pattern"},
		{job("artifacts: ['!a']"), "[", "match nothing"},
		{job("on: {push: {paths: ['!a']}}"), "[", `put "**" first`},
		{job("on: {push: {paths: docs/}}"), "docs", `"docs/**"`},
		{job("on: {push: {paths: ./a}}"), "./", "at its start"},
		{job("on: {push: {paths: '*.{c,h}'}}"), "'*", "one pattern for each"},
		{job("on: {push: {paths: c++/**}}"), "c++", `write \+`},
		{job("on: {push: {tags: 'v[9-0]'}}"), "'v", "backwards"},
		{job("on: {push: {branches: refs/heads/main}}"), "refs", "name alone"},
		{job("on: {push: {paths: " + strings.Repeat("a*", 17) + "}}"), strings.Repeat("a*", 17), "16 wildcards"},
	} {
		m.check(t)
	}
}
