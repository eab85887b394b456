// Package annotate finds the places in a commit that a job's output points at.
//
// The log and the JUnit files are a hostile job's. They are read as streams or
// in bounded memory, and a path in them counts only if the commit has it.
package annotate

import (
	"cmp"
	"hash/maphash"
	"io"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	maxAnnotations = 200
	// GitHub takes 64 KB of message, but 50 annotations share one request.
	maxMessage = 4096
	maxTitle   = 255
	// maxSeen bounds the memory for telling repeats. Past it, a repeat is counted as left out.
	maxSeen = 1 << 17
)

// Level is how bad an annotation is.
type Level string

// The levels, as GitHub names them.
const (
	Notice  Level = "notice"
	Warning Level = "warning"
	Failure Level = "failure"
)

// Annotation is a remark on a place in a file, as GitHub's Checks API takes it.
type Annotation struct {
	Path        string `json:"path"`
	StartLine   int    `json:"start_line"`
	EndLine     int    `json:"end_line"`
	StartColumn int    `json:"start_column,omitempty"`
	EndColumn   int    `json:"end_column,omitempty"`
	Level       Level  `json:"annotation_level"`
	Title       string `json:"title,omitempty"`
	Message     string `json:"message"`
}

// Collect reads a job's raw output and a tar stream of its JUnit files, either
// of which may be nil. files lists the paths in the commit, and is called only if something names one.
//
// It returns at most 200 annotations, failures first and otherwise in the order
// that they appeared, and how many more there were. An input that breaks off
// gives what was found until then.
func Collect(log, junitTar io.Reader, files func() []string) (found []Annotation, leftOut int) {
	c := newCollector(files)
	if log != nil {
		c.readLog(log)
	}
	if junitTar != nil {
		c.readJUnitTar(junitTar, maxJUnit)
	}
	for _, a := range slices.Concat(c.kept[Failure], c.kept[Warning], c.kept[Notice]) {
		switch a = a.plain(); {
		case slices.Contains(found, a):
		case len(found) == maxAnnotations:
			c.leftOut++
		default:
			found = append(found, a)
		}
	}
	return found, c.leftOut
}

type collector struct {
	tree    *tree
	kept    map[Level][]Annotation
	seen    map[uint64]bool
	seed    maphash.Seed
	leftOut int
}

func newCollector(files func() []string) *collector {
	return &collector{tree: &tree{files: files}, kept: map[Level][]Annotation{}, seen: map[uint64]bool{}, seed: maphash.MakeSeed()}
}

// add records a, unless it has no path.
func (c *collector) add(a Annotation) {
	if a.Path == "" {
		return
	}
	id := maphash.Comparable(c.seed, a)
	if c.seen[id] {
		return
	}
	room := len(c.kept[a.Level]) < maxAnnotations
	if room || len(c.seen) < maxSeen {
		c.seen[id] = true
	}
	if !room {
		c.leftOut++
		return
	}
	c.kept[a.Level] = append(c.kept[a.Level], a)
}

func (a Annotation) plain() Annotation {
	a.Title = text.Head(strings.TrimSpace(text.Line(a.Title)), maxTitle)
	a.Message = cmp.Or(text.Head(strings.TrimSpace(text.Plain(a.Message)), maxMessage), a.Title, string(a.Level))
	return a
}

// place is a line, and perhaps a column, in a file.
type place struct {
	path         string
	line, column int
}

func (p place) annotation(level Level, title, message string) Annotation {
	line := max(p.line, 1)
	return Annotation{p.path, line, line, p.column, p.column, level, title, message}
}

// cutNumber reads the digits that s starts with. None, or too many for GitHub, give zero.
func cutNumber(s string) (n int, rest string) {
	i := 0
	for ; i < len(s) && s[i] >= '0' && s[i] <= '9'; i++ {
		if i == 9 {
			return 0, s
		}
		n = n*10 + int(s[i]-'0')
	}
	return n, s[i:]
}

// number reads a line or column. Anything else is zero.
func number(s string) int {
	if n, rest := cutNumber(strings.TrimSpace(s)); rest == "" {
		return n
	}
	return 0
}

// cutPlace reads "path:line" or "path:line:column" from the start of s.
func cutPlace(s string) (p place, rest string, ok bool) {
	p.path, rest, _ = strings.Cut(s, ":")
	if p.line, rest = cutNumber(rest); p.line == 0 {
		return p, "", false
	}
	if after, more := strings.CutPrefix(rest, ":"); more {
		if p.column, after = cutNumber(after); p.column > 0 {
			rest = after
		}
	}
	return p, rest, true
}

// draft is an annotation whose message may go on over the next lines.
type draft struct {
	at      place
	level   Level
	title   string
	message []byte
}

func (d *draft) extend(line string) {
	if room := maxMessage - len(d.message); room > 0 {
		d.message = append(append(d.message, '\n'), line[:min(len(line), room+1)]...)
	}
}

func (d *draft) annotation() Annotation { return d.at.annotation(d.level, d.title, string(d.message)) }
