package jobfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

var limits = Limits{Size: 256 * units.KiB, Jobs: 256}

const clean = `jobs:
  test:
    cpus: 2
    memory: 2GiB
    timeout: 15m
    env: {VERSION: "1.10", MODE: "010", FLAG: "no"}
    egress:
      allow:
        - example.test
    steps:
      - run: "true"
      - name: test
        network: "off"
        run: |
          make
          make test
`

func mustParse(t *testing.T, text string) *File {
	t.Helper()
	f, err := Parse(Name, []byte(text), limits)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestCleanFile(t *testing.T) {
	job, _ := mustParse(t, clean).Job("test")
	r := job.Rights
	if r.CPUs != 2 || r.Memory != 2*units.GiB || r.Timeout != 15*time.Minute || fmt.Sprint(r.Egress) != "example.test" {
		t.Errorf("rights = %+v", r)
	}
	want := Work{
		Env:   map[string]string{"VERSION": "1.10", "MODE": "010", "FLAG": "no"},
		Steps: []Step{{Name: "true", Run: "true"}, {Name: "test", Run: "make\nmake test\n", Offline: true}},
	}
	if !reflect.DeepEqual(job.Work, want) {
		t.Errorf("work = %+v", job.Work)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	swap := func(from, to string) string { return strings.ReplaceAll(clean, from, to) }
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(swap("\n", "\r\n"))
	want := mustParse(t, clean)
	for name, text := range map[string]string{
		"CRLF": swap("\n", "\r\n"), "CR": swap("\n", "\r"), "BOM": "\ufeff" + clean, "UTF-16": utf16,
		"no quotes": swap(`"`, ""), "false": swap(`"off"`, "false"),
		"2G": swap("2GiB", "2G"), "2 GiB": swap("2GiB", "2 GiB"), "15 min": swap("15m", "15 min"),
		"host spelling":    swap("example.test", "Example.TEST."),
		"host key":         swap("example.test", "{host: example.test}"),
		"one host":         swap("\n        - example.test", " example.test"),
		"document markers": "# CI\n---\n" + clean + "...\n---\n",
		"anchors": "x-size: &size {cpus: 2, memory: 1GiB}\nx-host: &host example.test\n" +
			strings.NewReplacer("cpus: 2", "<<: *size", "- example.test", "- *host").Replace(clean),
	} {
		t.Run(name, func(t *testing.T) {
			if got := mustParse(t, text); text == clean || !reflect.DeepEqual(got.Jobs, want.Jobs) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestMistakesGetPlaceAndFix(t *testing.T) {
	job := func(lines string) string { return "jobs:\n  a:\n" + lines + "\n    steps: [{run: x}]\n" }
	steps := func(lines string) string { return "jobs:\n  a:\n    steps:\n" + lines + "\n" }
	bomb := "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 9; i++ {
		bomb += fmt.Sprintf("x-%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for _, c := range []struct{ text, place, fix string }{
		{"", "1:1", "there are no jobs"},
		{"jobs:\n  a:\n    step:\n    - run: x\n", "3:5", `did you mean "steps"?`},
		{"jobs:\n  a: {}\n", "2:3", "has no steps"},
		{"jobs:\n\ta: {}\n", "2:1", "use spaces"},
		{"jobs:\n  a/b: {steps: [{run: x}]}\n", "2:3", "rename it"},
		{"```yaml\n" + job("") + "```\n", "1:1", "Markdown fence"},
		{job("    cpus:\u00a02"), "3:10", "non-breaking space"},
		{job("    memory: 2048"), "3:13", "write 2048MiB"},
		{job("    memory: 1MiB"), "3:13", "at least 192MiB"},
		{job("    timeout: 15"), "3:14", "15m for minutes"},
		{job("    cpus: two"), "3:11", "from 1 to 32"},
		{job("    cpus: 1\n    cpus: 2"), "4:5", "already set on line 3"},
		{job("    services: [db]"), "3:15", "NAME: IMAGE"},
		{job("    kernel_args: init=/bin/sh"), "3:5", "unknown key"},
		{job("    image: /etc/shadow"), "3:12", "image: "},
		{job("    runs-on: ubuntu"), "3:5", "GitHub Actions"},
		{job("    env: {FIREBREAK_SHA: x}"), "3:11", "another name"},
		{job("    egress: [a.test]"), "3:13", `"allow:"`},
		{job("    egress:\n      allow:\n        - *.a.test"), "5:11", "in quotes"},
		{job("    egress: {allow: [https://a.test/x]}"), "3:22", "write only the host: a.test"},
		{job("    egress: {allow: [{host: a.test, methods: []}]}"), "3:46", "methods is empty"},
		{job("    egress: {resolve: {a.test: 127.0.0.1}}"), "3:14", "unknown key"},
		{steps("      - make"), "4:9", `"- run: COMMAND"`},
		{steps("      run: make"), "4:7", `start each item with "- "`},
		{steps("      - run: echo a: b"), "4:20", "put it in quotes"},
		{steps("      - run: 'echo"), "4:14", "close the quote"},
		{steps("      - run: ! grep -r TODO ."), "4:14", "put the value in quotes"},
		{steps("      - run: &n ! grep -r TODO ."), "4:14", "put the value in quotes"},
		{steps("      - run: [ -f x ]"), "4:14", "put it in quotes"},
		{steps("      - name: x\n      - run: y"), "4:9", "no command"},
		{steps("      - {run: x, network: off}\n      - {run: y, network: on}"), "5:27", "rest of the job"},
		{steps("      - run: caf\xe9"), "4:17", "UTF-8"},
		{job("") + "---\njobs: {}\n", "5:1", "second document"},
		{"jobs: &a\n  a: *a\n", "", "its own alias"},
		{"x-a: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "1:38", "levels deep"},
		{bomb, "", "aliases expand"},
		{strings.Repeat("#", 257<<10), "1:1", "limits.job_file"},
	} {
		_, err := Parse(Name, []byte(c.text), limits)
		var problems yamlfile.Problems
		if !errors.As(err, &problems) || len(problems) != 1 ||
			!strings.HasPrefix(err.Error(), Name+":"+c.place) || !strings.Contains(problems[0].Message, c.fix) {
			t.Errorf("%.200q:\ngot  %v\nwant one problem at %s with %q", c.text, err, c.place, c.fix)
		}
	}
}

func TestJobLimit(t *testing.T) {
	_, err := Parse(Name, []byte("jobs: {a: &j {steps: [{run: x}]}, b: *j}"), Limits{Size: units.KiB, Jobs: 1})
	if err == nil || !strings.Contains(err.Error(), "limits.jobs_per_commit") {
		t.Errorf("got %v", err)
	}
}

func TestFind(t *testing.T) {
	dir := t.TempDir()
	find := func() error { _, err := Find(Dir(dir), limits); return err }
	if err := find(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("no file: %v", err)
	}
	if err := errors.Join(os.WriteFile(filepath.Join(dir, AltName), []byte(clean), 0o600), find()); err != nil {
		t.Errorf(".yaml: %v", err)
	}
	if err := errors.Join(os.Symlink(AltName, filepath.Join(dir, Name)), find()); err == nil || !strings.Contains(err.Error(), "is a link") {
		t.Errorf("link: %v", err)
	}
	_ = os.Remove(filepath.Join(dir, Name))
	if err := errors.Join(os.WriteFile(filepath.Join(dir, Name), []byte(clean), 0o600), find()); err == nil || !strings.Contains(err.Error(), "keep one") {
		t.Errorf("both names: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, s := range []string{clean, everything(f), withServices, "jobs: &a {a: {<<: *a}}", "\xff\xfej\x00", "jobs: {a: {<<: [{steps: [{run: x}]}]}}", "? [a]\n: !!binary x", "jobs:\n- \x1b"} {
		f.Add([]byte(s))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := Parse(Name, data, limits)
		if err != nil {
			var problems yamlfile.Problems
			if !errors.As(err, &problems) || problems[0].Line < 1 || problems[0].Column < 1 || strings.ContainsAny(err.Error(), "\x1b\r\x00") {
				t.Fatalf("unusable error %q", err)
			}
			return
		}
		seen := map[string]bool{}
		for i, job := range file.Jobs {
			if seen[job.Name] || i >= limits.Jobs || len(job.Name) > maxName || !printable(job.Name) || strings.HasSuffix(job.Name, " (untrusted)") {
				t.Fatalf("accepted the name %q", job.Name)
			}
			seen[job.Name] = true
			for _, key := range job.Needs {
				if cells := file.Cells(key); len(cells) == 0 || !seen[cells[len(cells)-1].Name] || key == job.Key {
					t.Fatalf("%q comes before %q", job.Name, key)
				}
			}
			if why := job.On.Skips(changed(Occasion{Event: Push, Branch: "a/\x1b"}, "a/b.c")); !printable(why) {
				t.Fatalf("skips with %q", why)
			}
			if !keyPattern().MatchString(job.Key) || len(job.Work.Steps) == 0 {
				t.Fatalf("accepted %+v", job)
			}
			for _, step := range job.Work.Steps {
				if strings.TrimSpace(step.Run) == "" {
					t.Fatalf("accepted an empty step in %+v", job)
				}
			}
		}
	})
}

// Processor time is compared, which a busy machine does not stretch. A search of the line for each value makes it a hundredfold.
func TestALongLineIsNoSlowerToRead(t *testing.T) {
	used := func() time.Duration {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	cost := func(between string) time.Duration {
		text := "{x-p: " + strings.Repeat("p", 200<<10) + "," + between + "x-j: &j {steps: [{run: x}], egress: {allow: [" + strings.Repeat("a.test,", 700) + "]}}, jobs: {"
		for i := range 32 {
			text += fmt.Sprintf("j%d: *j, ", i)
		}
		start := used()
		mustParse(t, text+"}}")
		return used() - start
	}
	if apart, together := cost("\n "), cost(" "); together > 10*apart {
		t.Errorf("%v on one line, %v on two", together, apart)
	}
}
