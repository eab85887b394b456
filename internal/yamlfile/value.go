package yamlfile

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// Value is one value in a File. Asked for a type that it does not have, it
// records a problem in the File and returns the zero value.
type Value struct {
	file *File
	node *yaml.Node
	name string // what messages call it
}

func (f *File) value(n *yaml.Node, name string) Value {
	for n.Alias != nil {
		n = n.Alias
	}
	return Value{f, n, name}
}

// Fail records a mistake at this value.
func (v Value) Fail(message string) { v.file.add(v.node.Line, v.node.Column, message) }

// Warning returns a remark on this value without recording it as a mistake.
func (v Value) Warning(message string) Problem {
	return v.file.problem(v.node.Line, v.node.Column, message)
}

// IsNull reports whether nothing was written, or YAML's null.
func (v Value) IsNull() bool { return isNull(v.node) }

// IsMap reports whether the value has keys.
func (v Value) IsMap() bool { return v.node.Kind == yaml.MappingNode }

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.node.Kind == yaml.SequenceNode }

// Text returns a scalar as it was typed.
func (v Value) Text() string {
	s, _ := v.scalar()
	return s
}

func (v Value) scalar() (string, bool) {
	n := v.node
	switch {
	case n.Kind != yaml.ScalarNode:
		v.Fail(v.name + ` must be a single value; put it in quotes if it starts with [ or {, or contains ": "`)
	case v.tagged():
		// YAML takes the "!" of "! grep x" for a tag and drops it, which would invert the command.
		v.Fail("YAML reads a leading ! as a tag and drops it; put the value in quotes")
	case strings.ContainsRune(n.Value, 0):
		v.Fail(v.name + " contains a NUL character; remove it")
	default:
		return n.Value, true
	}
	return "", false
}

// tagged reports whether the value was written with a tag other than !!str, past any anchor.
func (v Value) tagged() bool {
	at := position{v.node.Line, v.node.Column}
	written, marked := v.file.marks[at]
	if !marked {
		return false
	}
	written = strings.TrimLeft(strings.TrimPrefix(written, "&"+v.node.Anchor), " \t")
	v.file.marks[at] = written // so that no alias passes over the same spaces again
	return strings.HasPrefix(strings.TrimPrefix(written, "!!str"), "!")
}

// Parse reads a scalar with parse, and records its error.
func Parse[T any](v Value, parse func(string) (T, error)) (result T, ok bool) {
	s, ok := v.scalar()
	if !ok {
		return result, false
	}
	result, err := parse(s)
	if err != nil {
		v.Fail(v.name + ": " + err.Error())
	}
	return result, err == nil
}

// Int returns a whole number within the bounds.
func (v Value) Int(least, most int) int {
	n, _ := Parse(v, func(s string) (int, error) { return ParseInt(s, least, most) })
	return n
}

// ParseInt is Int for use with Parse.
func ParseInt(s string, least, most int) (int, error) {
	n, err := strconv.Atoi(strings.TrimSuffix(strings.TrimSpace(s), ".0"))
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%q must be a whole number from %d to %d", s, least, most)
	}
	return n, nil
}

// Bool reads true and false, on and off, yes and no.
func (v Value) Bool() bool {
	b, _ := Parse(v, ParseBool)
	return b
}

// ParseBool is Bool for use with Parse.
func ParseBool(s string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(s)) {
	case "true", "on", "yes":
		return true, nil
	case "false", "off", "no":
		return false, nil
	}
	return false, fmt.Errorf("%q must be true or false (on or off)", s)
}

// Size returns a size no smaller than least.
func (v Value) Size(least units.Size) units.Size {
	size, ok := Parse(v, units.ParseSize)
	if ok && size < least {
		v.Fail(fmt.Sprintf("%s must be at least %s", v.name, least))
	}
	return size
}

// Duration returns a positive length of time.
func (v Value) Duration() time.Duration {
	d, _ := Parse(v, units.ParseDuration)
	return d
}

// List returns a list's items. Null is an empty list, and a lone scalar a list of one.
func (v Value) List() []Value {
	switch {
	case v.IsNull():
		return nil
	case v.IsMap():
		v.Fail(v.name + ` must be a list; start each item with "- "`)
		return nil
	case !v.IsList():
		return []Value{v}
	}
	items := make([]Value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = v.file.value(n, "an item of "+v.name)
	}
	return items
}
