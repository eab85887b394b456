package mask

import (
	"bytes"
	"errors"
	"io"
)

// Stream masks text that comes in pieces.
//
// It holds back the end of an unfinished line, as far as a secret could have begun there.
// How much that is never depends on whether one has: a job could otherwise guess a secret
// byte by byte, from what it is and is not sent.
type Stream struct {
	Masker
	// in is what is held back, as it came, and out is the same with its stars.
	in, out []byte
	// Found says whether there has been a secret.
	Found bool
}

// Next takes a piece, and returns what can now be passed on.
func (s *Stream) Next(piece []byte) []byte {
	if s.Empty() {
		return piece
	}
	s.in, s.out = append(s.in, piece...), append(s.out, piece...)
	s.Found = s.blot(s.out, s.in) || s.Found
	safe := max(len(s.in)-s.longest+1, 0)
	safe += bytes.LastIndexAny(s.in[safe:], lineEnds) + 1
	ready := s.out[:safe:safe]
	s.in, s.out = append(s.in[:0], s.in[safe:]...), bytes.Clone(s.out[safe:])
	return ready
}

// End returns what was held back.
func (s *Stream) End() []byte {
	rest := s.out
	s.in, s.out = nil, nil
	return rest
}

// Reader masks what it reads. Where the source breaks off, what is held back is dropped, since it may be most of a secret.
type Reader struct {
	Stream
	Source io.Reader

	ready []byte
	err   error
}

func (r *Reader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.Source.Read(p)
		if r.ready = r.Next(p[:n]); errors.Is(r.err, io.EOF) {
			r.ready = append(r.ready, r.End()...)
		}
	}
	n := copy(p, r.ready)
	if r.ready = r.ready[n:]; len(r.ready) > 0 {
		return n, nil
	}
	return n, r.err
}
