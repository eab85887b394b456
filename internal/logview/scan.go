package logview

import "io"

const (
	// maxWidth is how many bytes a line has, after its last carriage return, before it goes on in the next.
	maxWidth = 4 << 10
	// maxLength is the same for all its bytes. It is more, so that a progress bar stays one line for a good while.
	maxLength  = 256 << 10
	bufferSize = 64 << 10
)

var plain = func() (is [256]bool) {
	for c := range is {
		is[c] = c == '\t' || (c >= ' ' && c <= '~')
	}
	return is
}()

// place is a point between two tokens, with all that reading on from it takes.
type place struct {
	offset int64
	// line counts the lines that have ended.
	line          int64
	width, length int
	style         style
}

// ending is how a line ends.
type ending int

const (
	// unfinished is at the end of the bytes that there are.
	unfinished ending = iota
	newline
	split
)

// advance reads p up to the end of the line, which it draws on d unless that is nil. Where a line
// ends depends only on the bytes up to there and the next token, so no later byte can renumber it.
func (at *place) advance(p []byte, d *draft) (read int, end ending) {
	for read < len(p) && end == unfinished {
		rest := p[read:]
		if rest[0] == '\n' {
			read, end = read+1, newline
			break
		}
		n, room := 0, min(maxWidth-at.width, maxLength-at.length, len(rest))
		for n < room && plain[rest[n]] {
			n++
		}
		k := char
		if n > 0 && d != nil {
			d.addPlain(rest[:n], at.style)
		} else if n == 0 {
			if k, n = lex(rest); k == partial {
				break
			}
			if at.length >= maxLength || (k == char && at.width >= maxWidth) {
				end = split
				break
			}
			if k == setStyle {
				at.style.apply(rest[:n])
			} else if d != nil {
				d.take(k, rest[:n], at.style)
			}
		}
		if read, at.length, at.width = read+n, at.length+n, at.width+n; k == carriageReturn {
			at.width = 0
		}
	}
	if at.offset += int64(read); end != unfinished {
		at.line, at.width, at.length = at.line+1, 0, 0
	}
	return read, end
}

// scanner reads lines from a place up to size.
type scanner struct {
	place
	log  io.ReaderAt
	size int64
	// ahead is the part of buffer that has not been read.
	buffer, ahead []byte
}

func newScanner(log io.ReaderAt, size int64, from place) *scanner {
	return &scanner{place: from, log: log, size: size, buffer: make([]byte, min(bufferSize, size-from.offset))}
}

// next reads a line. If that is unfinished, ahead has the part of a token that the log ends with.
func (s *scanner) next(d *draft) (ending, error) {
	for {
		n, end := s.advance(s.ahead, d)
		if s.ahead = s.ahead[n:]; end != unfinished || s.offset+int64(len(s.ahead)) == s.size {
			return end, nil
		}
		s.ahead = s.buffer[:min(int64(len(s.buffer)), s.size-s.offset)]
		if n, err := s.log.ReadAt(s.ahead, s.offset); n < len(s.ahead) {
			return unfinished, err
		}
	}
}

// draw is next for a line that is to be shown.
func (s *scanner) draw(d *draft) (ending, error) {
	d.clear()
	end, err := s.next(d)
	if err == nil && end == unfinished && len(s.ahead) > 0 {
		d.add(s.ahead, s.style)
	}
	return end, err
}

// skipEmpty passes up to most empty lines, faster than next would. It is for the start of a line.
func (s *scanner) skipEmpty(most int64) {
	n, ahead := 0, s.ahead[:min(int64(len(s.ahead)), most)]
	for n < len(ahead) && ahead[n] == '\n' {
		n++
	}
	s.ahead, s.offset, s.line = s.ahead[n:], s.offset+int64(n), s.line+int64(n)
}
