package text

import (
	"bytes"
	"io"
	"regexp"
	"unicode/utf8"
)

const (
	escape = 0x1b
	// maxSequence bounds what is held back or skipped as one sequence. What follows is text.
	maxSequence = 4096
)

var (
	// A control sequence, a string (OSC, DCS, APC, PM or SOS), or a plain escape. A byte that has no place in one ends it early.
	wholeSequence   = regexp.MustCompile(`^\x1b(\[[ -?]*[@-~]?|[\]P_^X][^\a\x1b\n]*(\a|\x1b\\)?|[ -/]*[0-~]?)`)
	partialSequence = regexp.MustCompile(`^\x1b(\[[ -?]*|[\]P_^X][^\a\x1b\n]*\x1b?|[ -/]*)$`)
	// drawing is all that shells, pagers and editors need. None of it makes a terminal answer, or reaches beyond its screen.
	drawing = regexp.MustCompile(`^\x1b(` +
		`\[[0-9;:]{0,64}m|\[([0-9]{0,4};)?[0-9]{0,4}[@A-HLMPSTXZbdfr]|\[[0-2]?[JK]|\[4[hl]|\[[su]|` +
		`\[\?((1|7|12|25|1049|2004);){0,4}(1|7|12|25|1049|2004)[hl]|[78DEM=>]|\([B0])$`)
)

// ScreenWriter lets a stranger's program draw on a terminal, and do no more. It drops every
// sequence but a few: among them clipboard access, titles, links, and all that asks for a report.
type ScreenWriter struct {
	w         io.Writer
	pending   []byte
	alternate bool
}

// NewScreenWriter returns a ScreenWriter that writes to w. Close undoes the modes that it let through.
func NewScreenWriter(w io.Writer) *ScreenWriter { return &ScreenWriter{w: w} }

func (s *ScreenWriter) Write(data []byte) (int, error) {
	var out []byte
	p := append(s.pending, data...) //nolint:gocritic // what is left of p goes back into pending
	for len(p) > 0 && utf8.FullRune(p) {
		_, n := utf8.DecodeRune(p)
		if c := p[0]; c == escape {
			head := p[:min(len(p), maxSequence)]
			if len(p) < maxSequence && partialSequence.Match(head) {
				break
			}
			n = len(wholeSequence.Find(head))
			out = s.appendSequence(out, p[:n])
		} else if c == '\a' || c == '\b' || c == '\t' || c == '\n' || c == '\r' {
			out = append(out, c)
		} else if c >= ' ' {
			out, _ = appendPlain(out, p[:n], true)
		}
		p = p[n:]
	}
	s.pending = bytes.Clone(p)
	if _, err := s.w.Write(out); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (s *ScreenWriter) appendSequence(out, sequence []byte) []byte {
	if !drawing.Match(sequence) {
		return out
	}
	if bytes.HasPrefix(sequence, []byte("\x1b[?")) && bytes.Contains(sequence, []byte("1049")) {
		s.alternate = sequence[len(sequence)-1] == 'h'
	}
	return append(out, sequence...)
}

// Close leaves the underlying writer open.
func (s *ScreenWriter) Close() error {
	// Scrolling region, colours, character set, insertion, keypad, cursor keys, pasting, wrapping and the cursor.
	reset := "\x1b7\x1b[r\x1b8\x1b[m\x1b(B\x1b[4l\x1b>\x1b[?1;12;2004l\x1b[?7;25h"
	if s.alternate {
		reset = "\x1b[?1049l" + reset
	}
	_, err := io.WriteString(s.w, reset)
	return err
}
