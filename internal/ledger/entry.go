package ledger

import "github.com/firebreak-ci/firebreak/internal/record"

// The leaves are part of the format, since a verifier reads them without a ledger.
type (
	// Entry is one leaf. Exactly one of its pointers is set.
	Entry = record.Entry
	// Seal says that a record was sealed.
	Seal = record.Seal
	// Verb names an action, such as "job.cancel".
	Verb = record.Verb
	// Action is something that a person did.
	Action = record.Action
	// Part is some of a record's files.
	Part = record.Part
	// Removal says that retention took parts of a record. It is logged before they go.
	Removal = record.Removal
)

// The parts, in the order in which a lack of space takes them. With Events the whole record goes, but for its entry.
const (
	Artifacts = record.Artifacts
	Logs      = record.Logs
	Events    = record.Events
)
