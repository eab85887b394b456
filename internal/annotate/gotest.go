package annotate

import (
	"path"
	"strings"
)

const (
	// maxPerTest is how many of a test's last lines are kept. Go prints t.Log and t.Error alike.
	maxPerTest = 10
	// maxUndecided bounds the tests that have logged and not yet ended.
	maxUndecided = 256
	// goIndent is what go test indents by, for a subtest and for a message's further lines.
	goIndent   = 4
	maxNesting = 16
)

// goTestReader reads the output of go test.
//
// With -v a test's lines come before its verdict, and without it after. Either
// way they name files by base name, and only the package's last line says where those are.
type goTestReader struct {
	*collector
	// running is the test that the lines belong to under -v.
	running   string
	undecided map[string][]*draft
	// verdicts holds the failed tests that the lines are indented under, or "" for one that did not fail.
	verdicts []string
	failed   []*draft
	// open is the latest line, which those indented by at least openIndent go on with.
	open       *draft
	openIndent int
	// panicked waits for the first frame of its stack that is in the commit.
	panicked *draft
}

func (r *goTestReader) read(line string) {
	rest, indent := cutIndent(line)
	if r.open != nil && indent >= r.openIndent {
		r.open.extend(line[r.openIndent:])
		return
	}
	r.open = nil
	switch {
	case strings.HasPrefix(rest, "--- "):
		r.readVerdict(rest, indent/goIndent)
	case indent > 0:
		r.readLogged(rest, indent)
	case strings.HasPrefix(line, "=== "):
		_, name, _ := strings.Cut(line[len("=== "):], " ")
		r.running, r.verdicts = testName(name), r.verdicts[:0]
	case strings.HasPrefix(line, "panic: ") && r.panicked == nil:
		r.panicked = &draft{level: Failure, message: []byte(line)}
		if len(r.verdicts) > 0 {
			r.panicked.title = r.verdicts[len(r.verdicts)-1]
		}
	case line[0] == '\t' && r.panicked != nil && r.panicked.at.path == "":
		if at, _, ok := cutPlace(line[1:]); ok {
			r.panicked.at = place{path: r.tree.exact(at.path), line: at.line}
		}
	case strings.HasPrefix(line, "FAIL\t"):
		pkg, _, _ := strings.Cut(line[len("FAIL\t"):min(len(line), maxPath)], "\t")
		r.endPackage(pkg, true)
	case strings.HasPrefix(line, "ok  \t"):
		r.failed = nil // a test that passed has printed another's output
		r.endPackage("", false)
	}
}

func testName(s string) string {
	name, _, _ := strings.Cut(strings.TrimLeft(s, " "), " ")
	return strings.Clone(name[:min(len(name), 2*maxTitle)])
}

func (r *goTestReader) readVerdict(line string, depth int) {
	verdict, name, _ := strings.Cut(line[len("--- "):], ": ")
	if (verdict != "FAIL" && verdict != "PASS" && verdict != "SKIP") || depth > maxNesting {
		return
	}
	name = testName(name)
	logged := r.undecided[name]
	delete(r.undecided, name)
	if verdict != "FAIL" {
		name, logged = "", nil
	}
	for _, d := range logged {
		r.fail(d)
	}
	r.running, r.verdicts = "", append(r.verdicts[:min(depth, len(r.verdicts))], name)
}

func (r *goTestReader) readLogged(line string, indent int) {
	test := r.running
	if len(r.verdicts) > 0 {
		test = r.verdicts[min(max(indent/goIndent, 1), len(r.verdicts))-1]
	}
	if test == "" {
		return
	}
	at, rest, ok := cutPlace(line)
	if !ok || path.Ext(at.path) != ".go" || len(at.path) > maxPath || !strings.HasPrefix(rest, ":") {
		return
	}
	at.path = strings.Clone(at.path)
	r.open, r.openIndent = &draft{at: at, level: Failure, title: test}, indent+goIndent
	r.open.extend(rest[1:])
	if len(r.verdicts) > 0 {
		r.fail(r.open)
		return
	}
	if r.undecided == nil || (len(r.undecided) == maxUndecided && r.undecided[test] == nil) {
		r.undecided = map[string][]*draft{}
	}
	logged := r.undecided[test]
	r.undecided[test] = append(logged[max(len(logged)+1-maxPerTest, 0):], r.open)
}

// fail keeps d until the package is known. A test that says too much loses its earliest lines.
func (r *goTestReader) fail(d *draft) {
	switch first := len(r.failed) - maxPerTest; {
	case first >= 0 && r.failed[first].title == d.title && r.failed[len(r.failed)-1].title == d.title:
		r.failed = append(append(r.failed[:first], r.failed[first+1:]...), d)
	case len(r.failed) < maxAnnotations:
		r.failed = append(r.failed, d)
	default:
		r.leftOut++
	}
}

func (r *goTestReader) endPackage(pkg string, failed bool) {
	for _, d := range r.failed {
		d.at.path = r.tree.inPackage(pkg, d.at.path)
		r.add(d.annotation())
	}
	if failed && r.panicked != nil {
		r.add(r.panicked.annotation())
	}
	*r = goTestReader{collector: r.collector}
}
