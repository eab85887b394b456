package record

// Status is the result of a verification.
type Status string

// The statuses. Only Valid means that a record is whole and as it was sealed.
const (
	Valid Status = "valid"
	// Incomplete is for a record that was torn before it was sealed, or that has no seal.
	Incomplete Status = "incomplete"
	Invalid    Status = "invalid"
)

// FileState says what became of a file that a seal covers.
type FileState string

// The states.
const (
	Verified FileState = "verified"
	// LeftOut is for artifacts, which an export names by their digest unless they were asked for.
	LeftOut FileState = "left_out"
	Removed FileState = "removed"
)

// FileVerdict is a file that a seal covers.
type FileVerdict struct {
	File
	State   FileState `json:"state"`
	Removal *Entry    `json:"removal,omitempty"`
}

// Verdict is what a verification found. Its texts may quote a stranger.
type Verdict struct {
	Status Status `json:"status"`
	// Problem says why the status is not Valid.
	Problem string `json:"problem,omitempty"`
	// Event is the first that is wrong. Where only a range is known, Through is that range's end.
	Event   int64 `json:"event,omitempty"`
	Through int64 `json:"through,omitempty"`
	// NeedsKey is the ID of the file's newest key, if the keys given were not enough. Only the file says so.
	NeedsKey Digest `json:"needs_key,omitempty"`

	// The rest is set only as far as a trusted key vouches for it.

	Seal Digest `json:"seal,omitempty"`
	// Key is the ID of the trusted key, and Ledger the tree that it has signed.
	Key       Digest        `json:"key,omitempty"`
	Ledger    *Tree         `json:"ledger,omitempty"`
	Predicate *Predicate    `json:"predicate,omitempty"`
	Files     []FileVerdict `json:"files,omitempty"`
	// TeardownConfirmed says that the host saw the VM end, and removed all that it had made for the job.
	TeardownConfirmed bool `json:"teardown_confirmed"`
	// Warnings do not change the status.
	Warnings []string `json:"warnings,omitempty"`
}
