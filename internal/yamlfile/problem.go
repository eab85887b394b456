package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	maxProblems = 20
	maxMessage  = 400
	maxExcerpt  = 160
)

// Problem is one mistake, or one warning, at a place in a file.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Message string `json:"message"`
	Excerpt string `json:"excerpt,omitempty"`
}

// String prints "file:line:column: message", then the line with a mark under the column.
func (p Problem) String() string {
	s := fmt.Sprintf("%s:%d:%d: %s", text.Line(p.File), p.Line, p.Column, p.Message)
	if p.Excerpt == "" || p.Column > utf8.RuneCountInString(p.Excerpt)+1 {
		return s
	}
	return fmt.Sprintf("%s\n  | %s\n  | %s^", s, p.Excerpt, strings.Repeat(" ", p.Column-1))
}

// Problems is every mistake found in a file, in order.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Err returns the Problems recorded so far, or nil.
func (f *File) Err() error {
	if len(f.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(f.problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	return f.problems
}

func (f *File) problem(line, column int, message string) Problem {
	return Problem{
		File: f.name, Line: max(line, 1), Column: max(column, 1),
		Message: text.Line(text.Head(message, maxMessage)),
		Excerpt: text.Line(text.Head(f.line(line), maxExcerpt)),
	}
}

func (f *File) add(line, column int, message string) {
	if len(f.problems) == maxProblems {
		return
	}
	// A mistake under an anchor is met once for each alias.
	if p := f.problem(line, column, message); !slices.Contains(f.problems, p) {
		f.problems = append(f.problems, p)
	}
}

func (f *File) line(n int) string {
	if n < 1 || n > len(f.lines) {
		return ""
	}
	return f.lines[n-1]
}
