package jobfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

const (
	maxMatrixNames   = 32
	maxMatrixValue   = 1024
	maxMatrixEntries = 256
	maxName          = 200

	// untrustedSuffix is what control adds to the names of some Checks. No job may pass for one of those.
	untrustedSuffix = " (untrusted)"
)

var matrixNamePattern = lazy.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,63}$`)

// matrix is the cells of one job. A job without a matrix has one cell, with no values.
type matrix struct {
	cells []cell
	axes  map[string][]string
	// names is every name that some cell has a value for.
	names map[string]bool
	// longest is the length of each name's longest value.
	longest map[string]int
	// broken means that a mistake was reported, so others that follow from it are no news.
	broken bool
}

type cell struct {
	values map[string]string
	// label is the values that go into the Check's name.
	label []string
	at    yamlfile.Value
}

func (c cell) name(key string) string {
	if c.label == nil {
		return key
	}
	return key + " (" + strings.Join(c.label, ", ") + ")"
}

func matrixVariable(name string) string {
	return "MATRIX_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

func printable(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}

func (m *matrix) fail(v yamlfile.Value, format string, args ...any) {
	m.broken = true
	v.Fail(fmt.Sprintf(format, args...))
}

// readMatrix makes the combinations of the axes, then applies exclude, then include.
func readMatrix(v yamlfile.Value, limit int) *matrix {
	m := &matrix{axes: map[string][]string{}, names: map[string]bool{}, longest: map[string]int{}}
	if !v.IsMap() {
		m.fail(v, `a matrix holds names, each with a list of values, as in "matrix: {go: [1.25, 1.26]}"`)
		return m
	}
	var include, exclude []yamlfile.Value
	size := 1
	for _, e := range v.Entries() {
		switch e.Name {
		case "include":
			include = m.readEntries(e)
		case "exclude":
			exclude = m.readEntries(e)
		case "fail-fast", "max-parallel":
			m.fail(e.Key, "%q is from GitHub Actions; every cell runs to its end, as soon as there is room, so remove it", e.Name)
		default:
			m.readAxis(e, limit)
			if size *= max(len(m.axes[e.Name]), 1); size > limit {
				m.fail(e.Key, "this matrix has more combinations than the %d jobs that a commit may have (limits.jobs_per_commit); use fewer values", limit)
				return m
			}
		}
	}
	if m.broken {
		return m
	}
	m.combine(v)
	for _, entry := range exclude {
		m.exclude(entry)
	}
	combinations := len(m.cells)
	for _, entry := range include {
		m.include(entry, combinations)
	}
	for _, c := range m.cells {
		for name, value := range c.values {
			m.longest[name] = max(m.longest[name], len(value))
		}
	}
	if len(m.cells) == 0 && !m.broken {
		m.fail(v, "this matrix is empty; give it a name with a list of values, or remove it")
	}
	return m
}

func (m *matrix) readEntries(e yamlfile.Entry) []yamlfile.Value {
	items := e.Value.List()
	m.broken = m.broken || e.Value.IsMap()
	if len(items) > maxMatrixEntries {
		m.fail(items[maxMatrixEntries], "%s may have %d entries; use fewer", e.Name, maxMatrixEntries)
		return nil
	}
	for _, item := range items {
		if !item.IsMap() || len(item.Entries()) == 0 {
			m.fail(item, `an entry of %s is written "- {NAME: VALUE}"`, e.Name)
		}
	}
	return items
}

func (m *matrix) readAxis(e yamlfile.Entry, limit int) {
	if !m.addName(e) {
		return
	}
	items := e.Value.List()
	if m.broken = m.broken || e.Value.IsMap(); len(items) == 0 && !e.Value.IsMap() {
		m.fail(e.Key, "%q has no values; list some, or remove it", e.Name)
	}
	for _, item := range items[:min(len(items), limit+1)] {
		value, ok := m.readValue(item)
		if ok && slices.Contains(m.axes[e.Name], value) {
			m.fail(item, "%q is in this list twice; keep one", value)
		}
		m.axes[e.Name] = append(m.axes[e.Name], value)
	}
}

func (m *matrix) addName(e yamlfile.Entry) bool {
	switch {
	case m.names[e.Name]:
		return true
	case !matrixNamePattern().MatchString(e.Name):
		m.fail(e.Key, "a name in a matrix is up to 64 letters, digits, hyphens and underscores, and starts with a letter; rename it")
		return false
	case len(m.names) == maxMatrixNames:
		m.fail(e.Key, "a matrix may have %d names; use fewer", maxMatrixNames)
		return false
	}
	for other := range m.names {
		if matrixVariable(other) == matrixVariable(e.Name) {
			m.fail(e.Key, "%q and %q would both be %s; spell them alike, or rename one", other, e.Name, matrixVariable(other))
			return false
		}
	}
	m.names[e.Name] = true
	return true
}

func (m *matrix) readValue(v yamlfile.Value) (string, bool) {
	if v.IsMap() || v.IsList() {
		m.fail(v, `a value in a matrix is plain text; to set several together, list them under "include"`)
		return "", false
	}
	value, ok := yamlfile.Parse(v, func(s string) (string, error) {
		switch {
		case len(s) > maxMatrixValue:
			return "", fmt.Errorf("a value in a matrix is at most %d bytes; put this in a file", maxMatrixValue)
		case !printable(s):
			return "", fmt.Errorf("%q must be one line of visible characters; remove the others", s)
		case strings.Contains(s, "${{"):
			return "", fmt.Errorf("%q is an expression, and a matrix holds plain text; write the value out", s)
		}
		return s, nil
	})
	m.broken = m.broken || !ok
	return value, ok
}

func (m *matrix) combine(at yamlfile.Value) {
	if len(m.axes) == 0 {
		return
	}
	m.cells = []cell{{values: map[string]string{}, at: at}}
	for _, axis := range slices.Sorted(maps.Keys(m.axes)) {
		var next []cell
		for _, c := range m.cells {
			for _, value := range m.axes[axis] {
				values := maps.Clone(c.values)
				values[axis] = value
				next = append(next, cell{values, append(slices.Clip(c.label), value), at})
			}
		}
		m.cells = next
	}
}

func (m *matrix) exclude(entry yamlfile.Value) {
	want := map[string]string{}
	for _, e := range entry.Entries() {
		value, ok := m.readValue(e.Value)
		switch values, isAxis := m.axes[e.Name]; {
		case !isAxis:
			m.fail(e.Key, "this matrix has no axis %q to exclude from; its axes are: %s", e.Name, strings.Join(slices.Sorted(maps.Keys(m.axes)), ", "))
		case ok && !slices.Contains(values, value):
			m.fail(e.Value, "%s has no value %q to exclude; its values are: %s", e.Name, value, strings.Join(values, ", "))
		}
		want[e.Name] = value
	}
	if m.broken {
		return
	}
	if m.cells = slices.DeleteFunc(m.cells, func(c cell) bool { return m.agrees(c, want) }); len(m.cells) == 0 {
		m.fail(entry, "with this entry, exclude leaves no combination; remove it")
	}
}

// include adds an entry's values to each combination whose axes it agrees with. If there is none, the entry is a cell of its own.
func (m *matrix) include(entry yamlfile.Value, combinations int) {
	values := map[string]string{}
	for _, e := range entry.Entries() {
		if m.addName(e) {
			values[e.Name], _ = m.readValue(e.Value)
		}
	}
	added := false
	for _, c := range m.cells[:combinations] {
		if m.agrees(c, values) {
			maps.Copy(c.values, values)
			added = true
		}
	}
	if added {
		return
	}
	var ofAxes, others []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if _, isAxis := m.axes[name]; isAxis {
			ofAxes = append(ofAxes, values[name])
		} else {
			others = append(others, values[name])
		}
	}
	m.cells = append(m.cells, cell{values, append(ofAxes, others...), entry})
}

// agrees reports whether c has these values, as far as they are for axes.
func (m *matrix) agrees(c cell, values map[string]string) bool {
	for name, value := range values {
		if _, isAxis := m.axes[name]; isAxis && c.values[name] != value {
			return false
		}
	}
	return true
}

// checkNames refuses cells whose Checks could be taken for each other, or for one of Firebreak's own.
// A key has no bracket or colon, so cells of different jobs cannot meet.
func (m *matrix) checkNames(key string) {
	seen := map[string]bool{}
	for _, c := range m.cells {
		name := c.name(key)
		switch {
		case m.broken:
		case len(name) > maxName:
			m.fail(c.at, `a Check's name is at most %d bytes; keep the axes' values short, and add long ones with "include": %q`, maxName, name)
		case strings.HasSuffix(strings.ToLower(name), untrustedSuffix):
			m.fail(c.at, "Firebreak keeps names that end in%s for itself; change the value in %q", untrustedSuffix, name)
		case seen[name]:
			m.fail(c.at, "two cells would both be named %q; remove one, or change a value", name)
		}
		seen[name] = true
	}
}
