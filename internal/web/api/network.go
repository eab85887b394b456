package api

import (
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// Network is what an attempt reached and tried to reach, as the host saw it.
type Network struct {
	Totals NetworkTotals `json:"totals"`
	// Hosts has the denied first, and then the allowed, each in the order in which they appeared.
	Hosts []Host `json:"hosts"`
	// Timeline is in the order of time. For a busy job, marks that are alike and close together are merged.
	Timeline []Mark `json:"timeline"`
	// Refused has the requests that were refused on inspected connections.
	Refused     []RefusedRequest `json:"refused_requests"`
	Packages    []Package        `json:"packages"`
	Credentials []Credential     `json:"credentials"`
	// Allow has the lines of a job file that would allow what was denied for want of a rule.
	Allow string `json:"allow,omitempty"`
	// LeftOut counts the events that those lists had no room for. The totals include them.
	LeftOut int64 `json:"left_out,omitempty"`
}

// NetworkTotals sums up a Network.
type NetworkTotals struct {
	// Hosts counts the names that were allowed.
	Hosts       int   `json:"hosts"`
	Connections int64 `json:"connections"`
	Requests    int64 `json:"requests"`
	Denials     int64 `json:"denials"`
	Packages    int   `json:"packages"`
	BytesUp     int64 `json:"bytes_up"`
	BytesDown   int64 `json:"bytes_down"`
}

// Host sums the attempts that share a name, port, verdict and reason.
type Host struct {
	// ID is what a Mark calls it. It does not change while the job runs.
	ID int `json:"id"`
	// Host is the job's own text. For dropped packets it is the address that they had, and it may be empty.
	Host string `json:"host"`
	// Port is 0 for a name that was refused at its lookup.
	Port        uint16        `json:"port"`
	Verdict     event.Verdict `json:"verdict"`
	Reason      event.Reason  `json:"reason"`
	Explanation string        `json:"explanation"`
	// Rule is the one that allowed it, and Allow the one that would have. Rule takes read access.
	Rule  string `json:"rule,omitempty"`
	Allow string `json:"allow,omitempty"`
	// Inspected says that the host judged each request, and Unseen that something passed with no look inside.
	Inspected bool `json:"inspected,omitempty"`
	Unseen    bool `json:"unseen,omitempty"`
	// Count is of connections if it is allowed, and otherwise of denials.
	Count     int64 `json:"count"`
	Requests  int64 `json:"requests"`
	Packages  int64 `json:"packages"`
	BytesUp   int64 `json:"bytes_up"`
	BytesDown int64 `json:"bytes_down"`
	// Steps has the indexes of those that were running.
	Steps   []int     `json:"steps"`
	FirstAt time.Time `json:"first_at"`
	// Error is why an allowed host last could not be reached.
	Error string `json:"error,omitempty"`
}

// MarkKind says what a Mark stands for.
type MarkKind string

// The kinds. Only connections are marked when they are allowed.
const (
	MarkLookup     MarkKind = "lookup"
	MarkConnection MarkKind = "connection"
	MarkRequest    MarkKind = "request"
	MarkPacket     MarkKind = "packet"
)

// Mark is a connection or a denial, or Count of them.
type Mark struct {
	// Host is the ID of one of the Hosts, which has the reason and the rule.
	Host      int           `json:"host"`
	Kind      MarkKind      `json:"kind"`
	Verdict   event.Verdict `json:"verdict"`
	Step      *int          `json:"step,omitempty"`
	StartedAt time.Time     `json:"started_at"`
	// DurationMS is 0 for a single denial. While it is Open, neither that nor the bytes are known yet.
	DurationMS int64 `json:"duration_ms"`
	Open       bool  `json:"open,omitempty"`
	Count      int64 `json:"count"`
	Requests   int64 `json:"requests,omitempty"`
	BytesUp    int64 `json:"bytes_up"`
	BytesDown  int64 `json:"bytes_down"`
}

// RefusedRequest sums the like requests that were refused. Its method and path are the job's own text.
type RefusedRequest struct {
	Host        string       `json:"host"`
	Port        uint16       `json:"port"`
	Method      string       `json:"method"`
	Path        string       `json:"path"`
	Reason      event.Reason `json:"reason"`
	Explanation string       `json:"explanation"`
	Count       int64        `json:"count"`
}

// Package is one version of a package that a preset fetched.
type Package struct {
	Preset  string `json:"preset"`
	Name    string `json:"name"`
	Version string `json:"version"`
	Step    *int   `json:"step,omitempty"`
}

// Credential is one of the operator's that the job had, with the number of requests that it was added to.
type Credential struct {
	Name     string `json:"name"`
	Requests int64  `json:"requests"`
}
