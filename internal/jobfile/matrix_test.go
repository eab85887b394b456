package jobfile

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func names(jobs []Job) []string {
	var names []string
	for _, j := range jobs {
		names = append(names, j.Name)
	}
	return names
}

func TestMatrixPicksImageAndEnv(t *testing.T) {
	f := mustParse(t, `jobs:
  test:
    image: golang:${{ matrix.go }}
    env: {TAGS: "db_${{matrix.db-kind}}", RACE: "${{ matrix.race }}"}
    steps: [{run: x, env: {V: "${{ matrix.go }}/${{ matrix.go }}"}}]
    matrix:
      go: [1.20, 1.26]
      db-kind: [pg, lite]
      exclude: [{go: 1.20, db-kind: pg}]
      include: [{go: 1.26, race: on}, {go: 1.27, beta: yes}]
`)
	if got, want := names(f.Cells("test")), []string{"test (pg, 1.26)", "test (lite, 1.20)", "test (lite, 1.26)", "test (1.27, yes)"}; !slices.Equal(got, want) {
		t.Fatalf("names = %q", got)
	}
	old, _ := f.Job("test (lite, 1.20)")
	want := map[string]string{"MATRIX_GO": "1.20", "MATRIX_DB_KIND": "lite", "TAGS": "db_lite", "RACE": ""}
	if old.Key != "test" || old.Rights.Image != "golang:1.20" || !maps.Equal(old.Work.Env, want) || old.Work.Steps[0].Env["V"] != "1.20/1.20" {
		t.Errorf("got %+v", old)
	}
	if j := f.Jobs[0]; j.Work.Env["RACE"] != "on" || j.Work.Steps[0].Env["V"] != "1.26/1.26" {
		t.Errorf("got %+v", j)
	}
	if _, found := f.Job("test"); found {
		t.Error("a matrix's key names no job")
	}
}

func TestIncludeAddsOverwritesOrStandsAlone(t *testing.T) {
	f := mustParse(t, `jobs:
  a:
    steps: [{run: x}]
    matrix:
      os: [l, m]
      cc: [g, c]
      include: [{opt: 0}, {opt: 2, cc: c}, {os: l, lto: y}, {os: w}, {os: w, cc: c}]
  b:
    steps: [{run: x}]
    matrix: {include: [{z: 1, y: 2}, {z: 3}]}
`)
	var got []string
	for _, j := range f.Jobs {
		got = append(got, j.Name+" "+j.Work.Env["MATRIX_OPT"]+j.Work.Env["MATRIX_LTO"])
	}
	want := []string{"a (g, l) 0y", "a (g, m) 0", "a (c, l) 2y", "a (c, m) 2", "a (w) ", "a (c, w) ", "b (2, 1) ", "b (3) "}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestReorderingChangesNoName(t *testing.T) {
	sorted := func(matrix string) []string {
		return slices.Sorted(slices.Values(names(mustParse(t, "jobs: {a: {steps: [{run: x}], matrix: "+matrix+"}}").Jobs)))
	}
	a, b := sorted("{x: [1, 2], y: [p, q], include: [{x: 3, k: v}]}"), sorted("{include: [{k: v, x: 3}], y: [q, p], x: [2, 1]}")
	if len(a) != 5 || !slices.Equal(a, b) {
		t.Errorf("%q and %q", a, b)
	}
}

func TestJobsComeAfterWhatTheyNeed(t *testing.T) {
	text := `x-s: &s {steps: [{run: x}]}
jobs:
  ship: {<<: *s, needs: [test, lint, test]}
  test: {<<: *s, needs: build, matrix: {n: [1, 2]}}
  lint: *s
  build: *s
`
	f := mustParse(t, text)
	if got := names(f.Jobs); !slices.Equal(got, []string{"build", "test (1)", "test (2)", "lint", "ship"}) {
		t.Errorf("order = %q", got)
	}
	if got := [][]string{f.Jobs[2].Needs, f.Jobs[4].Needs}; !reflect.DeepEqual(got, [][]string{{"build"}, {"test", "lint"}}) {
		t.Errorf("needs = %q", got)
	}
	if f.Digest != fmt.Sprintf("%x", sha256.Sum256([]byte(text))) {
		t.Errorf("digest = %s", f.Digest)
	}
}

func TestExpansionIsBounded(t *testing.T) {
	numbers := func(n int) string {
		list := "[0"
		for i := 1; i < n; i++ {
			list += fmt.Sprint(",", i)
		}
		return list + "]"
	}
	var axes []string
	for i := range maxMatrixNames {
		axes = append(axes, fmt.Sprintf("a%d: %s", i, numbers(100)))
	}
	long := strings.Repeat("v", maxMatrixValue)
	for fix, job := range map[string]string{
		"more combinations than the 256": "steps: [{run: x}], matrix: {" + strings.Join(axes, ", ") + "}",
		"counting each cell":             "steps: [{run: x}], matrix: {n: " + numbers(256) + ", include: [{n: more}]}",
		"take more than 16MiB":           "steps: [{run: " + strings.Repeat("x", 100<<10) + "}], matrix: {n: " + numbers(256) + "}",
		"at most 120KiB":                 `steps: [{run: x}], matrix: {n: [1], include: [{v: ` + long + `}]}, env: {A: "` + strings.Repeat("${{matrix.v}}", 121) + `"}`,
	} {
		if _, err := Parse(Name, []byte("jobs: {a: {"+job+"}}"), limits); err == nil || !strings.Contains(err.Error(), fix) {
			t.Errorf("got %.300v, want %q", err, fix)
		}
	}
	if f := mustParse(t, "jobs: {a: {steps: [{run: x}], matrix: {m: "+numbers(16)+", n: "+numbers(16)+"}}}"); len(f.Jobs) != 256 {
		t.Errorf("%d jobs", len(f.Jobs))
	}
}
