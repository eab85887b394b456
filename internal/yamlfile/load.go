// Package yamlfile reads YAML that people wrote, and that strangers may have.
//
// Scalars stay the text that was typed until the caller asks for a type, so
// "run: true" is a command and "1.10" keeps its zero. Nesting and aliases are
// bounded. Every mistake is collected, with its line and column.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

const (
	maxDepth = 32
	// maxNodes and maxText bound a document after its aliases are expanded.
	maxNodes = 200_000
	maxText  = 8 << 20

	nonBreakingSpace = "this line has a non-breaking space; replace it with a plain one"
)

// File is a parsed document and the problems found in it so far.
type File struct {
	name     string
	lines    []string
	root     *yaml.Node
	problems Problems
	// marks holds the rest of the line from each ! and &. Finding a column anew for every value would take quadratic time.
	marks map[position]string
}

type position struct{ line, column int }

// Load parses data. The error, if any, is Problems.
func Load(name string, data []byte) (*File, error) {
	f := &File{name: name, marks: map[position]string{}}
	text := f.decode(data)
	if len(f.problems) == 0 {
		f.parse(text)
	}
	if len(f.problems) == 0 {
		f.checkBounds(f.root, 0, &budget{maxNodes, maxText})
	}
	return f, f.Err()
}

// Root returns the document's top value, which is null in an empty file.
func (f *File) Root() Value { return f.value(f.root, "the file") }

func (f *File) parse(text []byte) {
	f.root = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: 1, Column: 1}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for seen := false; ; {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			f.syntaxError(err)
			return
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
		case seen:
			f.add(doc.Line, 1, "a second document starts here; remove the --- line and merge the two")
			return
		default:
			f.root, seen = doc.Content[0], true
		}
	}
}

func (f *File) syntaxError(err error) {
	var load *yaml.LoadError
	if !errors.As(err, &load) {
		f.add(1, 1, "not valid YAML: "+err.Error())
		return
	}
	at := load.Mark
	// These are noticed where the text ends or moves on, but were caused where the construct began.
	for _, late := range []string{"end of stream", "expected ':'", "expected ','", "alphabetic or numeric"} {
		if strings.Contains(load.Message, late) && load.ContextMark.Line > 0 {
			at = load.ContextMark
		}
	}
	line := f.line(at.Line)
	if tab := strings.IndexByte(line, '\t'); tab >= 0 && strings.Trim(line[:tab], " ") == "" {
		f.add(at.Line, tab+1, "YAML does not allow tabs for indentation; use spaces")
		return
	}
	// YAML takes a non-breaking space for a letter, and often stumbles only on the next line.
	for n := at.Line - 1; n <= at.Line; n++ {
		if before, _, found := strings.Cut(f.line(n), "\u00a0"); found {
			f.add(n, utf8.RuneCountInString(before)+1, nonBreakingSpace)
			return
		}
	}
	f.add(at.Line, at.Column, fmt.Sprintf("%s; %s", load.Message, syntaxFix(load.Message, line)))
}

func syntaxFix(message, line string) string {
	has := func(s string) bool { return strings.Contains(message, s) }
	switch {
	case strings.HasPrefix(line, "<<<<<<<") || strings.HasPrefix(line, "======="):
		return "resolve the merge conflict"
	case strings.HasPrefix(line, "```"):
		return "remove the Markdown fence around the file"
	case has("alphabetic or numeric") || (has("anchor") && strings.Contains(line, "*.")):
		return `put a value that starts with * in quotes, as in "*.example.test"`
	case has("anchor"):
		return "define the anchor with & above its first use, or put the value in quotes"
	case has("mapping values"):
		return `if the value contains ": ", put it in quotes; otherwise check the indentation, and the colon on the line above`
	case has("end of stream"):
		return "close the quote that opens here"
	case has("expected ':'"):
		return "write it as key: value, with a space after the colon"
	case has("expected ','"):
		return "close the bracket that opens here, or quote the value"
	case has("escape"):
		return "use single quotes around text with backslashes"
	case has("cannot start any token"):
		return "put the value in quotes"
	default:
		return "check that this line is indented like its neighbours, and that a value with quotes or brackets is quoted as a whole"
	}
}

type budget struct{ nodes, text int }

// checkBounds walks the document as its readers will, through aliases. A cycle runs into the depth limit.
func (f *File) checkBounds(n *yaml.Node, depth int, left *budget) bool {
	left.nodes--
	left.text -= len(n.Value)
	switch {
	case depth > maxDepth:
		f.add(n.Line, n.Column, fmt.Sprintf("nested more than %d levels deep; flatten it, and check that no anchor contains its own alias", maxDepth))
		return false
	case left.nodes < 0 || left.text < 0:
		f.add(n.Line, n.Column, fmt.Sprintf("aliases expand to more than %d values or %d MiB; use fewer", maxNodes, maxText>>20))
		return false
	case n.Alias != nil:
		return f.checkBounds(n.Alias, depth+1, left)
	}
	for _, child := range n.Content {
		if !f.checkBounds(child, depth+1, left) {
			return false
		}
	}
	return true
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
