package starter

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// settings is as much of a TOML file as is needed here: each dotted key, with its value as written.
// A table has a key of its own, with no value.
type settings map[string]string

// tomlToken is a string of any of the four kinds, a comment, or else one sign or word.
var tomlToken = regexp.MustCompile(`(?s)"""(?:\\.|[^\\])*?"{3,5}|'''.*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#[^\n]*|[\w.-]+|[^ \t]`)

func readSettings(text string) settings {
	s := settings{}
	var table string
	var statement []string
	depth := 0
	for _, token := range tomlToken.FindAllString(text+"\n", -1) {
		switch token {
		case "[", "{":
			depth++
		case "]", "}":
			depth--
		}
		if token != "\n" && token[0] != '#' {
			statement = append(statement, token)
		}
		if token != "\n" || depth > 0 || len(statement) == 0 {
			continue
		}
		if equals := slices.Index(statement, "="); equals > 0 {
			s[table+dottedKey(statement[:equals])] = strings.Join(statement[equals+1:], "")
		} else if statement[0] == "[" {
			s[dottedKey(statement)], table = "", dottedKey(statement)+"."
		}
		statement = nil
	}
	return s
}

var keyMarks = strings.NewReplacer(`"`, "", "'", "", "[", "", "]", "")

func dottedKey(tokens []string) string { return keyMarks.Replace(strings.Join(tokens, "")) }

// text returns a string's value.
func (s settings) text(key string) string { return strings.Trim(s[key], `"'`) }

// keys returns, sorted, the first group of each key that matches.
func (s settings) keys(pattern string) []string {
	return captures("(?m)^"+pattern+"$", strings.Join(slices.Sorted(maps.Keys(s)), "\n"))
}
