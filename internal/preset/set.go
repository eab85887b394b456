package preset

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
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
	// Plain asks for a reply with no content encoding, so that it can be read.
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

// Fetch is a preset's answer to one request of the guest's.
type Fetch struct {
	// Registry is the one that the request is for, or that named its URL. It is zero if there is none.
	Registry Registry
	// Reason is event.ReasonRule if the request may go on.
	Reason event.Reason
}

// Do sends what the protocol needs of an allowed request, and returns the reply for the guest.
// Any link in the reply is admitted by the time that its body ends.
func (f Fetch) Do(context.Context, Sender) (*http.Response, error) {
	return nil, errors.New("no protocol is known")
}

// Set is the presets of one job, with the links that they have seen. It is safe for concurrent use.
type Set struct{ registries []Registry }

// NewSet returns a Set that has seen no link.
func NewSet(registries []Registry) *Set { return &Set{registries} }

// Linked reports whether a registry has named a URL on this host and port. Port 0 stands for any.
func (s *Set) Linked(policy.Host, uint16) bool { return false }

// Admit judges a request. It reads none of the body, and sends nothing.
func (s *Set) Admit(Request) Fetch { return Fetch{Reason: event.ReasonNotDownload} }
