package summary

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

const maxMessage = 16 << 10

// Circumstances is what the events do not say of an attempt.
type Circumstances struct {
	Now time.Time
	// Queued is when its wait began. Waiting says that it goes on, and Started is when it ended, if that is known.
	Queued, Started  time.Time
	Waiting, Running bool
	// Collects says that the job names files to collect.
	Collects bool
	// Actions says that the job is one of GitHub Actions, whose VM was gone at Finished.
	Actions  bool
	Finished time.Time
	// Outcome, if set, stands above the record's.
	Outcome *event.Outcome
	// Anonymous leaves out all that could tell of the host, or of the operator's network.
	Anonymous bool
}

// Attempt returns what the events say of it, and for each step the offset of its heading in the log, or -1.
func (s *Summary) Attempt(c Circumstances) (a api.Attempt, logOffsets []int64) {
	r := *s.report
	r.Steps = slices.Clone(r.Steps)
	outcome := cmp.Or(c.Outcome, s.outcome)
	if outcome == nil && !c.Running && !c.Waiting {
		outcome = new(event.Fault(event.CauseInterrupted, "the record of this attempt ends before its result"))
	}
	if outcome != nil {
		a.Outcome = shownOutcome(*outcome, c.Anonymous)
		r.Add(event.Event{Finished: a.Outcome})
	}
	a.Headline, a.Machine, a.Network = r.Headline(), s.shownMachine(c.Anonymous), s.network.totals()
	a.Phases, a.Remarks, a.Steps = s.shownPhases(c, outcome == nil), remarks(r, c.Anonymous), make([]api.Step, len(r.Steps))
	for i, step := range r.Steps {
		began := s.starts[i]
		a.Steps[i] = api.Step{Index: i, Name: field(step.Name), State: step.Conclusion, ExitCode: step.ExitCode, StartedAt: began.time, DurationMS: step.DurationMS}
		if s.running != nil && *s.running == i && outcome == nil {
			a.Steps[i].DurationMS = between(began.time, c.Now)
		} else if s.running != nil && *s.running == i {
			a.Steps[i].DurationMS = between(began.time, s.ended)
		}
		logOffsets = append(logOffsets, *cmp.Or(began.logOffset, new(int64(-1))))
	}
	if s.approver != nil {
		a.Approver = &event.Account{ID: s.approver.ID, Login: field(s.approver.Login)}
	}
	if kept := r.Artifacts; kept != nil && kept.Kept() {
		a.Artifacts = &api.ArtifactTotals{Files: kept.Files, Bytes: kept.Size, SHA256: kept.SHA256}
	}
	a.LogLack = text.Head(text.Line(r.Fetched.Lack()), 4*maxField)
	if s.teardown != nil {
		a.TornDown = new(s.teardown.Confirmed)
	}
	return a, logOffsets
}

func between(from, to time.Time) int64 { return max(to.Sub(from).Milliseconds(), 0) }

// ownWords are the causes whose messages are made only of what the repository and the guest supplied.
// Any other can quote an error of the host's, with its paths and addresses.
var ownWords = []event.Cause{
	"", event.CauseExitStatus, event.CauseOutOfMemory, event.CauseDiskFull, event.CauseTimeout, event.CauseCancelled, event.CauseJobFile, event.CauseCheckout,
	event.CauseConflict, event.CauseSuperseded, event.CauseNeeds, event.CauseFilter, event.CauseApproval, event.CauseRemoved, event.CauseDenied, event.CauseService,
}

func shownOutcome(o event.Outcome, anonymous bool) *event.Outcome {
	if anonymous && (o.Conclusion == event.Error || !slices.Contains(ownWords, o.Cause)) {
		o.Message = "the job's Check has the details"
	} else if anonymous {
		// What went wrong after the job's own failure is the runner's to say.
		o.Message, _, _ = strings.Cut(o.Message, "\nAfter that, ")
	}
	o.Message = text.Head(text.Plain(o.Message), maxMessage)
	return &o
}

func (s *Summary) shownMachine(anonymous bool) *api.Machine {
	m := s.machine
	if m == nil {
		return nil
	}
	shown := &api.Machine{CPUs: m.CPUs, MemoryMiB: m.MemoryMiB, Start: m.Start}
	if !anonymous {
		shown.ID, shown.Backend, shown.Version, shown.Emulated, shown.Kernel, shown.Image = m.ID, m.Backend, m.Version, m.Emulated, m.Kernel, m.Image
	}
	return shown
}

func (s *Summary) shownPhases(c Circumstances, unfinished bool) []api.Phase {
	started := cmp.Or(c.Started, s.began, c.Queued)
	if c.Waiting {
		started = c.Now
	}
	phases := append([]api.Phase{{Name: api.PhaseQueued, StartedAt: c.Queued, DurationMS: between(c.Queued, started), Running: c.Waiting}}, s.phases...)
	if c.Actions {
		// Its runner's boot, and any time that it was idle, are not the job's.
		return append(phases[:1], api.Phase{Name: event.PhaseSteps, StartedAt: started, DurationMS: between(started, cmp.Or(c.Finished, c.Now)), Running: c.Finished.IsZero()})
	}
	last := phases[len(phases)-1]
	next := map[event.PhaseName]event.PhaseName{
		api.PhaseQueued: event.PhaseBoot, event.PhaseBoot: event.PhaseAttach, event.PhaseAttach: event.PhaseCheckout,
		event.PhaseCheckout: event.PhaseSteps, event.PhaseSteps: event.PhaseDestroy, event.PhaseCollect: event.PhaseDestroy,
	}
	if c.Collects {
		next[event.PhaseSteps] = event.PhaseCollect
	}
	if name, ok := next[last.Name]; ok && c.Running && unfinished {
		from := last.StartedAt.Add(time.Duration(last.DurationMS) * time.Millisecond)
		phases = append(phases, api.Phase{Name: name, StartedAt: from, DurationMS: between(from, c.Now), Running: true})
	}
	return phases
}

func remarks(r report.Report, anonymous bool) []string {
	if anonymous {
		// A cache's reason can be an error of the host's, and what the ceiling took from a preset can be the operator's mirror.
		r.Cache, r.Limits = slices.Clone(r.Cache), slices.Clone(r.Limits)
		for i := range r.Cache {
			if r.Cache[i].Reason != "" {
				r.Cache[i].Reason = "the job's Check says why"
			}
		}
		for i := range r.Limits {
			if r.Limits[i].Setting == "egress.ceiling" {
				r.Limits[i].Message = "the operator does not allow all that a preset would reach"
			}
		}
	}
	lines := append(append([]string{}, r.Used()...), r.Remarks()...)
	for i, line := range lines {
		lines[i] = text.Head(text.Line(line), 4*maxField)
	}
	return lines
}
