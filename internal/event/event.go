// Package event is the one typed stream that a job emits. Reports, Checks and
// logs are all derived from it. It imports nothing else of Firebreak's.
//
// The host writes every event. Only Output, Console, Blob, GuestClaim and a step's exit status
// carry what the guest said, and those are data: nothing parses them for commands.
package event

import "time"

// Event is one thing that happened to a job. Exactly one of its pointers is set.
type Event struct {
	Time time.Time `json:"time"`

	Job          *Job          `json:"job,omitempty"`
	Machine      *Machine      `json:"machine,omitempty"`
	Phase        *Phase        `json:"phase,omitempty"`
	StepStarted  *StepStarted  `json:"step_started,omitempty"`
	StepSkipped  *StepSkipped  `json:"step_skipped,omitempty"`
	StepFinished *StepFinished `json:"step_finished,omitempty"`
	Output       *Output       `json:"output,omitempty"`
	Console      *Console      `json:"console,omitempty"`
	Blob         *Blob         `json:"blob,omitempty"`
	Collected    *Collected    `json:"collected,omitempty"`
	Cache        *Cache        `json:"cache,omitempty"`
	Access       *Access       `json:"access,omitempty"`
	Lookup       *Lookup       `json:"lookup,omitempty"`
	Connection   *Connection   `json:"connection,omitempty"`
	Closed       *Closed       `json:"closed,omitempty"`
	Request      *Request      `json:"request,omitempty"`
	Reply        *Reply        `json:"reply,omitempty"`
	Package      *Package      `json:"package,omitempty"`
	Drop         *Drop         `json:"drop,omitempty"`
	Limit        *Limit        `json:"limit,omitempty"`
	Usage        *Usage        `json:"usage,omitempty"`
	GuestClaim   *GuestClaim   `json:"guest_claim,omitempty"`
	Fetched      *Fetched      `json:"fetched,omitempty"`
	Call         *Call         `json:"call,omitempty"`
	Returned     *Returned     `json:"returned,omitempty"`
	Finished     *Outcome      `json:"finished,omitempty"`
	Teardown     *Teardown     `json:"teardown,omitempty"`
}

// Sink takes a job's events. It is called from several goroutines, and must not
// keep an event's byte slices. An error means that the event was not recorded.
type Sink func(Event) error

// Emit stamps e with the time and passes it on.
func (s Sink) Emit(e Event) error {
	e.Time = time.Now().UTC()
	return s(e)
}

// Machine describes the VM that the job got.
type Machine struct {
	ID        string `json:"id"`
	Backend   string `json:"backend"`
	Version   string `json:"version"`
	Emulated  bool   `json:"emulated"`
	Kernel    string `json:"kernel"`
	Image     string `json:"image"`
	CPUs      int    `json:"cpus"`
	MemoryMiB int64  `json:"memory_mib"`
	Start     Start  `json:"start,omitempty"`
	// Agent and Modules are the digests of the two parts of the initramfs.
	Agent   string `json:"agent,omitempty"`
	Modules string `json:"modules,omitempty"`
	// Tools is the digest of the default image, where the VM has that as a second drive.
	Tools string `json:"tools,omitempty"`
}

// Start says how a job came by its VM.
type Start string

// The ways, from the slowest.
const (
	StartCold     Start = "cold"
	StartRestored Start = "restored"
	StartWarm     Start = "warm"
)

// PhaseName names a stretch of a job's life.
type PhaseName string

// The phases, in order.
const (
	PhaseBoot     PhaseName = "boot"
	PhaseAttach   PhaseName = "attach"
	PhaseCheckout PhaseName = "checkout"
	PhaseSteps    PhaseName = "steps"
	PhaseCollect  PhaseName = "collect"
	PhaseDestroy  PhaseName = "destroy"
	// PhaseTotal is all of a local run.
	PhaseTotal PhaseName = "total"
)

// Phase reports that a phase has ended.
type Phase struct {
	Name       PhaseName `json:"name"`
	DurationMS int64     `json:"duration_ms"`
}

// StepStarted reports that the host sent a step to the guest. Index counts from 0.
type StepStarted struct {
	Index int    `json:"index"`
	Name  string `json:"name"`
	// LogOffset is where the step's heading begins in the log. Whoever keeps the log sets it, unless that has been cut.
	LogOffset *int64 `json:"log_offset,omitempty"`
}

// StepSkipped reports that a step's "when" kept it from running.
type StepSkipped struct {
	Index int `json:"index"`
}

// StepFinished reports the exit status that the guest gave for a step.
type StepFinished struct {
	Index    int `json:"index"`
	ExitCode int `json:"exit_code"`
	// TimedOut says that the step outlasted its own time limit, by the host's clock. ExitCode then means nothing.
	TimedOut bool `json:"timed_out,omitempty"`
}

// Output is a piece of what a step wrote.
type Output struct {
	Stderr bool   `json:"stderr,omitempty"`
	Data   []byte `json:"data"`
}

// Console is what the guest's kernel and the VMM printed.
type Console struct {
	Data []byte `json:"data"`
}

// BlobKind names a set of files that is collected after the last step.
type BlobKind string

// The kinds.
const (
	Artifacts BlobKind = "artifacts"
	JUnit     BlobKind = "junit"
)

// Blob is a piece of what the guest sent as a tar stream. A Collected follows the last piece.
type Blob struct {
	Kind BlobKind `json:"kind"`
	Data []byte   `json:"data"`
}

// Collected ends a blob.
type Collected struct {
	Kind BlobKind `json:"kind"`
	// Size and SHA256 are the host's own measure, and are set only for a blob that is whole.
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256,omitempty"`
	// Files, and which of the job's patterns are Unmatched, are the guest's word.
	Files     int      `json:"files"`
	Unmatched []string `json:"unmatched,omitempty"`
	// Error says why files that matched were not kept.
	Error string `json:"error,omitempty"`
}

// Kept reports whether there is a blob to keep.
func (c Collected) Kept() bool { return c.SHA256 != "" }

// NetworkEventsLimit is the Setting of the Limit after which all is denied, and no denial is recorded.
const NetworkEventsLimit = "limits.network_events"

// Limit reports that a job reached one of the operator's limits.
type Limit struct {
	Setting string `json:"setting"` // the configuration key that raises it
	Message string `json:"message"`
}
