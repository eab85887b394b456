package web

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// refusal is an error whose message is fit for the caller.
type refusal api.Error

func (r refusal) Error() string { return r.Message }

func refuse(code api.Code, format string, args ...any) error {
	return refusal{code, text.Head(text.Line(fmt.Sprintf(format, args...)), 1<<10)}
}

var errBusy = refuse(api.Unavailable, "the daemon is busy with other requests like this one; try again in a few seconds")

var statuses = map[api.Code]int{
	api.BadRequest: http.StatusBadRequest, api.Unauthenticated: http.StatusUnauthorized, api.Forbidden: http.StatusForbidden,
	api.NotFound: http.StatusNotFound, api.MethodNotAllowed: http.StatusMethodNotAllowed, api.Conflict: http.StatusConflict,
	api.Removed: http.StatusGone, api.BadRange: http.StatusRequestedRangeNotSatisfiable, api.Unreadable: http.StatusUnprocessableEntity,
	api.TooMany: http.StatusTooManyRequests, api.Internal: http.StatusInternalServerError, api.Unavailable: http.StatusServiceUnavailable,
}

// explain returns what the caller may be told. Any other error can have the host's paths in it, and goes to the daemon's log alone.
func (c *call) explain(err error) refusal {
	var r refusal
	if mistake := new(audit.QueryError); errors.As(err, &mistake) {
		err = refuse(api.BadRequest, "%s", mistake)
	} else if errors.Is(err, context.DeadlineExceeded) {
		err = refuse(api.Unavailable, "this took too long; ask for less, or try again later")
	}
	if errors.As(gateRefusal(err), &r) {
		return r
	}
	mark := strings.ToLower(rand.Text()[:8])
	if c.r.Context().Err() == nil {
		c.Log.WithError(err).WithField("route", c.r.Pattern).WithField("mark", mark).Error("a request failed")
	}
	switch {
	case errors.Is(err, archive.ErrUnavailable):
		return refusal{api.Unavailable, "the storage of records does not answer; try again later. The operator finds the cause in the daemon's log, under the mark " + mark}
	case errors.Is(err, archive.ErrMismatch):
		return refusal{api.Unreadable, "the stored file is not the one that was sealed, and so is not shown; the job's record says more"}
	}
	return refusal{api.Internal, "the daemon could not do this; the operator finds the cause in its log, under the mark " + mark}
}

func (c *call) fail(err error) {
	r := c.explain(err)
	if c.w.begun {
		// To cut the connection is the only way left to say that the body is not whole.
		panic(http.ErrAbortHandler)
	}
	h := c.w.Header()
	for _, name := range []string{"Content-Disposition", "Content-Length", "ETag"} {
		h.Del(name)
	}
	if r.Code != api.BadRange {
		h.Del("Content-Range")
	}
	switch r.Code {
	case api.TooMany, api.Unavailable:
		h.Set("Retry-After", "5")
		h.Set("Connection", "close")
	case api.Unauthenticated:
		h.Set("WWW-Authenticate", "Bearer")
	}
	_ = writeJSON(c.w, statuses[r.Code], api.Error(r))
}
