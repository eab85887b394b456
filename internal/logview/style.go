package logview

import (
	"fmt"
	"strconv"
)

// colour is 0 for the default. Otherwise it has one of the two flags, and the value below that.
type colour uint32

const (
	themed colour = 1 << (24 + iota)
	exact
)

func rgb(r, g, b int) colour { return exact | colour(r<<16|g<<8|b) }

// indexed returns one of xterm's 256: the theme's sixteen, a cube of six levels, and 24 greys.
func indexed(n int) colour {
	levels := [6]int{0, 95, 135, 175, 215, 255}
	switch {
	case n < 16:
		return themed | colour(n)
	case n < 232:
		return rgb(levels[(n-16)/36], levels[(n-16)/6%6], levels[(n-16)%6])
	default:
		grey := 8 + 10*(n-232)
		return rgb(grey, grey, grey)
	}
}

func (c colour) String() string {
	switch {
	case c&themed != 0:
		return strconv.Itoa(int(c &^ themed))
	case c&exact != 0:
		return fmt.Sprintf("#%06x", uint32(c&^exact))
	default:
		return ""
	}
}

// style has no way to conceal text, or to make it blink.
type style struct {
	foreground, background                colour
	bold, dim, italic, underline, inverse bool
}

func (s style) span(text string) Span {
	return Span{text, s.foreground.String(), s.background.String(), s.bold, s.dim, s.italic, s.underline, s.inverse}
}

// parameters reads those of a sequence, which are digits between semicolons and colons.
type parameters struct {
	rest []byte
	// colon says that the last number has a part after it, and done that nothing is after it.
	colon, done bool
}

// next returns 256 for anything larger, and for a number past the end.
func (p *parameters) next() (n int) {
	if p.done {
		return 256
	}
	for i, c := range p.rest {
		if c > '9' {
			p.rest, p.colon = p.rest[i+1:], c == ':'
			return n
		}
		n = min(n*10+int(c-'0'), 256)
	}
	p.colon, p.done = false, true
	return n
}

// colour reads what follows 38 or 48, in either spelling. A mistake leaves c as it is.
func (p *parameters) colour(c *colour) {
	var v [5]int
	n := 0
	if p.colon {
		for ; p.colon && n < len(v); n++ {
			v[n] = p.next()
		}
		if n == 5 && v[0] == 2 { // with a colour space
			n = 1 + copy(v[1:], v[2:])
		}
	} else if v[0] = p.next(); v[0] == 5 {
		v[1], n = p.next(), 2
	} else if v[0] == 2 {
		v[1], v[2], v[3], n = p.next(), p.next(), p.next(), 4
	}
	switch {
	case max(v[1], v[2], v[3]) > 255:
	case v[0] == 5 && n == 2:
		*c = indexed(v[1])
	case v[0] == 2 && n == 4:
		*c = rgb(v[1], v[2], v[3])
	}
}

func (s *style) apply(sequence []byte) {
	for p := (parameters{rest: sequence[2 : len(sequence)-1]}); !p.done; {
		switch n := p.next(); {
		case n == 0:
			*s = style{}
		case n == 1:
			s.bold = true
		case n == 2:
			s.dim = true
		case n == 22:
			s.bold, s.dim = false, false
		case n == 3 || n == 23:
			s.italic = n == 3
		case n == 4 || n == 24:
			s.underline = n == 4 && (!p.colon || p.next() != 0)
		case n == 7 || n == 27:
			s.inverse = n == 7
		case n == 38:
			p.colour(&s.foreground)
		case n == 48:
			p.colour(&s.background)
		case n == 58: // of the underline
			p.colour(new(colour))
		case n == 39:
			s.foreground = 0
		case n == 49:
			s.background = 0
		case n >= 30 && n <= 37, n >= 90 && n <= 97:
			s.foreground = indexed(n%10 + n/90*8)
		case n >= 40 && n <= 47, n >= 100 && n <= 107:
			s.background = indexed(n%10 + n/100*8)
		}
		for p.colon {
			p.next()
		}
	}
}
