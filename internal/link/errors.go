package link

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// Code is the kind of an Error.
type Code string

// The codes.
const (
	// Stale is store.ErrStale. It is also the answer about a job that the worker never had, so that it learns nothing of others'.
	Stale Code = "stale"
	// NoJob and NoRoom are both store.ErrNoJob. After NoRoom a job is waiting.
	NoJob  Code = "no_job"
	NoRoom Code = "no_room"
	// TooLarge is source.ErrTooLarge.
	TooLarge Code = "too_large"
	// Refused is for a request that breaks the protocol or a limit, and Failed for one that control could not carry out.
	Refused Code = "refused"
	Failed  Code = "failed"
	// Unavailable is worth another try.
	Unavailable  Code = "unavailable"
	Unknown      Code = "unknown_worker"
	Revoked      Code = "revoked"
	OtherVersion Code = "other_version"
)

var statuses = map[Code]int{
	Stale: http.StatusConflict, NoJob: http.StatusNotFound, NoRoom: http.StatusNotFound, TooLarge: http.StatusRequestEntityTooLarge,
	Refused: http.StatusBadRequest, Failed: http.StatusInternalServerError, Unavailable: http.StatusServiceUnavailable,
	Unknown: http.StatusUnauthorized, Revoked: http.StatusForbidden, OtherVersion: http.StatusNotFound,
}

// maxError bounds an Error's message.
const maxError = 2 << 10

// Error is control's answer to a request that it did not carry out. Its form is the same in every version.
type Error struct {
	Code    Code   `json:"link_error"`
	Message string `json:"message"`
}

// Errorf returns an *Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error {
	switch e.Code {
	case Stale, Revoked:
		return store.ErrStale
	case NoJob, NoRoom:
		return store.ErrNoJob
	case TooLarge:
		return source.ErrTooLarge
	default:
		return nil
	}
}

// CodeOf returns an error's code. One of no known kind, such as the network's or the database's, is Unavailable.
func CodeOf(err error) Code {
	var e *Error
	switch {
	case errors.As(err, &e):
		return e.Code
	case errors.Is(err, store.ErrStale):
		return Stale
	case errors.Is(err, store.ErrNoJob):
		return NoJob
	case errors.Is(err, source.ErrTooLarge):
		return TooLarge
	default:
		return Unavailable
	}
}

// Passing reports whether the same call may yet succeed. An unknown token may be one that is being replaced.
func Passing(err error) bool {
	return err != nil && (CodeOf(err) == Unavailable || CodeOf(err) == Unknown)
}

func encodeError(err error) []byte {
	encoded, _ := json.Marshal(Error{CodeOf(err), text.Line(text.Head(err.Error(), maxError))})
	return encoded
}

func writeError(w http.ResponseWriter, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(statuses[CodeOf(err)])
	_, _ = w.Write(encodeError(err))
}

// readError returns nil for what is not an Error.
func readError(r io.Reader) error {
	var e Error
	if json.NewDecoder(io.LimitReader(r, 16*maxError)).Decode(&e) == nil && e.Code != "" {
		return &Error{e.Code, text.Line(e.Message)}
	}
	return nil
}
