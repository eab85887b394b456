package egress

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"maps"
	"mime"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/mask"
)

// care is how closely the host reads a reply. Each level does all that those before it do.
type care int

const (
	careNone care = iota
	// carePlain undoes gzip, and asks for no other encoding.
	carePlain
	// careMask is for a server that holds a credential, on a route that is not bound.
	careMask
	// careStrict is for a request that carries a credential. What the masker cannot read is refused.
	careStrict
)

var (
	rangeHeaders = []string{"Range", "If-Range", "Request-Range", "X-Ms-Range"}
	// asciiCharset matches those in which a secret's bytes stay as they are.
	asciiCharset = regexp.MustCompile(`(?i)^(|utf-?8|(us-)?ascii|iso-8859-\d+|latin-?1|windows-125\d|binary)$`)
)

// prepare asks for a reply that can be read.
func (c care) prepare(h http.Header) error {
	if c == careNone {
		return nil
	}
	ranged := hasNamed(h, rangeHeaders...)
	if ranged && c == careStrict {
		return &refusal{reason: event.ReasonUnmaskable}
	}
	gzipped := strings.Contains(h.Get("Accept-Encoding"), "gzip") && !ranged
	removeNamed(h, "Accept-Encoding", "Accept-Charset", "A-Im", "Available-Dictionary", "Grpc-Accept-Encoding")
	if h.Set("Accept-Encoding", "identity"); gzipped {
		h.Set("Accept-Encoding", "gzip")
	}
	return nil
}

// readable reports whether a whole secret would stand in the reply's body as plain bytes.
func readable(reply *http.Response) bool {
	for _, contentType := range reply.Header.Values("Content-Type") {
		_, params, err := mime.ParseMediaType(contentType)
		if !asciiCharset.MatchString(params["charset"]) || (err != nil && strings.Contains(strings.ToLower(contentType), "charset")) {
			return false
		}
	}
	encoding := strings.Join(slices.Concat(reply.Header.Values("Content-Encoding"), reply.Header.Values("Grpc-Encoding")), ",")
	return (encoding == "" || strings.EqualFold(encoding, "identity")) && !partial(reply)
}

func partial(reply *http.Response) bool {
	return reply.StatusCode == http.StatusPartialContent || reply.Header.Get("Content-Range") != ""
}

// replyBody decodes, masks, counts and paces a reply.
type replyBody struct {
	*transfer
	reply  *http.Response
	raw    io.ReadCloser
	source io.Reader
	masked *mask.Reader
	err    error
}

func (b *replyBody) open(method string) error {
	h := b.reply.Header
	b.source = b.raw
	if b.care >= carePlain && strings.EqualFold(strings.Join(h.Values("Content-Encoding"), ","), "gzip") && !partial(b.reply) {
		h.Del("Content-Encoding")
		h.Del("Content-Length")
		b.reply.ContentLength = -1
		if method != http.MethodHead {
			b.source = &gunzip{source: b.raw}
		}
	}
	if b.care == careStrict {
		if !readable(b.reply) {
			return &refusal{reason: event.ReasonUnmaskable}
		}
		h.Del("Accept-Ranges")
		h.Del("Set-Cookie") // a session's cookie is as good as the credential that opened it
	}
	if b.care >= careMask {
		b.masked = &mask.Reader{Stream: mask.Stream{Masker: b.masker}, Source: b.source}
		b.source = b.masked
		b.maskHeader(h)
	}
	return nil
}

func (b *replyBody) maskHeader(h http.Header) {
	for name, values := range h {
		if b.masker.ContainsFold(name) {
			b.masked.Found = true
			delete(h, name)
		}
		for i, value := range values {
			values[i] = b.masker.String(value)
			b.masked.Found = b.masked.Found || values[i] != value
		}
	}
}

func (b *replyBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(p[:min(len(p), copyBuffer)])
	b.received.Add(int64(n))
	switch err = cmp.Or(b.down.WaitN(b.ctx, n), err); {
	case errors.Is(err, io.EOF) && b.masked != nil:
		b.maskHeader(b.reply.Trailer)
	case err != nil && !errors.Is(err, io.EOF):
		err = errors.New("the server's reply broke off")
		b.err = err
	}
	return n, err
}

func (b *replyBody) Close() error {
	_ = b.end(event.Reply{Status: b.reply.StatusCode, Masked: b.masked != nil && b.masked.Found}, b.err)
	return b.raw.Close()
}

// gunzip waits for its first Read, so that a reply's head is not held up by its body.
type gunzip struct {
	source io.Reader
	plain  *gzip.Reader
}

func (g *gunzip) Read(p []byte) (n int, err error) {
	if g.plain == nil {
		if g.plain, err = gzip.NewReader(g.source); err != nil {
			return 0, err
		}
	}
	return g.plain.Read(p)
}

// writeReply passes a reply on as it arrives.
func writeReply(w http.ResponseWriter, reply *http.Response) error {
	w.Header()["Content-Type"] = nil // keeps net/http from guessing one
	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.StatusCode)
	out := flushing{w, http.NewResponseController(w)}
	if reply.Header.Get("Content-Length") == "" && reply.ContentLength != 0 {
		_ = out.control.Flush() // the body may be long in coming
	}
	buf := replyBuffers.Get().(*[replyBuffer]byte)
	defer replyBuffers.Put(buf)
	body := io.Reader(reply.Body)
	if reply.ContentLength > 0 {
		body = gathering{body}
	}
	if _, err := io.CopyBuffer(out, body, buf[:]); err != nil {
		return err
	}
	for name, values := range reply.Trailer {
		w.Header()[http.TrailerPrefix+name] = values
	}
	return nil
}

const replyBuffer = 4 * maxRecord

var replyBuffers = sync.Pool{New: func() any { return new([replyBuffer]byte) }}

// gathering reads on after a full TLS record, since each write to the guest costs more than its bytes.
// It is only for a body of known length: a stream may pause for good at any byte.
type gathering struct{ io.Reader }

func (g gathering) Read(p []byte) (total int, err error) {
	for n := maxRecord; n >= maxRecord && total < len(p) && err == nil; total += n {
		n, err = g.Reader.Read(p[total:])
	}
	return total, err
}

type flushing struct {
	w       io.Writer
	control *http.ResponseController
}

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	return n, cmp.Or(err, f.control.Flush())
}
