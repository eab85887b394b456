// Package api has the types of the JSON API's requests and responses. docs/api.md describes its routes.
//
// Every string may be a stranger's. It has no control or bidi character, and must still be shown as text alone.
// A list is never null.
package api

// Code names a kind of error.
type Code string

// The codes, with their statuses.
const (
	BadRequest       Code = "bad_request"        // 400
	Unauthenticated  Code = "unauthenticated"    // 401
	Forbidden        Code = "forbidden"          // 403
	NotFound         Code = "not_found"          // 404
	MethodNotAllowed Code = "method_not_allowed" // 405
	Conflict         Code = "conflict"           // 409
	Removed          Code = "removed"            // 410: retention has taken it
	BadRange         Code = "bad_range"          // 416
	Unreadable       Code = "unreadable"         // 422: the job's own archive is refused
	TooMany          Code = "too_many"           // 429, with Retry-After
	Internal         Code = "internal"           // 500
	Unavailable      Code = "unavailable"        // 503, with Retry-After
)

// Error is the body of every response that is not a success.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}
