package api

import (
	"time"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// Events is a page of an attempt's events. They are as they were recorded, with any control character that a job put in them.
type Events struct {
	Events []record.Line `json:"events"`
	// Next is the seq that the next page starts from, if there is more so far.
	Next int64 `json:"next,omitempty"`
}

// Processes is what the guest claims to have run. The job is root there, and can forge or hide any of it.
type Processes struct {
	// Source is always "guest_claim".
	Source    string          `json:"source"`
	Method    event.Gathering `json:"method,omitempty"`
	Processes []Process       `json:"processes"`
	// Missed counts those that the guest says it did not describe, and LeftOut those that this list had no room for.
	Missed  int64 `json:"missed"`
	LeftOut int64 `json:"left_out,omitempty"`
}

// Process has the time and the step at which the host heard of it.
type Process struct {
	event.Process
	Time time.Time `json:"time"`
	Step *int      `json:"step,omitempty"`
}

// Record is an attempt's seal, and what checking it has found just now.
type Record struct {
	Seal      record.Digest    `json:"seal"`
	Predicate record.Predicate `json:"predicate"`
	Verdict   record.Verdict   `json:"verdict"`
}

// Findings is those of one attempt.
type Findings struct {
	Findings []audit.Finding `json:"findings"`
}

// Keys has the key that signs seals now, and then the retired ones.
type Keys struct {
	Keys []ledger.Key `json:"keys"`
}

// Artifacts lists the files of an attempt's archive.
type Artifacts struct {
	Files []joblog.File `json:"files"`
	// Total and Bytes measure all the files. Next is the index, from 0, that the next page starts from.
	Total int   `json:"total"`
	Bytes int64 `json:"bytes"`
	Next  int   `json:"next,omitempty"`
}

// Ledger is a page of the Merkle log, newest first.
type Ledger struct {
	Entries []ledger.Entry `json:"entries"`
	Size    int64          `json:"size"`
	// Checkpoint is the signed head of the tree.
	Checkpoint record.Checkpoint `json:"checkpoint"`
	// Next is the "before" of the next page, if there is one.
	Next int64 `json:"next,omitempty"`
}
