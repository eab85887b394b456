package jobfile

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/firebreak-ci/firebreak/internal/lazy"
)

const (
	maxPatterns  = 100
	maxPattern   = 255
	maxWildcards = 16
)

var classPattern = lazy.MustCompile(`^\[((?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[A-Za-z0-9_.])+)\]`)

// pattern is a filter of branches, tags or paths, in the dialect of GitHub
// Actions. That is no glob: "**.js" crosses folders, and ? and + repeat what
// stands before them.
type pattern struct {
	source         string
	negated        bool
	prefix, suffix string
	parts          []part
}

type partKind int

const (
	literal  partKind = iota
	class             // one of the bytes in text
	star              // anything but a slash
	anything          // **
	folders           // **/, which may be no folder at all
)

type part struct {
	kind               partKind
	text               string
	optional, repeated bool
}

func (p part) plain() bool { return p.kind == literal && !p.optional && !p.repeated }

func compilePattern(s string) (pattern, error) {
	var p pattern
	rest, negated := strings.CutPrefix(s, "!")
	switch {
	case rest == "":
		return p, errors.New("this pattern is empty; fill it in or remove it")
	case len(s) > maxPattern:
		return p, fmt.Errorf("a pattern is at most %d bytes; shorten it with a wildcard", maxPattern)
	case !printable(s):
		return p, errors.New("a pattern is one line of visible characters; write several as a list")
	}
	var parts []part
	for rest != "" {
		next, size, err := nextPart(rest, len(parts) == 0 || parts[len(parts)-1].kind == folders || parts[len(parts)-1].text == "/")
		if err != nil {
			return p, err
		}
		parts, rest = append(parts, next), rest[size:]
	}
	wildcards := 0
	for _, next := range parts {
		last := len(p.parts) - 1
		switch {
		case !next.plain():
			wildcards++
			p.parts = append(p.parts, next)
		case last < 0:
			p.prefix += next.text
		case p.parts[last].plain():
			p.parts[last].text += next.text
		default:
			p.parts = append(p.parts, next)
		}
	}
	if wildcards > maxWildcards {
		return p, fmt.Errorf("a pattern may have %d wildcards; split it", maxWildcards)
	}
	if last := len(p.parts) - 1; last >= 0 && p.parts[last].plain() {
		p.suffix, p.parts = p.parts[last].text, p.parts[:last]
	}
	p.source, p.negated = s, negated
	return p, nil
}

// nextPart reads one wildcard or character, with any ? or + after it.
func nextPart(s string, startsName bool) (p part, size int, err error) {
	switch {
	case startsName && strings.HasPrefix(s, "**/"):
		return part{kind: folders}, 3, nil
	case strings.HasPrefix(s, "**"):
		return part{kind: anything}, 2, nil
	case s[0] == '*':
		return part{kind: star}, 1, nil
	case s[0] == '?' || s[0] == '+':
		return p, 0, fmt.Errorf(`%c repeats the character or [class] before it, and here there is none; write \%[1]c for the sign itself`, s[0])
	case s[0] == '{' && strings.Contains(s, ","):
		return p, 0, errors.New("filters have no {a,b}; write one pattern for each")
	case s == `\`:
		return p, 0, errors.New("this pattern ends in a backslash; remove it")
	case s[0] == '\\':
		_, size = utf8.DecodeRuneInString(s[1:])
		size++
		p.text = s[1:size]
	case s[0] == '[':
		m := classPattern().FindStringSubmatch(s)
		if m == nil {
			return p, 0, errors.New(`[ starts a class of letters and digits, such as [0-9a-f]; write \[ for the bracket itself`)
		}
		p.kind, size = class, len(m[0])
		if p.text, err = classBytes(m[1]); err != nil {
			return p, 0, err
		}
	default:
		_, size = utf8.DecodeRuneInString(s)
		p.text = s[:size]
	}
	p.optional, p.repeated = strings.HasPrefix(s[size:], "?"), strings.HasPrefix(s[size:], "+")
	if p.optional || p.repeated {
		size++
	}
	return p, size, nil
}

func classBytes(s string) (string, error) {
	var members []byte
	for s != "" {
		low, high, size := s[0], s[0], 1
		if len(s) > 2 && s[1] == '-' {
			high, size = s[2], 3
		}
		if low > high {
			return "", fmt.Errorf("the range %s runs backwards; swap its ends", s[:size])
		}
		for c := low; c <= high; c++ {
			if !strings.Contains(string(members), string(c)) {
				members = append(members, c)
			}
		}
		s = s[size:]
	}
	return string(members), nil
}

// matcher matches without backtracking, and counts its steps.
type matcher struct {
	steps    int
	from, to []bool
}

// selects applies patterns in order: the last one that matches decides.
func (m *matcher) selects(patterns []pattern, name string) bool {
	for i := len(patterns) - 1; i >= 0; i-- {
		if m.matches(&patterns[i], name) {
			return !patterns[i].negated
		}
	}
	return false
}

func (m *matcher) matches(p *pattern, name string) bool {
	m.steps++
	s, hasPrefix := strings.CutPrefix(name, p.prefix)
	s, hasSuffix := strings.CutSuffix(s, p.suffix)
	if !hasPrefix || !hasSuffix {
		return false
	}
	if len(m.from) <= len(s) {
		m.from, m.to = make([]bool, len(s)+1), make([]bool, len(s)+1)
	}
	from, to := m.from[:len(s)+1], m.to[:len(s)+1]
	clear(from)
	from[0] = true
	for _, part := range p.parts {
		m.steps += len(from)
		part.advance(s, from, to)
		from, to = to, from
	}
	return from[len(s)]
}

// advance marks in to each offset of s where p can end, if it starts at one marked in from.
func (p part) advance(s string, from, to []bool) {
	started := false
	for i := range to {
		switch p.kind {
		case star:
			to[i] = from[i] || (i > 0 && to[i-1] && s[i-1] != '/')
		case anything:
			to[i] = from[i] || (i > 0 && to[i-1])
		case folders:
			to[i] = from[i] || (started && s[i-1] == '/')
			started = started || from[i]
		case class:
			to[i] = (p.optional && from[i]) || (i > 0 && (from[i-1] || (p.repeated && to[i-1])) && strings.IndexByte(p.text, s[i-1]) >= 0)
		case literal:
			at := i - len(p.text)
			to[i] = (p.optional && from[i]) || (at >= 0 && (from[at] || (p.repeated && to[at])) && s[at:i] == p.text)
		}
	}
}
