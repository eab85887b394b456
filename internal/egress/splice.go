package egress

import (
	"cmp"
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"
)

// splicer moves one direction's bytes from socket to socket, through a pipe. The net package can
// do that too, but it keeps a pipe for each idle connection, and cannot stop between the two halves to ask a cap.
type splicer struct {
	*flow
	// What fill took is in pipe, or else in buffer. It is n bytes, and none at the end of the stream.
	pipe   *pipe
	buffer *[copyBuffer]byte
	n      int
	err    error
	// next is what a look at the source has shown to follow those bytes.
	next outlook
	// failure is set with theEnd if that is not an orderly one.
	failure error
	// owed is what drain has yet to write.
	owed int
}

// outlook is what a socket has next.
type outlook int

const (
	// nothingYet is also how a stream starts. It must be confirmed before a wait, which ends only on news.
	nothingYet outlook = iota
	maybeMore
	theEnd
)

// splice passes on all that from sends.
func (f *flow) splice(from, to syscall.Conn) error {
	source, sourceErr := from.SyscallConn()
	sink, sinkErr := to.SyscallConn()
	if err := errors.Join(sourceErr, sinkErr); err != nil {
		return err
	}
	s := &splicer{flow: f}
	fill, drain := s.fill, s.drain
	deliver := func(n int) (int, error) {
		s.owed = n
		err := sink.Write(drain)
		return n - s.owed, cmp.Or(err, s.err)
	}
	for {
		err := source.Read(fill)
		if err = cmp.Or(err, s.err); err != nil || s.n == 0 {
			return err
		}
		if s.pipe != nil {
			_, err = f.pass(s.n, deliver)
		} else {
			_, err = f.Write(s.buffer[:s.n])
		}
		if s.release(); err != nil {
			return err
		}
	}
}

// fill takes what the socket has, and reports false if it must be waited for. It keeps a pipe or a buffer only with bytes in it.
func (s *splicer) fill(socket uintptr) bool {
	if s.next == nothingYet {
		s.look(socket)
	}
	switch s.next {
	case nothingYet:
		s.next = maybeMore
		return false
	case theEnd:
		s.n, s.err = 0, s.failure
		return true
	}
	want := copyBuffer
	if s.pipe = s.g.pipes.take(); s.pipe != nil {
		s.n, s.err = splice(int(socket), s.pipe.w, s.step(), 0)
		if s.pipe.held = s.n; s.n > 0 {
			if s.n < s.step() {
				s.look(socket)
			}
			return true
		}
		if s.release(); s.err != nil && !errors.Is(s.err, unix.EAGAIN) {
			return true
		}
		// At TCP's urgent mark, splice reports a pause or the end though more has come. Only a read steps over it.
		want = 1
	}
	s.buffer = buffers.Get().(*[copyBuffer]byte)
	if s.n, s.err = read(int(socket), s.buffer[:want]); s.n == 0 {
		s.release()
	}
	return !errors.Is(s.err, unix.EAGAIN)
}

func (s *splicer) look(socket uintptr) {
	switch n, err := peek(int(socket)); {
	case n > 0:
		s.next = maybeMore
	case errors.Is(err, unix.EAGAIN):
		s.next = nothingYet
	default:
		s.next, s.failure = theEnd, err
	}
}

// drain writes what is owed from the pipe, and reports false if the socket must be waited for.
func (s *splicer) drain(socket uintptr) bool {
	flags := 0
	if s.next == theEnd && s.failure == nil {
		flags = unix.SPLICE_F_MORE // the last bytes and the end of the stream then share a packet
	}
	for s.owed > 0 {
		n, err := splice(s.pipe.r, int(socket), s.owed, flags)
		if errors.Is(err, unix.EAGAIN) {
			return false
		} else if n == 0 {
			s.err = cmp.Or(err, io.ErrShortWrite)
			break
		}
		s.owed, s.pipe.held = s.owed-n, s.pipe.held-n
	}
	return true
}

func (s *splicer) release() {
	if s.pipe != nil {
		s.g.pipes.release(s.pipe)
	}
	if s.buffer != nil {
		buffers.Put(s.buffer)
	}
	s.pipe, s.buffer = nil, nil
}
