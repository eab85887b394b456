package record

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// MaxLine bounds a line of events, with its newline. It is far above the longest that is written.
const MaxLine = 4 << 20

// Chain writes lines of events, each with the digest of the one before.
type Chain struct {
	w       io.Writer
	encoder *json.Encoder
	buffer  bytes.Buffer
	seq     int64
	head    Digest
	torn    error
}

// NewChain begins a chain.
func NewChain(w io.Writer) *Chain {
	c := &Chain{w: w}
	c.encoder = json.NewEncoder(&c.buffer)
	return c
}

// Append writes one line, in one write. Once a write has failed, so do all later ones.
func (c *Chain) Append(e event.Event, step *int) error {
	if c.torn != nil {
		return c.torn
	}
	c.buffer.Reset()
	if err := c.encoder.Encode(&Line{Seq: c.seq + 1, Prev: c.head, Step: step, Event: e}); err != nil {
		return err
	}
	line := c.buffer.Bytes()
	if len(line) > MaxLine {
		return fmt.Errorf("an event of %d bytes is too long for the record", len(line))
	}
	if _, c.torn = c.w.Write(line); c.torn != nil {
		return c.torn
	}
	c.seq, c.head = c.seq+1, DigestOf(line)
	return nil
}

// rawLine is a line with its newline. Its bytes last until the next is read.
type rawLine struct {
	// data stops a little after MaxLine.
	data []byte
	// torn says that the file ended before the newline.
	torn bool
}

func (l rawLine) parse() (line Line, err error) {
	switch {
	case len(l.data) > MaxLine:
		return line, errors.New("is too long")
	case l.torn:
		return line, errors.New("is cut short")
	case json.Unmarshal(l.data, &line) != nil:
		return Line{}, errors.New("is not well-formed")
	}
	return line, nil
}

// rawLines splits r at its newlines. All that it reads goes to seen, a line before that is yielded.
func rawLines(r io.Reader, seen io.Writer) iter.Seq2[rawLine, error] {
	return func(yield func(rawLine, error) bool) {
		var data []byte
		for buffered := bufio.NewReaderSize(r, 16<<10); ; {
			piece, err := buffered.ReadSlice('\n')
			_, _ = seen.Write(piece)
			if len(data) <= MaxLine {
				data = append(data, piece...)
			}
			switch {
			case err == nil:
				if !yield(rawLine{data: data}, nil) {
					return
				}
				data = data[:0]
			case errors.Is(err, io.EOF):
				if len(data) > 0 {
					yield(rawLine{data, true}, nil)
				}
				return
			case !errors.Is(err, bufio.ErrBufferFull):
				yield(rawLine{}, err)
				return
			}
		}
	}
}

// Lines reads events without checking their chain, and numbers them by their place. It leaves out a torn last line.
func Lines(r io.Reader) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		var seq int64
		for raw, err := range rawLines(r, io.Discard) {
			if raw.torn {
				return
			}
			var line Line
			if seq++; err == nil {
				if line, err = raw.parse(); err != nil {
					err = fmt.Errorf("event %d %w", seq, err)
				}
			}
			if line.Seq = seq; !yield(line, err) {
				return
			}
		}
	}
}
