package logview

import (
	"fmt"
	"unicode"
	"unicode/utf8"
)

// draft is a line as it is being drawn.
type draft struct {
	text []byte
	runs []run
	// returned says that the cursor is back at the start, so that the next text takes the place of all this.
	returned bool
}

// run is the text from start up to the next run.
type run struct {
	start int
	style style
}

func (d *draft) clear() { d.text, d.runs, d.returned = d.text[:0], d.runs[:0], false }

func (d *draft) use(s style) {
	if d.returned {
		d.clear()
	}
	if len(d.runs) == 0 || d.runs[len(d.runs)-1].style != s {
		d.runs = append(d.runs, run{len(d.text), s})
	}
}

// addPlain adds text that is known to be inert.
func (d *draft) addPlain(p []byte, s style) {
	d.use(s)
	d.text = append(d.text, p...)
}

// add spells out whatever is not inert, as internal/text does.
func (d *draft) add(p []byte, s style) {
	const digits = "0123456789abcdef"
	d.use(s)
	for len(p) > 0 {
		r, n := utf8.DecodeRune(p)
		switch {
		case n == 1 && !plain[p[0]]:
			d.text = append(d.text, '\\', 'x', digits[p[0]>>4], digits[p[0]&15])
		case n > 1 && unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			d.text = fmt.Appendf(d.text, `\u%04x`, r)
		default:
			d.text = append(d.text, p[:n]...)
		}
		p = p[n:]
	}
}

func (d *draft) take(k kind, token []byte, s style) {
	switch {
	case k == char:
		d.add(token, s)
	case k == carriageReturn:
		d.returned = true
	case k == eraseLine, k == eraseToEnd && d.returned:
		d.clear()
	case k == backspace && !d.returned && len(d.text) > 0:
		_, n := utf8.DecodeLastRune(d.text)
		if d.text = d.text[:len(d.text)-n]; d.runs[len(d.runs)-1].start == len(d.text) {
			d.runs = d.runs[:len(d.runs)-1]
		}
	}
}

func (d *draft) spans() []Span {
	spans, text := make([]Span, len(d.runs)), string(d.text)
	for i := len(spans) - 1; i >= 0; i-- {
		r := d.runs[i]
		spans[i], text = r.style.span(text[r.start:]), text[:r.start]
	}
	return spans
}
