package audit

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	logChunk = 64 << 10
	// around is how much of its line a match is shown with, on each side.
	around = 120
	// maxColourCode is longer than any that sets all attributes and two true colours.
	maxColourCode = 96
	escape        = 0x1b
)

// findText returns the first place where a log has the needle, in any case and with colour codes left out.
// It holds a chunk of the log at a time, however long its lines are, and reads all of it unless there is a match.
func findText(ctx context.Context, log io.Reader, needle string) (*LogMatch, error) {
	want := appendFolded(nil, []byte(needle))
	// raw starts with the beginning of a colour code, if the last chunk ended in one. plain starts with the last chunk's end.
	var plain, folded []byte
	raw, line := make([]byte, 0, logChunk), int64(1)
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		n, err := log.Read(raw[len(raw):cap(raw)])
		last := errors.Is(err, io.EOF)
		if err != nil && !last {
			return nil, err
		}
		var rest []byte
		plain, rest = appendUncoloured(plain, raw[:len(raw)+n], last)
		raw = append(raw[:0], rest...)
		folded = appendFolded(folded[:0], plain)
		// A match near the chunk's end is found again with the next, which has the rest of its line.
		if at := bytes.Index(folded, want); at >= 0 && (last || at+len(want)+around <= len(plain)) {
			return &LogMatch{Line: line + int64(bytes.Count(plain[:at], []byte("\n"))), Text: excerpt(plain, at, at+len(want))}, nil
		} else if last {
			return nil, nil
		}
		done := max(len(plain)-len(want)-2*around-2*utf8.UTFMax, 0)
		line += int64(bytes.Count(plain[:done], []byte("\n")))
		plain = append(plain[:0], plain[done:]...)
	}
}

// appendUncoloured leaves unconverted the start of what may prove to be a colour code.
func appendUncoloured(out, p []byte, last bool) (plain, rest []byte) {
	for {
		at := bytes.IndexByte(p, escape)
		if at < 0 {
			return append(out, p...), nil
		}
		out, p = append(out, p[:at]...), p[at:]
		switch n, undecided := colourCode(p); {
		case undecided && !last:
			return out, p
		case n == 0:
			out, p = append(out, escape), p[1:]
		default:
			p = p[n:]
		}
	}
}

// colourCode returns the length of the code that p starts with, or 0. Grep's colours come with an erasure, and tput's with a character set.
func colourCode(p []byte) (n int, undecided bool) {
	const characterSet = "\x1b(B"
	if head := string(p[:min(len(p), len(characterSet))]); head == characterSet {
		return len(head), false
	} else if strings.HasPrefix(characterSet, head) {
		return 0, true
	} else if p[1] != '[' {
		return 0, false
	}
	for i := 2; i < min(len(p), maxColourCode); i++ {
		if c := p[i]; c == 'm' || c == 'K' {
			return i + 1, false
		} else if c < '0' || c > ';' {
			return 0, false
		}
	}
	return 0, len(p) < maxColourCode
}

// appendFolded lowers case, but for the few letters where that would move what follows.
func appendFolded(out, p []byte) []byte {
	start := len(out)
	out = append(out, p...)
	for i := start; i < len(out); i++ {
		if c := out[i]; c >= utf8.RuneSelf {
			r, n := utf8.DecodeRune(out[i:])
			if lower := unicode.ToLower(r); lower != r && utf8.RuneLen(lower) == n {
				utf8.EncodeRune(out[i:], lower)
			}
			i += n - 1
		} else if c-'A' <= 'Z'-'A' {
			out[i] += 'a' - 'A'
		}
	}
	return out
}

func excerpt(p []byte, start, end int) string {
	before, after := p[max(start-around, 0):start], p[end:min(end+around, len(p))]
	before = before[bytes.LastIndexAny(before, "\r\n")+1:]
	if stop := bytes.IndexAny(after, "\r\n"); stop >= 0 {
		after = after[:stop]
	}
	return text.Line(strings.ToValidUTF8(string(before), "") + string(p[start:end]) + strings.ToValidUTF8(string(after), ""))
}
