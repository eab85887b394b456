package starter

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// settings has each dotted key of a TOML file, with its value as text. A table has a key of its own, with no value.
type settings map[string]string

// readSettings gives none for a file with a mistake, which the project's own tools will explain better.
func readSettings(text string) settings {
	s, table := settings{}, map[string]any{}
	if toml.Unmarshal([]byte(text), &table) == nil {
		s.add("", table)
	}
	return s
}

func (s settings) add(prefix string, table map[string]any) {
	for key, value := range table {
		if inner, ok := value.(map[string]any); ok {
			s[prefix+key] = ""
			s.add(prefix+key+".", inner)
		} else {
			s[prefix+key] = fmt.Sprint(value)
		}
	}
}

// keys returns, sorted, the first group of each key that matches.
func (s settings) keys(pattern string) []string {
	return captures("(?m)^"+pattern+"$", strings.Join(slices.Sorted(maps.Keys(s)), "\n"))
}
