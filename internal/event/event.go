// Package event is the one typed stream that a job emits. Reports, Checks and
// logs are all derived from it. It imports nothing else of Firebreak's.
//
// The host writes every event. Only Output, Console and a step's exit status
// carry what the guest said, and those are data: nothing parses them for commands.
package event

import "time"

// Event is one thing that happened to a job. Exactly one of its pointers is set.
type Event struct {
	Time time.Time `json:"time"`

	Machine      *Machine      `json:"machine,omitempty"`
	Phase        *Phase        `json:"phase,omitempty"`
	StepStarted  *StepStarted  `json:"step_started,omitempty"`
	StepFinished *StepFinished `json:"step_finished,omitempty"`
	Output       *Output       `json:"output,omitempty"`
	Console      *Console      `json:"console,omitempty"`
	Lookup       *Lookup       `json:"lookup,omitempty"`
	Connection   *Connection   `json:"connection,omitempty"`
	Closed       *Closed       `json:"closed,omitempty"`
	Drop         *Drop         `json:"drop,omitempty"`
	Limit        *Limit        `json:"limit,omitempty"`
	Finished     *Outcome      `json:"finished,omitempty"`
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
}

// PhaseName names a stretch of a job's life.
type PhaseName string

// The phases, in order.
const (
	PhaseBoot     PhaseName = "boot"
	PhaseAttach   PhaseName = "attach"
	PhaseCheckout PhaseName = "checkout"
	PhaseSteps    PhaseName = "steps"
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
}

// StepFinished reports the exit status that the guest gave for a step.
type StepFinished struct {
	Index    int `json:"index"`
	ExitCode int `json:"exit_code"`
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

// Limit reports that a job reached one of the operator's limits.
type Limit struct {
	Setting string `json:"setting"` // the configuration key that raises it
	Message string `json:"message"`
}
