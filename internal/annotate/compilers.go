package annotate

import (
	"strings"
)

// compilerReader reads the diagnostics of Go, gcc, clang, tsc and rustc, and the failures of Rust's tests.
type compilerReader struct {
	*collector
	// open takes further lines for as long as goesOn says.
	open   *draft
	goesOn func(line string) bool
	// goPackage is from Go's latest "# package" line.
	goPackage string
	// heading is the line before, if that was a diagnostic of rustc's, whose place follows.
	heading string
	// rustFailures is set within the part of a Rust test's output that has only failed tests.
	rustFailures bool
	rustTest     string
}

func (r *compilerReader) flush() {
	if r.open != nil {
		r.add(r.open.annotation())
		r.open = nil
	}
}

func (r *compilerReader) read(line string) {
	if r.open != nil && r.goesOn(line) {
		r.open.extend(strings.TrimPrefix(line, "\t"))
		return
	}
	r.flush()
	heading := r.heading
	r.heading = ""
	switch {
	case line[0] == ' ' || line[0] == '\t':
		if heading != "" {
			r.readRustPlace(heading, line)
		}
	case strings.HasPrefix(line, "# "):
		r.goPackage, _, _ = strings.Cut(line[2:min(len(line), maxPath)], " ")
	case r.readRust(line):
	default:
		r.readPlaced(line)
	}
}

// readPlaced reads the diagnostics that start with their place.
func (r *compilerReader) readPlaced(line string) {
	at, rest, ok := cutPlace(strings.TrimPrefix(line, "vet: "))
	if !ok {
		if at, rest, ok = cutBracketedPlace(line); !ok {
			return
		}
	}
	message, ok := strings.CutPrefix(rest, ": ")
	if !ok {
		if message, ok = strings.CutPrefix(rest, " - "); !ok {
			return
		}
	}
	level, code, said := cutSeverity(message)
	switch {
	case level != "" && code == "":
		at.path = r.tree.find(at.path)
		r.add(at.annotation(level, "", said))
	case level != "":
		at.path = r.tree.find(at.path)
		r.open, r.goesOn = &draft{at, level, code, []byte(said)}, func(line string) bool { return strings.HasPrefix(line, "  ") && !strings.Contains(line, "~") }
	case strings.HasSuffix(at.path, ".go") && at.column > 0: // without a column, it is a program's own logging
		at.path = r.tree.inPackage(r.goPackage, at.path)
		r.open, r.goesOn = &draft{at, Failure, "", []byte(message)}, func(line string) bool { return line[0] == '\t' }
	}
}

// cutBracketedPlace reads tsc's "path(line,column)".
func cutBracketedPlace(s string) (p place, rest string, ok bool) {
	end := strings.Index(s, "): ")
	start := strings.LastIndexByte(s[:max(end, 0)], '(')
	if start < 0 {
		return p, "", false
	}
	line, column, _ := strings.Cut(s[start+1:end], ",")
	p = place{s[:start], number(line), number(column)}
	return p, s[end+1:], p.line > 0
}

// cutSeverity reads "error: text", "warning TS6133: text" or "error[E0308]: text". For anything else the level is empty.
func cutSeverity(s string) (level Level, code, message string) {
	level = Failure
	rest, ok := strings.CutPrefix(strings.TrimPrefix(s, "fatal "), "error")
	if !ok {
		level = Warning
		if rest, ok = strings.CutPrefix(s, "warning"); !ok {
			return "", "", ""
		}
	}
	tag, message, ok := strings.Cut(rest, ": ")
	code = strings.Trim(tag, " []")
	if !ok || (tag != "" && (tag == code || strings.Contains(code, " ") || !strings.ContainsAny(code, "0123456789"))) {
		return "", "", ""
	}
	return level, code, message
}

func (r *compilerReader) readRust(line string) bool {
	switch {
	case line == "failures:" || line == "successes:" || strings.HasPrefix(line, "test result: "):
		r.rustFailures = line == "failures:"
	case strings.HasPrefix(line, "---- "):
		r.rustTest = strings.TrimSuffix(line[len("---- "):], " stdout ----")
	case r.rustFailures && strings.HasPrefix(line, "thread '"):
		_, where, _ := strings.Cut(line, " panicked at ")
		if at, _, ok := cutPlace(where); ok {
			at.path = r.tree.find(at.path)
			r.open, r.goesOn = &draft{at: at, level: Failure, title: r.rustTest}, inRustPanic
		}
	default:
		if level, _, _ := cutSeverity(line); level == "" {
			return false
		}
		r.heading = line
	}
	return true
}

func inRustPanic(line string) bool {
	for _, next := range []string{"note: ", "stack backtrace:", "---- ", "failures:", "thread '"} {
		if strings.HasPrefix(line, next) {
			return false
		}
	}
	return true
}

func (r *compilerReader) readRustPlace(heading, line string) {
	where, arrow := strings.CutPrefix(strings.TrimLeft(line, " "), "--> ")
	if at, _, ok := cutPlace(where); arrow && ok {
		at.path = r.tree.find(at.path)
		r.add(at.annotation(cutSeverity(heading)))
	}
}
