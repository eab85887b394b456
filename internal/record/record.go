// Package record is the format of a job's record: chained events, the seal, and the file
// that holds them. It needs no database and no daemon. docs/record-format.md is its specification.
package record

import (
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// Digest is "sha256:" and 64 digits of lower-case hex.
type Digest string

// Line is one line of events.jsonl.
type Line struct {
	// Seq counts from 1.
	Seq int64 `json:"seq"`
	// Prev is the digest of the line before.
	Prev Digest `json:"prev,omitempty"`
	// Step is the index of the step that was running, if one was.
	Step *int `json:"step,omitempty"`
	event.Event
}

// Predicate is what a seal says, beside the digests of the record's files.
type Predicate struct {
	Job      event.Job       `json:"job"`
	Machine  *event.Machine  `json:"machine,omitempty"`
	Outcome  *event.Outcome  `json:"outcome,omitempty"`
	Teardown *event.Teardown `json:"teardown,omitempty"`
	// Events counts the chained events, and Head is the digest of the last.
	Events int64  `json:"events"`
	Head   Digest `json:"head,omitempty"`
	// Incomplete says why the record is not whole. Such a record never verifies as valid.
	Incomplete string `json:"incomplete,omitempty"`
	// Began and Ended are the times of the first and the last event, or without any, that of the job's creation.
	Began  time.Time `json:"began"`
	Ended  time.Time `json:"ended"`
	Sealed time.Time `json:"sealed"`
}
