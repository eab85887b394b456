package jobfile

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func onOf(t *testing.T, on string) On {
	t.Helper()
	return mustParse(t, "jobs: {a: {steps: [{run: x}]}}\non: "+on).Jobs[0].On
}

func changed(at Occasion, paths ...string) Occasion {
	at.Changed, at.ChangedKnown = paths, true
	return at
}

func TestSkips(t *testing.T) {
	pull, queue := Occasion{Event: PullRequest, Branch: "main"}, Occasion{Event: MergeGroup, Branch: "main"}
	push, tag := Occasion{Event: Push, Branch: "release/1/x"}, Occasion{Event: Push, Tag: "v1.2"}
	draft := Occasion{Event: PullRequest, Branch: "main", Draft: true}
	for _, c := range []struct {
		on  string
		at  Occasion
		why string
	}{
		{"push", push, ""}, {"push", tag, ""}, {"[push, pull_request]", draft, ""},
		{"push", pull, "not run for pull requests"}, {"push", queue, "not run for the merge queue"}, {"pull_request", push, "not run for pushes"},
		{"{pull_request: {drafts: false}}", draft, "draft"}, {"{pull_request: {drafts: false}}", pull, ""},

		{"{push: {branches: 'release/**'}}", push, ""},
		{"{push: {branches: 'release/*'}}", push, `"branches" leaves out the branch release/1/x`},
		{"{push: {branches-ignore: 'release/**'}}", push, `"branches-ignore"`},
		{"{push: {branches: ['**', '!release/**']}}", push, "leaves out"},
		{"{push: {branches: ['**', '!release/**', '**/x']}}", push, ""},
		{"{push: {branches: '**'}}", tag, "not run for tags"}, {"{push: {tags-ignore: v0}}", push, "not run for branches"},
		{"{push: {branches: main, tags: 'v[0-9]+.*'}}", tag, ""}, {"{push: {tags: v2*}}", tag, "the tag v1.2"},

		{"{push: {paths: src/**}}", changed(tag, "a"), ""}, {"{push: {paths: src/**}}", push, ""},
		{"{push: {paths: src/**}}", changed(push, "a", "src/b"), ""}, {"{push: {paths: src/**}}", changed(push, "a"), "No changed file"},
		{"{push: {paths: src/**}}", changed(push), "No changed file"},
		{"{push: {paths: [src/**, '!**.md']}}", changed(push, "src/a.md"), "No changed file"},
		{"{push: {paths-ignore: '**.md'}}", changed(push, "a.md", "b/c.md"), "paths-ignore"},
		{"{push: {paths-ignore: '**.md'}}", changed(push, "a.md", "b.go"), ""},

		{"pull_request", queue, ""}, {"{pull_request: {branches: next}}", queue, "the base branch main"},
		{"{pull_request: {paths: src/**}}", changed(queue, "a"), "No changed file"},
		{"{pull_request: {branches: next}, merge_group: }", queue, ""}, {"{pull_request: , merge_group: {branches: next}}", queue, "leaves out"},
		{"merge_group", pull, "not run for pull requests"},
	} {
		if why := onOf(t, c.on).Skips(c.at); (why == "") != (c.why == "") || !strings.Contains(why, c.why) {
			t.Errorf("on: %s, at %+v: got %q, want %q", c.on, c.at, why, c.why)
		}
	}
	filtered := onOf(t, "{push: {paths: a}, pull_request: {branches: next, paths: a}, merge_group: }")
	for _, at := range []Occasion{pull, queue, push, tag, draft} {
		if why := (On{}).Skips(changed(at)); why != "" || (On{}).NeedsPaths(at) {
			t.Errorf("the zero On at %+v: %q", at, why)
		}
		if got := filtered.NeedsPaths(at); got != (at.Branch == push.Branch) {
			t.Errorf("NeedsPaths(%+v) = %v", at, got)
		}
	}
}

func TestAJobsOnReplacesTheFiles(t *testing.T) {
	f := mustParse(t, "on: push\njobs: {a: {steps: [{run: x}], matrix: {n: [1, 2]}}, b: {steps: [{run: x}], on: merge_group}}")
	if got := fmt.Sprint(f.Jobs[0].On, f.Jobs[1].On, f.Jobs[2].On); got != "push push merge_group" {
		t.Errorf("got %s", got)
	}
}

func TestPatterns(t *testing.T) {
	for source, names := range map[string][2]string{
		"*":            {"a .b", "a/b"},
		"*.jsx?":       {"a.js a.jsx", "a.jsxx b/a.js a.j"},
		"**.js":        {"a.js a/b/c.js", "a.json"},
		"**/README.md": {"README.md a/b/README.md", "aREADME.md"},
		"a/**/b":       {"a/b a/x/y/b", "ab a/xb"},
		"**/docs/**":   {"docs/a x/docs/a/b", "mydocs/a docs"},
		"v[12].[0-9]+": {"v1.0 v2.10", "v3.0 v1. v1x0"},
		`c\+\+/é?`:     {"c++/ c++/é", "cc/"},
		"ab*ba":        {"abba abxba", "aba"},
	} {
		p, err := compilePattern(source)
		for i, list := range names {
			for name := range strings.FieldsSeq(list) {
				if got := new(matcher).matches(&p, name); err != nil || got != (i == 0) {
					t.Errorf("%s on %s: %v, %v", source, name, got, err)
				}
			}
		}
	}
}

