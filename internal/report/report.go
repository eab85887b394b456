// Package report sums up a job's event stream, as JSON, as text and as a Check.
package report

import (
	"maps"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// Exit statuses of `firebreak run` that are not a step's own.
const (
	ExitTimeout   = 124
	ExitRunner    = 125
	ExitCancelled = 130
)

// Report is what happened to a job. Its JSON is what `run --report` writes.
type Report struct {
	Conclusion event.Conclusion          `json:"conclusion"`
	Cause      event.Cause               `json:"cause,omitempty"`
	Message    string                    `json:"message,omitempty"`
	ExitCode   int                       `json:"exit_code"`
	VM         event.Machine             `json:"vm"`
	Steps      []Step                    `json:"steps"`
	TimingsMS  map[event.PhaseName]int64 `json:"timings_ms"`
	Egress     []*Egress                 `json:"egress"`
	Dropped    []*event.Drop             `json:"dropped"`
	Limits     []event.Limit             `json:"limits"`
	// Artifacts and JUnit are nil unless the job named such files, and got as far as collecting them.
	Artifacts *event.Collected `json:"artifacts"`
	JUnit     *event.Collected `json:"junit,omitempty"`
	// Cache is what happened to the job's cache, in order.
	Cache []event.Cache `json:"cache,omitempty"`
	// Fetched says what came of an Actions job's log.
	Fetched *event.Fetched `json:"fetched,omitempty"`
	Inspection
	// News is nil unless the job was compared with the default branch's run.
	News *News `json:"new,omitempty"`

	stepStart time.Time
	egress    map[egressKey]*Egress
	open      map[int64]*connection
	dropped   map[event.Drop]*event.Drop
}

// StepState is a step's progress, or how it ended.
type StepState string

// The states that are not a job's conclusion. A step that was running when the job ended takes that.
const (
	Pending StepState = "pending"
	Running StepState = "running"
	Skipped StepState = "skipped"
)

// Step is one step. It has an exit code only if it ran to its end.
type Step struct {
	Name       string    `json:"name"`
	Conclusion StepState `json:"conclusion"`
	ExitCode   *int      `json:"exit_code"`
	DurationMS int64     `json:"duration_ms"`
}

// New returns the report of a job with these steps, before anything has happened.
func New(steps []string) *Report {
	r := &Report{
		Steps: []Step{}, TimingsMS: map[event.PhaseName]int64{}, Egress: []*Egress{}, Dropped: []*event.Drop{}, Limits: []event.Limit{},
		egress: map[egressKey]*Egress{}, open: map[int64]*connection{}, dropped: map[event.Drop]*event.Drop{}, Inspection: newInspection(),
	}
	for _, name := range steps {
		r.Steps = append(r.Steps, Step{Name: name, Conclusion: Pending})
	}
	return r
}

// Add takes the next event. It is not safe for concurrent use.
func (r *Report) Add(e event.Event) {
	switch {
	case e.Machine != nil:
		r.VM = *e.Machine
	case e.Phase != nil:
		r.TimingsMS[e.Phase.Name] = e.Phase.DurationMS
		if e.Phase.Name == event.PhaseSteps {
			r.timeRunningStep(e.Time)
		}
	case e.StepStarted != nil && e.StepStarted.Index < len(r.Steps):
		r.Steps[e.StepStarted.Index].Conclusion, r.stepStart = Running, e.Time
	case e.StepSkipped != nil && e.StepSkipped.Index < len(r.Steps):
		r.Steps[e.StepSkipped.Index].Conclusion = Skipped
	case e.StepFinished != nil && e.StepFinished.Index < len(r.Steps):
		r.timeRunningStep(e.Time)
		r.Steps[e.StepFinished.Index].end(*e.StepFinished)
	case e.Collected != nil && e.Collected.Kind == event.Artifacts:
		r.Artifacts = e.Collected
	case e.Collected != nil:
		r.JUnit = e.Collected
	case e.Cache != nil:
		r.Cache = append(r.Cache, *e.Cache)
	case e.Lookup != nil && e.Lookup.Verdict == event.Denied && !e.Lookup.Probe:
		r.deny(e.Lookup.Host, 0, e.Lookup.Reason, false)
	case e.Connection != nil:
		r.addConnection(*e.Connection)
	case e.Closed != nil:
		r.addClosed(*e.Closed)
	case e.Access != nil:
		r.addAccess(*e.Access)
	case e.Request != nil:
		r.addRequest(*e.Request)
	case e.Reply != nil:
		r.addReply(*e.Reply)
	case e.Package != nil:
		r.addPackage(*e.Package)
	case e.Drop != nil:
		r.addDrop(*e.Drop)
	case e.Limit != nil:
		r.Limits = append(r.Limits, *e.Limit)
	case e.Fetched != nil:
		r.Fetched = e.Fetched
	case e.Finished != nil:
		r.finish(*e.Finished)
	}
}

func (s *Step) end(f event.StepFinished) {
	switch {
	case f.TimedOut:
		s.Conclusion = StepState(event.TimedOut)
	case f.ExitCode != 0:
		s.Conclusion, s.ExitCode = StepState(event.Failure), &f.ExitCode
	default:
		s.Conclusion, s.ExitCode = StepState(event.Success), &f.ExitCode
	}
}

func (r *Report) timeRunningStep(now time.Time) {
	if i := slices.IndexFunc(r.Steps, func(s Step) bool { return s.Conclusion == Running }); i >= 0 {
		r.Steps[i].DurationMS = now.Sub(r.stepStart).Milliseconds()
	}
}

func (r *Report) addDrop(d event.Drop) {
	key := event.Drop{Protocol: d.Protocol, Address: d.Address, Port: d.Port}
	if _, ok := r.dropped[key]; !ok {
		r.dropped[key] = new(key)
		r.Dropped = append(r.Dropped, r.dropped[key])
	}
	r.dropped[key].Packets += d.Packets
}

func (r *Report) finish(o event.Outcome) {
	r.Conclusion, r.Cause, r.Message = o.Conclusion, o.Cause, o.Message
	switch o.Conclusion {
	case event.Success:
	case event.Failure:
		r.ExitCode = max(o.ExitCode, 1)
	case event.TimedOut:
		r.ExitCode = ExitTimeout
	case event.Cancelled:
		r.ExitCode = ExitCancelled
	default:
		r.ExitCode = ExitRunner
	}
	for i, step := range r.Steps {
		switch step.Conclusion {
		case Pending:
			r.Steps[i].Conclusion = Skipped
		case Running:
			r.Steps[i].Conclusion = StepState(o.Conclusion)
		}
	}
	// A stream that a crash cut short has connections that never closed.
	for _, id := range slices.Sorted(maps.Keys(r.open)) {
		r.addClosed(event.Closed{ID: id})
	}
}
