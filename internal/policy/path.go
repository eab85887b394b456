package policy

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

const (
	maxPattern = 512
	maxPath    = 4096
)

// Path is a request's path that every server reads as the same place, but for
// one thing: some take an encoded slash for a separator. It keeps both readings.
type Path struct{ kept, split []string }

// escape finds what a second round of decoding would change.
var escape = regexp.MustCompile(`%([0-9A-Fa-f]{2}|[uU][0-9A-Fa-f]{4})`)

// ParsePath reads a path as it travels on the wire, without its query. What one server would resolve
// and another would not is refused, never repaired: the path that was judged is the one that is sent.
func ParsePath(raw string) (Path, error) {
	rest, rooted := strings.CutPrefix(raw, "/")
	if !rooted {
		return Path{}, errors.New("it does not start with a slash")
	} else if len(raw) > maxPath {
		return Path{}, fmt.Errorf("it is longer than %d characters", maxPath)
	}
	var p Path
	for segment := range strings.SplitSeq(rest, "/") {
		decoded, err := url.PathUnescape(segment)
		if err != nil {
			return Path{}, errors.New("a % in it is not followed by two hex digits")
		}
		p.kept, p.split = append(p.kept, decoded), append(p.split, strings.Split(decoded, "/")...)
	}
	for i, segment := range p.split {
		if err := checkSegment(segment, i == len(p.split)-1); err != nil {
			return Path{}, err
		}
	}
	return p, nil
}

func checkSegment(s string, last bool) error {
	switch {
	case s == "" && !last:
		return errors.New("it has two slashes in a row")
	case s != "" && strings.Trim(s, ". ") == "":
		return errors.New("it has a part that is only dots")
	case !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl):
		return errors.New("it has a control character, or is not UTF-8")
	case strings.ContainsAny(s, `\;?#`):
		return errors.New(`it has one of \ ; ? #, at which some servers split a path`)
	case escape.MatchString(s):
		return errors.New("it is encoded twice")
	case strings.ContainsFunc(s, standsForSyntax):
		return errors.New("it has a character that some servers turn into a dot or a slash")
	}
	return nil
}

func standsForSyntax(r rune) bool {
	return r > unicode.MaxASCII && strings.ContainsAny(norm.NFKC.String(string(r)), `./\;?#% `)
}

// Segments returns the decoded parts of the path, with an encoded slash as a separator. A final slash gives an empty last part.
func (p Path) Segments() []string { return slices.Clone(p.split) }

// Below returns what is left of p under base, if it is there by both readings.
func (p Path) Below(base Path) (rest []string, ok bool) {
	cut := func(path, prefix []string) ([]string, bool) {
		if n := len(prefix) - 1; n >= 0 && prefix[n] == "" {
			prefix = prefix[:n]
		}
		if len(path) < len(prefix) || !slices.Equal(path[:len(prefix)], prefix) {
			return nil, false
		}
		return slices.Clone(path[len(prefix):]), true
	}
	if _, ok := cut(p.kept, base.kept); !ok {
		return nil, false
	}
	return cut(p.split, base.split)
}

// PathPattern matches paths, letter case included. "*" stands for any text
// within one part, and a part that is "**" for any number of parts.
type PathPattern struct {
	text string
	path Path
}

// ParsePathPattern reads a pattern such as /pub/**.
func ParsePathPattern(s string) (PathPattern, error) {
	s = strings.TrimSpace(s)
	path, err := ParsePath(s)
	switch {
	case len(s) > maxPattern:
		return PathPattern{}, fmt.Errorf("a path has at most %d characters; end it with /**", maxPattern)
	case strings.Contains(s, "://"):
		return PathPattern{}, fmt.Errorf("%q is a URL; write only the path, as in /pub/**", s)
	case !strings.HasPrefix(s, "/"):
		return PathPattern{}, fmt.Errorf("%q is not a path; start it with a slash, as in /pub/**", s)
	case strings.Contains(s, "?"):
		return PathPattern{}, fmt.Errorf("%q has a ?, and queries are not matched; write only the path, with * for any text", s)
	case strings.ContainsAny(s, "{}[]") || strings.Contains(s, ", ") || strings.Contains(s, ",/"):
		return PathPattern{}, fmt.Errorf("%q: the only wildcards are * and **; give each path its own item, and percent-encode these characters if they are meant", s)
	case strings.Contains(strings.ToLower(s), "%2a"):
		return PathPattern{}, fmt.Errorf("%q: a literal star cannot be matched alone; write *", s)
	case err != nil:
		return PathPattern{}, fmt.Errorf("%q can match no request, because %w; write the plain path", s, err)
	case slices.ContainsFunc(path.kept, func(part string) bool { return part != "**" && strings.Contains(part, "**") }):
		return PathPattern{}, fmt.Errorf("%q: ** stands alone between slashes, as in /pub/**/*.zip", s)
	}
	return PathPattern{s, path}, nil
}

// Match reports whether p matches by both of its readings.
func (t PathPattern) Match(p Path) bool {
	return t.text != "" && len(p.kept) > 0 && matchParts(t.path.kept, p.kept) && matchParts(t.path.split, p.split)
}

func matchParts(pattern, parts []string) bool {
	return matchWild(pattern, parts, "**", func(want, part string) bool {
		if !strings.Contains(want, "*") {
			return want == part
		}
		return matchWild([]byte(want), []byte(part), '*', func(a, b byte) bool { return a == b })
	})
}

// matchWild goes back only to the latest star, which keeps it from taking exponential time.
func matchWild[T comparable](pattern, items []T, star T, same func(want, item T) bool) bool {
	p, i, lastStar, resume := 0, 0, -1, 0
	for i < len(items) {
		switch {
		case p < len(pattern) && pattern[p] == star:
			lastStar, resume, p = p, i, p+1
		case p < len(pattern) && same(pattern[p], items[i]):
			p, i = p+1, i+1
		case lastStar >= 0:
			resume++
			p, i = lastStar+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(want T) bool { return want != star })
}

func (t PathPattern) String() string { return t.text }

// MarshalText writes the pattern as it was given.
func (t PathPattern) MarshalText() ([]byte, error) { return []byte(t.text), nil }

// UnmarshalText is ParsePathPattern.
func (t *PathPattern) UnmarshalText(b []byte) (err error) {
	*t, err = ParsePathPattern(string(b))
	return err
}
