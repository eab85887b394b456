package egress

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// guestBody is a request's body. A transport reads it on a goroutine of its own, which can outlast the
// request, and net/http gives the buffer behind it to another connection once the request has ended.
type guestBody struct {
	source  io.Reader
	control *http.ResponseController
	whole   atomic.Bool

	reading sync.Mutex
	ended   bool
}

func (b *guestBody) Read(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	if b.ended {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.source.Read(p)
	if errors.Is(err, io.EOF) {
		b.whole.Store(true)
	}
	return n, err
}

// end breaks off any read, and lets no other begin.
func (b *guestBody) end() {
	if !b.reading.TryLock() {
		if !b.whole.Load() {
			_ = b.control.SetReadDeadline(time.Now())
		}
		b.reading.Lock()
	}
	b.ended = true
	b.reading.Unlock()
}

// keepForReply lets an upload go on beside an early reply. In HTTP/1, net/http would throw the rest away.
func (b *guestBody) keepForReply(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 1 && r.ContentLength != 0 && !b.whole.Load() {
		_ = b.control.EnableFullDuplex()
		w.Header().Set("Connection", "close")
	}
}
