package preset

import (
	"compress/gzip"
	"io"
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
func (c *call) readIndex(reply *http.Response) {
	upstream, contentType, encoding := reply.Body, reply.Header.Get("Content-Type"), reply.Header.Get("Content-Encoding")
	r, w := io.Pipe()
	reply.Body, reply.ContentLength = indexBody{r, upstream}, -1
	reply.Header.Del("Content-Length")
	go func() {
		passing := &lagging{from: upstream, to: w, buffer: make([]byte, chunkSize)}
		if document, err := decoded(passing, encoding); err == nil {
			c.index(c, contentType, io.LimitReader(document, maxIndex))
		}
		_, err := io.Copy(io.Discard, passing)
		w.CloseWithError(err)
	}()
}

// decoded undoes gzip, which object stores send whether or not it was asked for.
func decoded(r io.Reader, encoding string) (io.Reader, error) {
	if encoding == "gzip" || encoding == "x-gzip" {
		return gzip.NewReader(r)
	}
	return r, nil
}

type indexBody struct {
	*io.PipeReader
	upstream io.Closer
}

func (b indexBody) Close() error {
	b.PipeReader.Close()
	return b.upstream.Close()
}

// lagging is an io.TeeReader that passes a chunk on only when its own reader has come back for the next.
type lagging struct {
	from         io.Reader
	to           io.Writer
	buffer       []byte
	held, unread []byte
	err          error
}

func (l *lagging) Read(p []byte) (int, error) {
	for len(l.unread) == 0 {
		if len(l.held) > 0 {
			if _, err := l.to.Write(l.held); err != nil {
				l.err = err
			}
			l.held = nil
		}
		if l.err != nil {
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
