package logview

import (
	"bytes"
	"context"
	"io"
	"unicode"
	"unicode/utf8"
)

// A Match quotes this many characters before the place where it was found, and this many in all.
const quoteBefore, quoteLength = 60, 200

// Search returns up to limit lines, from a number on, whose text as it is shown has query, in any case. Text that
// spans a split counts for the line in which it ends. If ctx ends first, it returns what it has, and where to go on.
func (x *Index) Search(ctx context.Context, log io.ReaderAt, query string, from int64, limit int) (Found, error) {
	found, wanted := Found{Matches: []Match{}}, appendFolded(nil, []byte(query))
	if from < 1 || from > x.Lines() || len(wanted) == 0 {
		return found, nil
	}
	s, err := x.seek(log, max(from-1, 1))
	if err != nil {
		return found, err
	}
	var d draft
	var folded []byte
	for asked, end, last := s.offset, newline, x.Lines(); s.line < last && end != unfinished; {
		number, stop := s.line+1, len(found.Matches) >= limit
		if s.offset-asked >= bufferSize && number > from {
			asked, stop = s.offset, stop || ctx.Err() != nil
		}
		if stop {
			found.Next = max(number, from)
			break
		}
		if end, err = s.draw(&d); err != nil {
			return found, err
		}
		carried := len(folded)
		folded = appendFolded(folded, d.text)
		if at := bytes.Index(folded, wanted); at >= 0 && number >= from {
			found.Matches = append(found.Matches, Match{number, quote(d.text, utf8.RuneCount(folded[carried:max(at, carried)]))})
		}
		if end == split {
			folded = append(folded[:0], folded[max(len(folded)-len(wanted)+1, carried):]...)
		} else {
			folded = folded[:0]
			s.skipEmpty(bufferSize)
		}
	}
	return found, nil
}

// appendFolded gives one character for each, which is the same in whatever case that is.
func appendFolded(out, text []byte) []byte {
	start := len(out)
	out = append(out, text...)
	for i, c := range text {
		if c >= utf8.RuneSelf {
			out = out[:start+i]
			for _, r := range string(text[i:]) {
				out = utf8.AppendRune(out, unicode.ToLower(unicode.ToUpper(r)))
			}
			break
		} else if c-'A' <= 'Z'-'A' {
			out[start+i] = c + 'a' - 'A'
		}
	}
	return out
}

// quote returns the text around its character number at.
func quote(text []byte, at int) string {
	all := []rune(string(text))
	start := max(min(at-quoteBefore, len(all)-quoteLength), 0)
	end := min(start+quoteLength, len(all))
	quoted := string(all[start:end])
	if start > 0 {
		quoted = "…" + quoted
	}
	if end < len(all) {
		quoted += "…"
	}
	return quoted
}
