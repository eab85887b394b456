package preset

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	maxHops    = 10
	maxName    = 256
	maxVersion = 160
)

// release is a package's name and version. It is zero for a file that is no package.
type release struct{ name, version string }

// An exchange stands in for a plain send, where a protocol needs more than that.
type exchange func(ctx context.Context, c *call, out Outgoing, send Sender) (*http.Response, error)

// plan is what to do about one allowed request.
type plan struct {
	// to is the guest's own path with no query, if a protocol leaves it zero.
	to              target
	link, anonymous bool
	// hops counts the redirects that led here.
	hops    int
	release release
	// header holds what the server said to send with a link.
	header http.Header
	// index is set if the reply names files.
	index    indexReader
	exchange exchange
	// loose marks a path of so common a shape that a link to it, or another protocol, knows better what it is.
	loose bool
}

// call is a plan with the request that it is for.
type call struct {
	plan
	set   *Set
	site  *site
	guest Request
}

// Fetch is a preset's answer to one request of the guest's.
type Fetch struct {
	// Registry is the one that the request is for, or that named its URL. It is zero if there is none.
	Registry Registry
	// Reason is event.ReasonRule if the request may go on.
	Reason event.Reason

	call *call
}

// Do sends what the protocol needs of an allowed request, and returns the reply for the guest.
// Any link in the reply is admitted by the time that its body ends. The body must be closed, and not during a Read.
func (f Fetch) Do(ctx context.Context, send Sender) (reply *http.Response, err error) {
	c := f.call
	if c == nil {
		return nil, Refusal{cmp.Or(f.Reason, event.ReasonNotDownload)}
	}
	if c.exchange != nil {
		reply, err = c.exchange(ctx, c, c.outgoing(), send)
	} else {
		reply, err = send(ctx, c.outgoing())
	}
	if err != nil {
		return nil, err
	}
	// A session that the operator's credential opened is as good as the credential.
	reply.Header.Del("Set-Cookie")
	if c.site.Kind == Containers {
		reply.Header.Del("Www-Authenticate")
	}
	switch {
	case slices.Contains(redirects, reply.StatusCode) && c.guest.reads():
		c.redirect(reply.Header.Get("Location"))
	case reply.StatusCode == http.StatusOK && c.index != nil && c.guest.Method == http.MethodGet:
		c.readIndex(reply)
	}
	return reply, nil
}

var redirects = []int{
	http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect,
}

func (c *call) outgoing() Outgoing {
	out := Outgoing{Request: c.to.request(c.guest.Method), Link: c.link, Anonymous: c.anonymous, Plain: c.index != nil, Package: c.event(c.release)}
	out.Header = outgoingHeader(c.site.Kind, c.guest.Header, out.Plain)
	if c.index != nil {
		out.Header.Set("Accept-Encoding", "gzip") // an index shrinks to a tenth, and Plain undoes it
	}
	for name, values := range c.header {
		out.Header[name] = slices.Clone(values)
	}
	return out
}

func (c *call) event(r release) *event.Package {
	if r.name == "" {
		return nil
	}
	return &event.Package{Preset: string(c.site.Kind), Name: text.Head(r.name, maxName), Version: text.Head(r.version, maxVersion)}
}

// redirect admits a Location as what the request was for, and with nothing that was meant for the first server.
func (c *call) redirect(location string) {
	if to, ok := resolve(c.to.url(), location); ok && c.hops < maxHops {
		c.admit(c.set.links.redirects, to, link{anonymous: true, release: c.release, more: &more{hops: c.hops + 1, index: c.index}})
	}
}

// file admits a URL that the registry has given for a file.
func (c *call) file(to target, l link) {
	l.anonymous = l.anonymous || to.Origin != c.site.Address.Origin
	c.admit(c.set.links.files, to, l)
}

func (c *call) admit(into *shelf, to target, l link) {
	if _, own, _ := c.set.judge(to.request(http.MethodGet)); own == nil || own.loose {
		l.site = c.site
		c.set.links.add(into, to, l)
	}
}

// ask makes a request of the host's own, for a small JSON document.
func (c *call) ask(to target) Outgoing {
	out := Outgoing{Request: to.request(http.MethodGet), Plain: true}
	out.Header = outgoingHeader(c.site.Kind, nil, true)
	return out
}

// readAll is io.ReadAll with a limit.
func readAll(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("it is longer than %d bytes", limit)
	}
	return data, err
}

// replaceBody closes a reply's body, and gives it another.
func replaceBody(reply *http.Response, body []byte) {
	reply.Body.Close()
	reply.Body, reply.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	reply.Header.Set("Content-Length", strconv.Itoa(len(body)))
	reply.Header.Del("Content-Encoding")
}

func (o *Outgoing) setBody(contentType string, body []byte) {
	o.Body, o.Length = bytes.NewReader(body), int64(len(body))
	o.Header.Set("Content-Type", contentType)
}
