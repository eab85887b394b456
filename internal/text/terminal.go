// Package text keeps what strangers wrote inert, in a terminal and in Markdown.
package text

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	// Colour codes carry no information once they are inert, so they are dropped, not spelled out.
	colourCode        = regexp.MustCompile(`^\x1b\[[0-9;]{0,32}[mK]`)
	partialColourCode = regexp.MustCompile(`^\x1b(\[[0-9;]{0,32})?$`)
)

// Plain returns s with nothing that a terminal would act on. Tabs and newlines
// stay, a carriage return becomes a newline so that no line can overwrite
// another, and other control characters and invalid bytes are spelled out.
func Plain(s string) string {
	out, _ := appendPlain(nil, []byte(s), true)
	return string(out)
}

// Line is Plain for text that must also stay on one line.
func Line(s string) string {
	return strings.NewReplacer("\n", `\n`, "\t", " ").Replace(Plain(s))
}

// appendPlain converts p. Unless p is the last of its stream, it leaves
// unconverted a tail whose meaning depends on the bytes to come.
func appendPlain(out, p []byte, last bool) (converted, rest []byte) {
	for len(p) > 0 {
		if c := p[0]; c == '\n' || c == '\t' || (c >= ' ' && c < 0x7f) {
			out, p = append(out, c), p[1:]
			continue
		}
		if !last && (!utf8.FullRune(p) || string(p) == "\r" || (p[0] == 0x1b && partialColourCode.Match(p))) {
			break
		}
		r, n := utf8.DecodeRune(p)
		switch {
		case r == 0x1b && colourCode.Match(p):
			n = len(colourCode.Find(p))
		case r == '\r':
			if len(p) == 1 || p[1] != '\n' {
				out = append(out, '\n')
			}
		case n == 1:
			out = fmt.Appendf(out, `\x%02x`, p[0])
		case unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = append(out, p[:n]...)
		}
		p = p[n:]
	}
	return out, p
}

// PlainWriter applies Plain to a stream, wherever its writes are split.
type PlainWriter struct {
	w       io.Writer
	pending []byte
	out     []byte
}

// NewPlainWriter returns a PlainWriter that writes to w. Close flushes it.
func NewPlainWriter(w io.Writer) *PlainWriter { return &PlainWriter{w: w} }

func (w *PlainWriter) Write(p []byte) (int, error) {
	if err := w.convert(p, false); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close writes what was held back. It leaves the underlying writer open.
func (w *PlainWriter) Close() error { return w.convert(nil, true) }

func (w *PlainWriter) convert(p []byte, last bool) error {
	w.pending = append(w.pending, p...)
	var rest []byte
	w.out, rest = appendPlain(w.out[:0], w.pending, last)
	w.pending = append(w.pending[:0], rest...)
	if len(w.out) == 0 {
		return nil
	}
	_, err := w.w.Write(w.out)
	return err
}

// Head returns at most limit bytes from the start of s, in whole characters, marking a cut.
func Head(s string, limit int) string {
	const mark = "…"
	if len(s) <= limit {
		return s
	}
	end := max(limit-len(mark), 0)
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + mark
}

// Tail returns at most limit bytes from the end of s, in whole lines where it can.
func Tail(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	s = s[len(s)-limit:]
	if _, lines, ok := strings.Cut(s, "\n"); ok && lines != "" {
		return lines
	}
	for s != "" && !utf8.RuneStart(s[0]) {
		s = s[1:]
	}
	return s
}
