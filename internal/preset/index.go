package preset

import (
	"compress/gzip"
	"io"
	"iter"
	"net/http"
)

const (
	// maxIndex bounds the work that one document can cause. What comes after it is passed on unread.
	maxIndex  = 1 << 30
	chunkSize = 32 << 10
)

// An indexReader admits the files that a document names. Where the document stops making sense, it just returns:
// the guest gets all of it, and its client can say what is wrong.
type indexReader func(c *call, contentType string, document io.Reader)

// readIndex makes a reply's body pass through the call's indexReader on its way to the guest.
// The reader is a coroutine of whoever reads the body, so it is never more than a chunk ahead.
func (c *call) readIndex(reply *http.Response) {
	contentType, encoding := reply.Header.Get("Content-Type"), reply.Header.Get("Content-Encoding")
	body := &indexBody{upstream: reply.Body}
	body.next, body.stop = iter.Pull(func(yield func([]byte) bool) {
		passing := &lagging{from: body.upstream, pass: yield, buffer: make([]byte, chunkSize)}
		if document, err := decoded(passing, encoding); err == nil {
			c.index(c, contentType, io.LimitReader(document, maxIndex))
		}
		io.Copy(io.Discard, passing) //nolint:errcheck // passing keeps the error
		body.err = passing.err
	})
	reply.Body, reply.ContentLength = body, -1
	reply.Header.Del("Content-Length")
}

// decoded undoes gzip, which object stores send whether or not it was asked for.
func decoded(r io.Reader, encoding string) (io.Reader, error) {
	if encoding == "gzip" || encoding == "x-gzip" {
		return gzip.NewReader(r)
	}
	return r, nil
}

// indexBody is not safe for concurrent use. To end a Read, cancel the request's context.
type indexBody struct {
	upstream io.ReadCloser
	next     func() ([]byte, bool)
	stop     func()
	chunk    []byte
	err      error
}

func (b *indexBody) Read(p []byte) (int, error) {
	if len(b.chunk) == 0 {
		var ok bool
		if b.chunk, ok = b.next(); !ok {
			return 0, b.err
		}
	}
	n := copy(p, b.chunk)
	b.chunk = b.chunk[n:]
	return n, nil
}

func (b *indexBody) Close() error {
	b.stop()
	b.chunk, b.err = nil, http.ErrBodyReadAfterClose
	return b.upstream.Close()
}

// lagging is an io.TeeReader that passes a chunk on only when its own reader has come back for the next.
type lagging struct {
	from         io.Reader
	pass         func([]byte) bool
	buffer       []byte
	held, unread []byte
	err          error
}

func (l *lagging) Read(p []byte) (int, error) {
	for len(l.unread) == 0 {
		if len(l.held) > 0 && !l.pass(l.held) {
			l.err = http.ErrBodyReadAfterClose
		}
		if l.held = nil; l.err != nil {
			return 0, l.err
		}
		var n int
		n, l.err = l.from.Read(l.buffer)
		l.held, l.unread = l.buffer[:n], l.buffer[:n]
	}
	n := copy(p, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}
