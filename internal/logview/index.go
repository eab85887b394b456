package logview

import (
	"context"
	"io"
	"sort"
	"unsafe"
)

const (
	// markEvery is the least distance between two marks. A log of 256 MiB has at most 8,192.
	markEvery = 32 << 10
	// A window stops at the line that takes it past any of these.
	windowText, windowSpans, windowRead = 512 << 10, 20_000, 8 << 20
)

// Index knows where some of a log's lines start. The zero value is that of an empty log.
// A copy goes on describing the log as it was, and may be read while the original is extended.
type Index struct {
	// marks are starts of lines after the first.
	marks []place
	end   place
	size  int64
}

// Extend reads what has been added to the log, which now has size bytes. What it has read stays read if ctx ends.
func (x *Index) Extend(ctx context.Context, log io.ReaderAt, size int64) error {
	if size < x.size {
		*x = Index{}
	}
	if size == x.size {
		return nil
	}
	s := newScanner(log, size, x.end)
	for last := x.before(func(place) bool { return false }).offset; ; {
		switch end, err := s.next(nil); {
		case err != nil:
			return err
		case end == unfinished:
			x.end, x.size = s.place, size
			return nil
		}
		if s.skipEmpty(markEvery); s.offset-last >= markEvery {
			x.marks, x.end, x.size, last = append(x.marks, s.place), s.place, s.offset, s.offset
			if err := ctx.Err(); err != nil {
				return err
			}
		}
	}
}

// Lines counts the lines, with one that has not ended.
func (x *Index) Lines() int64 {
	if x.end.length > 0 || x.end.offset < x.size {
		return x.end.line + 1
	}
	return x.end.line
}

// Bytes returns how much of the log it describes.
func (x *Index) Bytes() int64 { return x.size }

// Memory returns the bytes that it takes.
func (x *Index) Memory() int64 { return int64(cap(x.marks)+1) * int64(unsafe.Sizeof(place{})) }

// before returns the last mark that is not past something.
func (x *Index) before(past func(place) bool) place {
	if i := sort.Search(len(x.marks), func(i int) bool { return past(x.marks[i]) }); i > 0 {
		return x.marks[i-1]
	}
	return place{}
}

// seek returns a scanner at the start of a line that there is.
func (x *Index) seek(log io.ReaderAt, number int64) (*scanner, error) {
	s := newScanner(log, x.size, x.before(func(p place) bool { return p.line >= number }))
	for s.line < number-1 {
		if end, err := s.next(nil); err != nil {
			return nil, err
		} else if end == unfinished {
			return nil, io.ErrUnexpectedEOF // the log is not the one that was indexed
		}
		s.skipEmpty(number - 1 - s.line)
	}
	return s, nil
}

// LineAt returns the number of the line that has the byte at offset, or 0 if there is none.
func (x *Index) LineAt(log io.ReaderAt, offset int64) (int64, error) {
	if offset < 0 || offset >= x.size {
		return 0, nil
	}
	s := newScanner(log, x.size, x.before(func(p place) bool { return p.offset > offset }))
	for {
		number := s.line + 1
		if end, err := s.next(nil); err != nil || end == unfinished || s.offset > offset {
			return number, err
		}
	}
}

// Window returns up to count lines from a number on. Where they are long it returns fewer, but at least one if there is one.
func (x *Index) Window(log io.ReaderAt, from int64, count int) ([]Line, error) {
	lines := []Line{}
	if from < 1 || from > x.Lines() {
		return lines, nil
	}
	s, err := x.seek(log, from)
	if err != nil {
		return nil, err
	}
	var d draft
	start, text, spans := s.offset, 0, 0
	for n := from; n <= x.Lines() && len(lines) < count && text < windowText && spans < windowSpans && s.offset-start < windowRead; n++ {
		end, err := s.draw(&d)
		if err != nil {
			return nil, err
		}
		lines = append(lines, Line{Number: n, Spans: d.spans(), Continues: end == split, Open: end == unfinished})
		text, spans = text+len(d.text), spans+len(d.runs)
	}
	return lines, nil
}
