package annotate

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
)

const (
	// maxLine is how much of a line is read. The rest is skipped.
	maxLine = 16 << 10
	escape  = 0x1b
	// stepMark starts the line that the log has before each step's output.
	stepMark = "==> "
)

func (c *collector) readLog(r io.Reader) {
	commands, compilers, tests := commandReader{collector: c}, compilerReader{collector: c}, goTestReader{collector: c}
	eachLine(r, func(line string) {
		if strings.HasPrefix(line, stepMark) {
			compilers.flush()
			tests.endPackage("", false)
		}
		if commands.read(line) {
			return
		}
		compilers.read(line)
		tests.read(line)
	})
	compilers.flush()
	tests.endPackage("", false)
}

// eachLine calls f with each line that is not empty, without colour. A carriage return ends a line too, as after a progress bar.
func eachLine(r io.Reader, f func(string)) {
	in := bufio.NewReaderSize(r, maxLine)
	var line []byte
	emit := func() {
		if line = withoutColour(line); len(line) > 0 {
			f(string(line))
		}
		line = line[:0]
	}
	for {
		chunk, err := in.ReadSlice('\n')
		for rest, more := bytes.TrimSuffix(chunk, []byte{'\n'}), true; more && len(rest) > 0; {
			var piece []byte
			piece, rest, more = bytes.Cut(rest, []byte{'\r'})
			if line = append(line, piece[:min(len(piece), maxLine-len(line))]...); more {
				emit()
			}
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if emit(); err != nil {
			return
		}
	}
}

// withoutColour removes, in place, the sequences that colour text or make it a link.
func withoutColour(p []byte) []byte {
	first := bytes.IndexByte(p, escape)
	if first < 0 {
		return p
	}
	out := p[:first]
	for rest := p[first:]; len(rest) > 0; {
		n := sequenceLength(rest)
		if n == 0 {
			out, n = append(out, rest[0]), 1
		}
		rest = rest[n:]
	}
	return out
}

func sequenceLength(p []byte) int {
	if len(p) < 3 || p[0] != escape {
		return 0
	}
	for i := 2; i < len(p); i++ {
		switch c := p[i]; {
		case p[1] == '[' && c >= '0' && c <= '?':
		case p[1] == '[' && c >= 'A' && c <= 'z', p[1] == ']' && c == '\a':
			return i + 1
		case p[1] == ']' && bytes.HasPrefix(p[i:], []byte{escape, '\\'}):
			return i + 2
		case p[1] != ']' || c < ' ':
			return 0
		}
	}
	return 0
}

// cutIndent returns line without the spaces at its start, and how many there were.
func cutIndent(line string) (rest string, indent int) {
	rest = strings.TrimLeft(line, " ")
	return rest, len(line) - len(rest)
}
