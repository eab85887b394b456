package preset

import (
	"context"
	"io"
	"net/http"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// Request is an HTTP request, from the guest or on its way out.
type Request struct {
	Origin
	Method string
	// Path and Query are byte for byte as on the wire. Query has no "?".
	Path, Query string
	Header      http.Header
	// Body is nil if there is none. Length is -1 if it is not known.
	Body   io.Reader
	Length int64
}

// Outgoing is a request that a preset sends.
type Outgoing struct {
	Request
	// Link says that the registry named this URL, which is not one of its protocol's own.
	Link bool
	// Anonymous keeps the operator's credentials off the request, even on a route that one is bound to.
	Anonymous bool
	// TokenFor, if set, is the container registry that will be given the token that this request asks for.
	TokenFor Origin
	// Plain asks for a reply with no content encoding, so that it can be read. The Sender undoes gzip, if the header accepts that.
	Plain bool
	// Package, if set, is recorded once the server begins to send it.
	Package *event.Package
}

// Sender records a request, checks the server's address and certificate, and sends it. It follows no redirect.
// The reply's body must be closed.
type Sender func(context.Context, Outgoing) (*http.Response, error)

// Refusal is an error that is a verdict. A Fetch returns it, before it has sent anything, for what only the request's body shows.
type Refusal struct{ Reason event.Reason }

func (r Refusal) Error() string { return r.Reason.Explain() }

func (r Request) reads() bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }
