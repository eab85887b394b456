package yamlfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxSuggestion keeps long names out of a comparison that takes quadratic time.
const maxSuggestion = 256

// Entry is one key of a mapping, with its value.
type Entry struct {
	Name       string
	Key, Value Value
}

// Entries returns a mapping's entries in order, with "<<" merges applied. Null has none.
func (v Value) Entries() []Entry {
	if v.IsNull() {
		return nil
	}
	if !v.IsMap() {
		v.Fail(v.name + ` must hold "key: value" lines, with a space after each colon`)
		return nil
	}
	var own, merged []Entry
	firstLine := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key := v.file.value(pair[0], "a key")
		name := key.Text()
		value := v.file.value(pair[1], name)
		if key.node.ShortTag() == "!!merge" {
			sources := []Value{value}
			if value.IsList() {
				sources = value.List()
			}
			for _, source := range sources {
				merged = append(merged, source.Entries()...)
			}
		} else if line, twice := firstLine[name]; twice {
			key.Fail(fmt.Sprintf("%q is already set on line %d; keep one of the two", name, line))
		} else {
			firstLine[name] = key.node.Line
			own = append(own, Entry{name, key, value})
		}
	}
	for _, e := range merged {
		if _, set := firstLine[e.Name]; !set {
			firstLine[e.Name] = e.Key.node.Line
			own = append(own, e)
		}
	}
	return own
}

// Fields says how to read each key that a mapping may have.
type Fields map[string]func(Value)

// Hints says what to do about keys that are wrong in a known way.
type Hints map[string]string

// Fields reads a mapping, and refuses any other key. Keys that start with "x-"
// are skipped, so that anchors have somewhere to live. It reports whether the
// value was a mapping of known keys: if not, a missing key is no news.
func (v Value) Fields(fields Fields, hints Hints) bool {
	known := v.IsMap() || v.IsNull()
	for _, e := range v.Entries() {
		if read, ok := fields[e.Name]; ok {
			read(e.Value)
		} else if !strings.HasPrefix(e.Name, "x-") {
			known = false
			e.Key.Fail(unknown("key", "the keys at this indentation", e.Name, slices.Sorted(maps.Keys(fields)), hints))
		}
	}
	return known
}

// OneOf reads a scalar that must be among known. The noun says what those are.
func OneOf[T ~string](v Value, noun string, known []T, hints Hints) (T, bool) {
	s, ok := v.scalar()
	if !ok || slices.Contains(known, T(s)) {
		return T(s), ok
	}
	names := make([]string, len(known))
	for i, k := range known {
		names[i] = string(k)
	}
	v.Fail(unknown(noun, "the "+noun+"s", s, names, hints))
	return "", false
}

func unknown(noun, all, name string, known []string, hints Hints) string {
	if hint, ok := hints[name]; ok {
		return fmt.Sprintf("%q %s", name, hint)
	}
	if strings.Contains(name, "\u00a0") {
		return nonBreakingSpace
	}
	best, distance := "", min(3, len(name)/2+1)
	for _, k := range known {
		if len(name) > len(k)+distance || len(k) > min(len(name)+distance, maxSuggestion) {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(name), k); d < distance {
			best, distance = k, d
		}
	}
	if best != "" {
		return fmt.Sprintf("unknown %s %q; did you mean %q?", noun, name, best)
	}
	return fmt.Sprintf("unknown %s %q; %s are %s", noun, name, all, strings.Join(known, ", "))
}
