package preset

import (
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxDepth = 64
	// maxToken is the most that the decoder gets to see of one string, or of what lies between two.
	maxToken = 2 * maxURL
	// element stands in a path for any item of an array. No name is it, because clipping and decoding leave valid UTF-8.
	element = "\xff"
)

// walkJSON visits the values of a stream of JSON documents, down to a depth, in bounded memory.
// An object or an array is visited twice: with its first token, and with its last.
func walkJSON(r io.Reader, depth int, visit func(path []string, t jsontext.Token)) {
	d := jsontext.NewDecoder(&clipped{from: r}, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	path := make([]string, depth+1)
	for d.StackDepth() <= maxDepth {
		level := d.StackDepth()
		within, seen := d.StackIndex(level)
		t, err := d.ReadToken()
		if err != nil {
			return
		}
		switch kind := t.Kind(); {
		case kind == '}' || kind == ']':
			if level-1 <= depth {
				visit(path[:level-1], t)
			}
		case level > depth:
		case within == '{' && seen%2 == 0:
			path[level-1] = t.String()
		default:
			visit(path[:level], t)
			path[level] = element
		}
	}
}

// isPath reports whether path is want, in which "*" stands for any name.
func isPath(path []string, want ...string) bool {
	if len(path) != len(want) {
		return false
	}
	for i, name := range want {
		if name != path[i] && (name != "*" || path[i] == element) {
			return false
		}
	}
	return true
}

// clipped empties the tail of each long string, since the decoder holds a whole token in memory and a readme can have any size.
// A clipped string ends in DEL, which no URL may hold.
type clipped struct {
	from     io.Reader
	inString bool
	// escape counts the bytes that an escape still needs, and is -1 just after its backslash.
	escape   int
	length   int
	dropping bool
}

func (c *clipped) Read(p []byte) (kept int, err error) {
	for kept == 0 && err == nil && len(p) > 0 {
		var n int
		n, err = c.from.Read(p)
		for _, b := range p[:n] {
			c.length++
			switch {
			case c.escape < 0 && b == 'u':
				c.escape = 4
			case c.escape != 0:
				c.escape = max(c.escape-1, 0)
			case b == '"':
				c.inString, c.length, c.dropping = !c.inString, 0, false
			case !c.inString && (b == ',' || b == '}' || b == ']'):
				c.length = 0
			case !c.inString && c.length > maxToken:
				return kept, errors.New("a number or a gap is too long")
			case c.inString:
				if b == '\\' {
					c.escape = -1
				}
				if c.length > maxToken && !c.dropping {
					c.dropping, p[kept] = true, 0x7f
					kept++
				}
			}
			if !c.dropping {
				p[kept] = b
				kept++
			}
		}
	}
	return kept, err
}
