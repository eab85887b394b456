package jobs

import (
	"fmt"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// gateName is the one Check of a pull request that waits for approval. No job can have this name.
const gateName = "Firebreak: approval"

// gate is whether a commit may run at all.
type gate struct {
	closed, approved bool
	// known is the default branch's jobs.
	known []jobfile.Job
	// ask is what opens it: the rights that the default branch gives each of the commit's jobs.
	ask   store.Ask
	notes []string
	// opened is the outcome of its Check once it is open.
	opened event.Outcome
}

// gate takes the hash of the rights that each job is given, by name.
func (f facts) gate(given map[string]string) (g gate) {
	g.ask = store.Ask{Hash: hashOf("run", given), Difference: []string{fmt.Sprintf("run the jobs of commit %s, with the rights that the default branch gives them", f.HeadSHA)}}
	by, approved := f.approval(g.ask.Hash)
	g.closed, g.approved, g.known, g.notes = f.Gated && !approved, approved, f.trusted.jobs(), f.notes()
	if g.opened = (event.Outcome{Conclusion: event.Success, Message: "the jobs of this commit need no approval any more"}); approved {
		g.opened.Message = by + " has approved running the jobs of this commit"
	}
	return g
}

// stops reports whether a job is more than a stranger may have unasked: a run, or a Check of a name that the stranger chose.
func (g gate) stops(job store.Job) bool {
	return g.closed && (runs(job) || (job.Name != jobfile.Name && !slices.ContainsFunc(g.known, func(k jobfile.Job) bool { return k.Name == job.Name })))
}

// instead returns what a commit gets in place of the jobs that the gate holds back.
func (g gate) instead(held, current []store.Job) []store.Job {
	waiting := store.Job{
		Name: gateName, Origin: held[0].Origin, Trigger: held[0].Trigger, PolicyHash: g.ask.Hash, Plan: store.Planned{Ask: &g.ask, Notes: g.notes},
		Outcome: &event.Outcome{Conclusion: event.ActionRequired, Cause: event.CauseApproval, Message: "this pull request is from a fork, and nothing runs until it is approved"},
	}
	jobs := []store.Job{waiting}
	// Where the commit has had a job skipped for another base, that pass must not stand meanwhile.
	for _, job := range held {
		if slices.ContainsFunc(current, func(j store.Job) bool { return j.Name == job.Name && j.EndedBy(event.CauseFilter) }) {
			waiting.Name = job.Name
			jobs = append(jobs, waiting)
		}
	}
	return jobs
}
