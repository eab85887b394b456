package egress

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

var errNoRecord = errors.New("the request could not be recorded, so it was not sent")

// transfer is one request to a server, and its reply.
type transfer struct {
	*session
	ctx  context.Context
	id   int64
	host policy.Host
	care care

	sent, received atomic.Int64
	// overCap is set when the upload stopped at a cap, which the transport may report as something else.
	overCap atomic.Bool
	ended   sync.Once
}

// send is the one place where an inspected request leaves, and where a credential is added. It follows no redirect.
func (s *session) send(ctx context.Context, out preset.Outgoing, e event.Request) (*http.Response, error) {
	x := &transfer{session: s, ctx: ctx, host: out.Host}
	r := x.newRequest(out)
	bound, onRoute := s.Credentials.For(out)
	switch {
	case onRoute:
		x.care, e.Credential = careStrict, bound.Name
	case s.Credentials.On(out.Host, out.Port) || (s.forwards(out.Host, out.Port) && s.Outside.Proxy.User != nil):
		x.care = careMask
	case out.Plain:
		x.care = carePlain
	}
	err := x.care.prepare(r.Header)
	head := headSize(len(out.Method)+len(r.Host)+len(out.Path)+len(out.Query), r.Header)
	if err == nil {
		_, err = s.spend(out.Host, head)
	}
	if refused := new(refusal); errors.As(err, &refused) {
		return nil, s.deny(e, refused)
	}
	x.id = s.lastID.Add(1)
	if e.ID, e.Verdict, e.Reason = x.id, event.Allowed, event.ReasonRule; !s.record(event.Event{Request: &e}) {
		return nil, errNoRecord
	}
	if x.care == careStrict {
		bound.Put(r.Header)
	}

	x.sent.Add(int64(head))
	reply, err := s.out.roundTrip(r, out.Origin)
	if err != nil {
		return nil, x.end(event.Reply{}, err)
	}
	if err := x.receive(reply, out); err != nil {
		_ = reply.Body.Close()
		return nil, x.end(event.Reply{Status: reply.StatusCode}, err)
	}
	return reply, nil
}

func (x *transfer) newRequest(out preset.Outgoing) *http.Request {
	u := out.URL()
	u.RawPath, u.RawQuery = out.Path, out.Query
	u.Path, _ = url.PathUnescape(out.Path)
	// The path goes on byte for byte, where net/url would encode more of it. An opaque "//" would be taken for a host.
	if u.EscapedPath() != out.Path && !strings.HasPrefix(out.Path, "//") {
		u.Opaque = out.Path
	}
	r := &http.Request{Method: out.Method, URL: u, Host: u.Host, Header: http.Header{"User-Agent": nil}}
	maps.Copy(r.Header, out.Header)
	if out.Body != nil {
		r.Body, r.ContentLength = io.NopCloser(&uploadBody{x, out.Body, out.Length}), out.Length
	}
	return r.WithContext(x.ctx)
}

// receive makes a reply fit for the guest. Its body then ends the transfer when it is closed.
func (x *transfer) receive(reply *http.Response, out preset.Outgoing) error {
	x.received.Add(int64(headSize(len(reply.Status), reply.Header)))
	if reply.StatusCode == http.StatusSwitchingProtocols {
		return &refusal{reason: event.ReasonUpgrade}
	}
	reply.Header = endToEnd(reply.Header)
	body := &replyBody{transfer: x, reply: reply, raw: reply.Body}
	if err := body.open(out.Method); err != nil {
		return err
	}
	begun := slices.Contains([]int{http.StatusOK, http.StatusPartialContent, http.StatusNotModified}, reply.StatusCode)
	if out.Package != nil && begun && out.Method != http.MethodHead {
		p := event.Package{Request: x.id, Preset: out.Package.Preset, Name: quote(out.Package.Name), Version: quote(out.Package.Version)}
		if x.Sink.Emit(event.Event{Package: &p}) != nil {
			return errNoRecord
		}
	}
	reply.Body = body
	return nil
}

// end records how the transfer went, once, and returns err as the guest may hear it.
func (x *transfer) end(e event.Reply, err error) error {
	refused := new(refusal)
	if x.overCap.Load() {
		err = &refusal{reason: event.ReasonUpload}
	}
	switch {
	case errors.As(err, &refused):
		e.Refused, err = refused.reason, refused
	case err != nil && x.ctx.Err() == nil:
		e.Error = err.Error()
	}
	x.ended.Do(func() {
		e.ID, e.BytesUp, e.BytesDown = x.id, x.sent.Load(), x.received.Load()
		x.bytesUp.Add(e.BytesUp)
		x.bytesDown.Add(e.BytesDown)
		_ = x.Sink.Emit(event.Event{Reply: &e})
	})
	return errRecorded{err}
}

// uploadBody counts, paces and caps a request's body.
type uploadBody struct {
	*transfer
	source io.Reader
	// left is negative for a body of unknown length.
	left int64
}

func (b *uploadBody) Read(p []byte) (int, error) {
	// The guest's side closes the source once the reply begins, which can be before the transport has asked for its end.
	if b.left == 0 {
		return 0, io.EOF
	}
	n, err := b.source.Read(p[:min(len(p), copyBuffer)])
	if b.left -= int64(n); b.left == 0 {
		b.source = nil // it may be a preset's buffer, and the reply may take long
	}
	n, over := b.spend(b.host, n)
	if b.sent.Add(int64(n)); over != nil {
		b.overCap.Store(true)
		return n, over
	}
	return n, cmp.Or(b.up.WaitN(b.ctx, n), err)
}