func TestPatternsAgreeWithRegularExpressions(t *testing.T) {
	pieces := [][2]string{{"a", "a"}, {"b", "b"}, {"/", "/"}, {"a?", "a?"}, {"b+", "b+"}, {"[a-b]", "[ab]"}, {"[ab]+", "[ab]+"}, {"*a", "[^/]*a"}, {"**b", ".*b"}, {"/**/", "/(.*/)?"}}
	var m matcher
	rapid.Check(t, func(t *rapid.T) {
		var source, expression string
		for _, piece := range rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 6).Draw(t, "pieces") {
			source, expression = source+piece[0], expression+piece[1]
		}
		p, err := compilePattern(source)
		want := regexp.MustCompile("^" + expression + "$")
		for _, name := range rapid.SliceOfN(rapid.OneOf(rapid.StringMatching("[ab/]{0,8}"), rapid.StringMatching(expression)), 20, 20).Draw(t, "names") {
			if got := m.matches(&p, name); err != nil || (got != want.MatchString(name) && !strings.Contains(name, "\n")) {
				t.Fatalf("%s on %q: %v, %v", source, name, got, err)
			}
		}
	})
}

func TestPathsThatAreTooCostlyRunTheJob(t *testing.T) {
	var ordinary, patterns []string
	for i := range 3000 {
		ordinary = append(ordinary, fmt.Sprintf("services/payments/internal/storage/migrations/%d_columns.sql", i))
	}
	for i := range maxPatterns {
		patterns = append(patterns, fmt.Sprintf("'**/*.x%d'", i))
	}
	push := Occasion{Event: Push, Branch: "main"}
	if onOf(t, "{push: {paths: ['**/docs/**', '**/test*/**', "+strings.Join(patterns[2:], ", ")+"]}}").Skips(changed(push, ordinary...)) == "" {
		t.Error("100 ordinary patterns on 3,000 paths were not decided")
	}
	hostile := slices.Repeat([]string{"'" + strings.Repeat("*a", maxWildcards-1) + "b*'"}, maxPatterns)
	if why := onOf(t, "{push: {paths: ["+strings.Join(hostile, ", ")+"]}}").Skips(changed(push, slices.Repeat([]string{strings.Repeat("a", 4000)}, 20)...)); why != "" {
		t.Errorf("got %q", why)
	}
}

func TestAliasesCannotMultiplyPatterns(t *testing.T) {
	text := "x-j: &j {steps: [{run: x}], on: {push: {paths: [" + strings.Repeat("a, ", maxPatterns) + "]}}}\njobs:\n"
	for i := range 50 {
		text += fmt.Sprintf("  j%d: *j\n", i)
	}
	if _, err := Parse(Name, []byte(text), limits); err == nil || !strings.Contains(err.Error(), "a file may have 4096 patterns") {
		t.Errorf("got %v", err)
	}
}

func everything(t testing.TB) string {
	data, err := os.ReadFile("testdata/everything.yml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestWorkOfEveryKey(t *testing.T) {
	f := mustParse(t, everything(t))
	job, _ := f.Job("test (lite, 1.20)")
	want := Work{
		Env: map[string]string{"DB": "lite", "MATRIX_DB": "lite", "MATRIX_GO": "1.20"}, User: "runner",
		Checkout:  Checkout{Merge: true, Depth: 50, Submodules: true},
		Artifacts: []string{"coverage.out", "dist/**", "!dist/*.tmp"}, JUnit: []string{"reports/*.xml"},
		Cache: []string{"/var/cache/apt", "node_modules", "~/go/pkg/mod"},
		Steps: []Step{
			{Name: "test", Run: "go test ./...", Dir: "server", Timeout: 5 * time.Minute, Offline: true, User: "root", Env: map[string]string{"V": "1.20"}},
			{Name: "cat server.log", Run: "cat server.log", When: OnFailure},
		},
	}
	if !reflect.DeepEqual(job.Work, want) || f.Jobs[0].Work.Checkout != (Checkout{Merge: true}) || len(f.Warnings) != 1 || !strings.Contains(f.Warnings[0].Message, "wildcard") {
		t.Errorf("got %+v", f)
	}
	work := mustParse(t, "jobs: {a: {steps: [{run: x, when: Always}], checkout: {depth: ALL, lfs: on}, artifacts: [./dist/, '!./dist//a']}}").Jobs[0].Work
	if work.Checkout != (Checkout{Depth: AllHistory, LFS: true}) || !slices.Equal(work.Artifacts, []string{"dist", "!dist/a"}) || work.Steps[0].When != Always {
		t.Errorf("got %+v", work)
	}
}
