package annotate

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/firebreak-ci/firebreak/internal/text"
)

var files = strings.Fields(`.firebreak.yml a.go a,b:c.txt boom/boom.go boom/boom_test.go broken/broken.go calc/calc_test.go
	store/sql/sql_test.go web/sql/sql_test.go vetted/vetted.go util/testing.go src/main.c src/other.c src/util.h src/lib.rs src/index.ts
	src/sum.test.js test/a.test.js tests/test_slug.py src/test/java/test/example/CartTest.java src/main/java/Assert.java`)

// fixture returns what a real tool printed.
func fixture(t testing.TB, name string) string {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func tarOf(documents ...string) io.Reader {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, d := range documents {
		_ = w.WriteHeader(&tar.Header{Name: "../report.xml", Size: int64(len(d))})
		_, _ = io.WriteString(w, d)
	}
	_ = w.Close()
	return &b
}

func brief(found []Annotation) []string {
	var lines []string
	for _, a := range found {
		at := fmt.Sprintf("%s:%d", a.Path, a.StartLine)
		if a.EndLine != a.StartLine {
			at += fmt.Sprint("-", a.EndLine)
		}
		if a.StartColumn != 0 {
			at += fmt.Sprint(":", a.StartColumn)
		}
		if a.EndColumn != a.StartColumn {
			at += fmt.Sprint("-", a.EndColumn)
		}
		lines = append(lines, fmt.Sprintf("%s %s [%s] %s", a.Level, at, a.Title, a.Message))
	}
	return lines
}

func fromLog(log string) []string {
	found, _ := collectIn(strings.NewReader(log), nil, files)
	return brief(found)
}

func fromJUnit(documents ...string) []string {
	found, _ := collectIn(nil, tarOf(documents...), files)
	return brief(found)
}

func TestOutputOfRealTools(t *testing.T) {
	goTest := []string{
		"failure broken/broken.go:4:9 [] undefined: missing",
		"failure broken/broken.go:7:14 [] too many arguments in call to F\nhave (number)\nwant ()",
		"failure boom/boom.go:4 [TestAt] panic: runtime error: index out of range [3] with length 0 [recovered, repanicked]",
		"failure calc/calc_test.go:10 [TestAdd] Add(1, 2) = 4\nwant 3",
		"failure calc/calc_test.go:21 [TestTable/bad_one] no such row",
		`failure vetted/vetted.go:5:24 [] fmt.Printf format %d has arg "x" of wrong type string`,
		"failure store/sql/sql_test.go:5 [TestOpen] store is closed",
		"failure web/sql/sql_test.go:5 [TestOpen] web is closed",
	}
	tsc := []string{"failure src/index.ts:1:7 [TS2322] Type 'string' is not assignable to type 'number'."}
	for name, want := range map[string][]string{
		"go-test.log": goTest, "go-test-v.log": goTest, "go-vet.log": goTest[:1], "tsc.log": tsc, "tsc-pretty.log": tsc,
		"gcc.log": {
			"failure src/util.h:2:5 [] conflicting types for ‘f’; have ‘int(char)’",
			"failure src/main.c:4:10 [] ‘missing’ undeclared (first use in this function)",
			"failure src/other.c:1:10 [] nothing.h: No such file or directory",
			"warning src/main.c:3:7 [] unused variable ‘unused’ [-Wunused-variable]",
		},
		"clang.log":       {"failure src/util.h:2:5 [] conflicting types for 'f'", "failure src/main.c:4:10 [] use of undeclared identifier 'missing'"},
		"cargo-build.log": {"failure src/lib.rs:2:5 [E0308] mismatched types"},
		"cargo-test.log": {
			"failure src/lib.rs:7:5 [adds] assertion `left == right` failed\n  left: 2\n right: 3",
			"warning src/lib.rs:2:9 [] unused variable: `unused`",
		},
	} {
		log := fixture(t, name)
		for _, log := range []string{log, strings.ReplaceAll(log, "\n", "\r\n"), log + log, strings.Repeat("x", 1<<20) + "\n50%\r" + log} {
			if got := fromLog(log); !slices.Equal(got, want) {
				t.Errorf("%s:\ngot  %q\nwant %q", name, got, want)
			}
		}
		if found, _ := collectIn(iotest.OneByteReader(strings.NewReader(log)), nil, files); !slices.Equal(brief(found), want) {
			t.Errorf("%s, a byte at a time: %q", name, brief(found))
		}
	}
}

func TestLines(t *testing.T) {
	for log, want := range map[string]string{
		"::error file=a.go,line=3,col=2,endColumn=5,title=T::m":            "failure a.go:3:2-5 [T] m",
		" \t::WARNING FILE=/workspace/./a.go,Line=3,endLine=4,col=1::a::b": "warning a.go:3-4 [] a::b",
		"::notice file=a%2Cb%3Ac.txt,title=x%0Ay=z::1%0A2%250A%3A%0a":      "notice a,b:c.txt:1 [x\\ny=z] 1\n2%0A%3A%0a",
		"::error file=a.go,endLine=7,endColumn=2::m":                       "failure a.go:7:2 [] m",
		"::error file=a.go,line=7,endLine=3,col=1::m":                      "failure a.go:1 [] m",
		"::error file=a.go,line=7,col=5,endColumn=2::m":                    "failure a.go:7 [] m",
		"::error file=a.go,line=99999999999,col=1::m":                      "failure a.go:1 [] m",
		"::error file=a.go,line=-1,title=::":                               "failure a.go:1 [] failure",
		"::error file=a.go::\x1b]0;t\x1b[2J\x00\xff\u202e":                 `failure a.go:1 [] \x1b]0;t\x00\xff\u202e`,
		"::error::m":                                                               "failure .firebreak.yml:1 [] m",
		"::error file=/etc/a.go,line=9::m":                                         "failure .firebreak.yml:1 [] m",
		"::error file=/workspace/../a.go,line=9::m":                                "failure .firebreak.yml:1 [] m",
		"::error file=../a.go,line=9::m":                                           "failure .firebreak.yml:1 [] m",
		"echo ::error::m\n::errors::m\n::error m\n::debug::m":                      "",
		"::stop-commands::k9\n::error::a\n::k8::\n::error::b\n::k9::\n::notice::c": "notice .firebreak.yml:1 [] c",
		"::stop-commands::\n::stop-commands::error\n::notice::c":                   "notice .firebreak.yml:1 [] c",

		"main.c:2:1: error: in a step's dir":                                            "failure src/main.c:2:1 [] in a step's dir",
		"tests/test_slug.py:3: error: no column":                                        "failure tests/test_slug.py:3 [] no column",
		"src/main.c:2:1: warning: w [\x1b]8;;https://example.test\a-Wall\x1b]8;;\a]":    "warning src/main.c:2:1 [] w [-Wall]",
		"# example.test/app/web/sql\n./sql_test.go:1:2: m":                              "failure web/sql/sql_test.go:1:2 [] m",
		"sql_test.go:1:2: either of two\nain.c:1:2: error: half a name":                 "",
		"/usr/include/src/main.c:1:2: error: m\ngen.c:1:2: error: m":                    "",
		"a.go:12: listening\nsrc/main.c:4: errors are counted: here":                    "",
		"--- FAIL: T (0s)\n    --- FAIL: T/a (0s)\n    calc_test.go:3: parent's":        "failure calc/calc_test.go:3 [T] parent's",
		"--- FAIL: T (0s)\n    testing.go:9: race\nFAIL\tm/calc\t1s":                    "",
		"--- FAIL: T (0s)\n    calc_test.go:3: quoted\nok  \tm/calc\t1s":                "",
		"--- PASS: T (0s)\n    calc_test.go:3: error: expected":                         "",
		"panic: meant\n\t/workspace/a.go:4\nok  \tm\t1s":                                "",
		"successes:\n---- t stdout ----\nthread 't' panicked at src/lib.rs:1:1:\nmeant": "",
	} {
		if got := strings.Join(fromLog(log), "|"); got != want {
			t.Errorf("%q:\ngot  %q\nwant %q", log, got, want)
		}
	}
}

func TestAChattyTestKeepsItsLastLines(t *testing.T) {
	var logged string
	for i := range 300 {
		logged += fmt.Sprintf("    calc_test.go:5: line %d\n", i)
	}
	for _, log := range []string{"--- FAIL: T (0s)\n" + logged, "=== RUN   T\n" + logged + "--- FAIL: T (0s)\n"} {
		if got := fromLog(log); len(got) != maxPerTest || !strings.HasSuffix(got[maxPerTest-1], "line 299") {
			t.Errorf("got %q", got)
		}
	}
}

func TestOnlyTheCommitsPlainPathsAreUsed(t *testing.T) {
	log := "::error::no place\n::error file=b.go::absent\n::error file=x%0Ay::m\n::error file=\u202e.go::m\n"
	if found, leftOut := collectIn(strings.NewReader(log), nil, []string{"a.go", "x\ny", "\u202e.go"}); found != nil || leftOut != 0 {
		t.Errorf("got %v and %d", found, leftOut)
	}
}

func TestJUnitOfRealTools(t *testing.T) {
	pytest := "failure tests/test_slug.py:8 [tests.test_slug.TestSlug: test_lower] AssertionError: assert 'A' == 'a'\n"
	for name, want := range map[string]string{
		"pytest.xml": pytest, "pytest-xunit1.xml": pytest,
		"jest.xml":     "failure src/sum.test.js:2 [sums] Error: expect(received).toBe(expected)",
		"node.xml":     "failure test/a.test.js:4 [test: equal] Expected values to be strictly equal",
		"surefire.xml": "failure src/test/java/test/example/CartTest.java:4 [test.example.CartTest: total] java.lang.AssertionError: expected:<3> but was:<4>\n",
	} {
		if got := fromJUnit(fixture(t, name)); len(got) != 1 || !strings.HasPrefix(got[0], want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestJUnitAsToolsWriteIt(t *testing.T) {
	const body = `<testsuite><testcase name="café" file="a.go" line="3"><failure>déjà vu</failure></testcase></testsuite>`
	declared := func(encoding string) string { return `<?xml version="1.0" encoding="` + encoding + `"?>` + body }
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(declared("UTF-16"))
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder().String(declared("UTF-16BE"))
	latin, _ := charmap.ISO8859_1.NewEncoder().String(declared("ISO-8859-1"))
	for name, document := range map[string]string{
		"plain": body, "BOM": "\ufeff" + declared("utf-8"), "UTF-16": little, "UTF-16BE": big, "Latin-1": latin, "wrongly declared": declared("utf-16"),
		"colours":     strings.Replace(body, "déjà", "\x1b[31mdé&#27;[0mj&#x1B;[1m&#0;à\x08", 1),
		"CDATA":       strings.Replace(body, "déjà", "<![CDATA[déjà]]>", 1),
		"breaks off":  body[:strings.Index(body, "</testcase>")+3],
		"long output": strings.Replace(body, "<failure>", "<system-out>"+strings.Repeat("x", 2*maxTag)+"</system-out><failure>", 1),
	} {
		if got := fromJUnit("not XML \xff<", document); !slices.Equal(got, []string{"failure a.go:3 [café] déjà vu"}) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestJUnitPlaces(t *testing.T) {
	for document, want := range map[string]string{
		`<testcase classname="m/web/sql" name="T"><failure>sql_test.go:5: m</failure></testcase>`:                                       "failure web/sql/sql_test.go:5 [m/web/sql: T] sql_test.go:5: m",
		`<testcase name="t"><error>File "/workspace/tests/test_slug.py", line 4</error></testcase>`:                                     `failure tests/test_slug.py:4 [t] File "/workspace/tests/test_slug.py", line 4`,
		`<testcase classname="test.example.CartTest$In" name="t"><error message="m"/></testcase>`:                                       "failure src/test/java/test/example/CartTest.java:1 [test.example.CartTest$In: t] m",
		`<testsuite file="src/index.ts"><testcase name="t"><failure/></testcase></testsuite>`:                                           "failure src/index.ts:1 [t] t",
		`<testcase name="t" file="/etc/passwd" line="7"><failure>m</failure></testcase>`:                                                "failure .firebreak.yml:1 [t] m",
		`<testcase name="t"><flakyFailure>a.go:1</flakyFailure><skipped/></testcase><error/>`:                                           "",
		`<!DOCTYPE x [<!ENTITY a "aaaa"><!ENTITY b SYSTEM "testdata/tsc.log">]><testcase name="t"><failure>&a;&b;</failure></testcase>`: "failure .firebreak.yml:1 [t] &a;&b;",
	} {
		if got := strings.Join(fromJUnit(document), "|"); got != want {
			t.Errorf("%s:\ngot  %q\nwant %q", document, got, want)
		}
	}
	log := strings.NewReader("--- FAIL: T (0s)\n    calc_test.go:3: m\n")
	if found, _ := collectIn(log, tarOf(`<testcase name="T"><failure>calc_test.go:3: m</failure></testcase>`), files); len(found) != 1 {
		t.Errorf("one failure in both the log and a report gave %v", found)
	}
}

func TestJUnitIsBounded(t *testing.T) {
	const failure = `<testcase name="t"><failure/></testcase>`
	limits := junitLimits{total: 64 << 10, file: 16 << 10, files: 10}
	padding := strings.Repeat(" ", int(limits.file))
	for name, documents := range map[string][]string{
		"a long file": {padding + failure},
		"in all":      {padding, padding, padding, padding, failure},
		"many files":  append(make([]string, limits.files), failure),
		"within":      {padding + " ", padding, padding, strings.Repeat("<a>", 5000) + failure},
	} {
		c := newCollector(func() []string { return files })
		if c.readJUnitTar(tarOf(documents...), limits); (len(c.kept) == 1) != (name == "within") {
			t.Errorf("%s: found %v", name, c.kept)
		}
	}
	if got := fromJUnit("<a " + strings.Repeat(`b="" `, maxTag/4) + "/>" + failure); got != nil {
		t.Errorf("read past a long tag, to %q", got)
	}
}

func TestB19FailuresComeFirstAndLimitsAreInBytes(t *testing.T) {
	var log strings.Builder
	for i := range 500 {
		fmt.Fprintf(&log, "::warning file=a.go,line=%d::w\n::warning file=a.go,line=%[1]d::w\n", i+1)
	}
	emoji := strings.Repeat("🔥", 1500)
	fmt.Fprintf(&log, "::error file=a.go,title=%s::%[1]s\n", emoji)
	found, leftOut := collectIn(strings.NewReader(log.String()), nil, files)
	checkValid(t, found)
	if len(found) != 200 || leftOut != 301 || !strings.HasSuffix(found[0].Message, "🔥…") || found[199].StartLine != 199 {
		t.Errorf("%d found, %d left out, first %.40v", len(found), leftOut, found[0])
	}
	want := `{"path":"a.go","start_line":1,"end_line":1,"annotation_level":"warning","message":"w"}`
	if data, _ := json.Marshal(found[1]); string(data) != want {
		t.Errorf("got %s", data)
	}
}

// endless yields numbered copies of a text, and notes the most memory that was in use meanwhile.
type endless struct {
	format  string
	n       int
	pending []byte
	peak    uint64
}

func (e *endless) Read(p []byte) (int, error) {
	if len(e.pending) == 0 {
		for len(e.pending) < 8<<20 {
			e.n++
			e.pending = fmt.Appendf(e.pending, e.format, e.n)
		}
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		e.peak = max(e.peak, m.HeapAlloc)
	}
	n := copy(p, e.pending)
	e.pending = e.pending[n:]
	return n, nil
}

func TestMemoryDoesNotGrowWithTheLog(t *testing.T) {
	long := strings.Repeat("x", 2000)
	for _, format := range []string{
		"%d" + long, "a.go:%d:1: " + long + "\n", "=== RUN   T%d\n    a.go:1: " + long + "\n", "--- FAIL: T%d (0s)\n    a.go:1: " + long + "\n",
	} {
		log := &endless{format: format}
		collectIn(io.LimitReader(log, 64<<20), nil, files)
		if log.peak > 40<<20 {
			t.Errorf("%.30q: %d MiB in use", format, log.peak>>20)
		}
	}
}

func BenchmarkLog(b *testing.B) {
	for name, line := range map[string]string{"ordinary": "2026/01/02 15:04:05 request served in 12ms (status 200)\n", "all errors": "src/main.c:1:2: error: m\n", "empty lines": "\n"} {
		log := strings.Repeat(line, 16<<20/len(line))
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(log)))
			for b.Loop() {
				collectIn(strings.NewReader(log), nil, files)
			}
		})
	}
}

func checkValid(t *testing.T, found []Annotation) {
	t.Helper()
	rank := map[Level]int{Failure: 1, Warning: 2, Notice: 3}
	for i, a := range found {
		columns := a.StartColumn != 0 || a.EndColumn != 0
		for rule, holds := range map[string]bool{
			"count":   i < 200,
			"path":    slices.Contains(files, a.Path),
			"lines":   a.StartLine >= 1 && a.EndLine >= a.StartLine && a.EndLine <= math.MaxInt32,
			"columns": !columns || (a.StartLine == a.EndLine && a.StartColumn >= 1 && a.EndColumn >= a.StartColumn && a.EndColumn <= math.MaxInt32),
			"sizes":   strings.TrimSpace(a.Message) != "" && len(a.Message) <= 4096 && len(a.Title) <= 255,
			"inert":   utf8.ValidString(a.Message+a.Title) && text.Plain(a.Message) == a.Message && text.Line(a.Title) == a.Title,
			"order":   rank[a.Level] > 0 && (i == 0 || rank[found[i-1].Level] <= rank[a.Level]),
			"unique":  !slices.Contains(found[:i], a),
		} {
			if !holds {
				t.Fatalf("%s: %#v", rule, a)
			}
		}
	}
}

func FuzzCollect(f *testing.F) {
	names, _ := filepath.Glob("testdata/*")
	for _, name := range names {
		f.Add(fixture(f, filepath.Base(name)))
	}
	f.Add("::error file=a.go,line=2,endLine=3,col=4,title=\x1b%0D::\xff%0A \n::error file=a.go::m\n::error file=a.go:: m\n::stop-commands::t\n::t::")
	f.Fuzz(func(t *testing.T, input string) {
		found, leftOut := collectIn(strings.NewReader(input), tarOf(input), files)
		checkValid(t, found)
		reversed := slices.Clone(files)
		slices.Reverse(reversed)
		if again, n := collectIn(strings.NewReader(input), tarOf(input), reversed); !reflect.DeepEqual(again, found) || n != leftOut {
			t.Fatalf("first %v, then %v", found, again)
		}
		found, _ = collectIn(nil, strings.NewReader(input), files)
		checkValid(t, found)
	})
}

func collectIn(log, junitTar io.Reader, files []string) ([]Annotation, int) {
	return Collect(log, junitTar, func() []string { return files })
}

// Listing them starts git.
func TestALogThatNamesNoPlaceNeedsNoFiles(t *testing.T) {
	Collect(strings.NewReader("make test\nok\n"), nil, func() []string {
		t.Error("the files were listed")
		return nil
	})
}
