package record

import "time"

// Entry is one leaf of the ledger. Exactly one of its pointers is set.
type Entry struct {
	// Index counts from 0.
	Index   int64     `json:"index"`
	Time    time.Time `json:"time"`
	Seal    *Seal     `json:"seal,omitempty"`
	Action  *Action   `json:"action,omitempty"`
	Removal *Removal  `json:"removal,omitempty"`
}

// Seal says that a record was sealed. It tells nothing else of the job, as it is kept for ever.
type Seal struct {
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	Digest  Digest `json:"digest"`
}

// Verb names an action, such as "job.cancel".
type Verb string

// Action is something that a person did.
type Action struct {
	// Actor is "unix:NAME", "github:LOGIN#ID", "token:NAME" or "daemon".
	Actor  string `json:"actor"`
	Verb   Verb   `json:"verb"`
	Target string `json:"target,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// Part is some of a record's files.
type Part string

// The parts, in the order in which a lack of space takes them. With Events the whole record goes, but for its entry.
const (
	Artifacts Part = "artifacts"
	Logs      Part = "logs"
	Events    Part = "events"
)

// Removal says that retention took parts of a record. It is logged before they go.
type Removal struct {
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	Parts   []Part `json:"parts"`
	Reason  string `json:"reason"`
}

// KeyRotated is the verb of an action whose target is the ID of the new key.
const KeyRotated Verb = "key.rotate"
