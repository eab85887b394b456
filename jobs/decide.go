package jobs

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// decide says which jobs a commit should have. It takes their work from the commit, and their
// rights and filters from the default branch. Every Check that the default branch names gets an
// answer, and none that passes unless the default branch or a maintainer says so. The gate says whether they may run yet. It is pure.
func decide(f facts, c *config.Config) ([]store.Job, gate) {
	used := f.used()
	given := map[string]string{}
	if used.problems != nil {
		outcome := event.Outcome{Conclusion: event.Failure, Cause: event.CauseJobFile, ExitCode: 1, Message: used.problems.Error()}
		return notRun(f.trusted, outcome, used.problems), f.gate(given)
	}
	var jobs []store.Job
	add := func(cell jobfile.Job, job store.Job) {
		if why := f.skips(cell); why != "" {
			job = store.Job{Outcome: &event.Outcome{Conclusion: event.Skipped, Cause: event.CauseFilter, Message: why}}
		}
		// No Check is required of a push, and a skipped one would pass for the pull request that has the same commit.
		if f.Event == jobfile.Push && (job.EndedBy(event.CauseFilter) || job.EndedBy(event.CauseRemoved)) {
			return
		}
		job.Name, job.Plan.Notes = cell.Name, slices.Concat(f.notes(), job.Plan.Notes)
		jobs = append(jobs, job)
	}
	grants := map[string]*grant{}
	for _, cell := range used.jobs() {
		if grants[cell.Key] == nil {
			grants[cell.Key] = newGrant(used.cells(cell.Key), f.trusted.cells(cell.Key), c)
		}
		job := grants[cell.Key].job(cell.Name, f.approval)
		given[cell.Name] = grants[cell.Key].cells[cell.Name].given.hash
		f.grantCache(&job.Plan, cell.Key, c)
		for _, key := range cell.Needs {
			for _, needed := range used.cells(key) {
				job.Needs = append(job.Needs, needed.Name)
			}
		}
		job.Plan.Variables = map[string]string{"FIREBREAK_JOB": cell.Key}
		if cell.Work.Checkout.Merge && f.mergeInto != "" {
			job.Plan.Merge, job.Plan.Variables["FIREBREAK_BASE_SHA"] = f.mergeInto, f.mergeInto
		}
		add(cell, job)
	}
	for _, cell := range f.trusted.jobs() {
		if _, kept := used.Job(cell.Name); !kept {
			add(cell, f.removed(cell))
		}
	}
	return jobs, f.gate(given)
}

// skips asks the default branch's filter. Only a job that is new brings its own.
func (f facts) skips(cell jobfile.Job) (why string) {
	switch known := f.trusted.cells(cell.Key); {
	case len(known) > 0:
		return known[0].On.Skips(f.occasion)
	case f.trusted.problems != nil && f.Event != jobfile.Push:
		return "" // there is no telling which jobs are new
	default:
		return cell.On.Skips(f.occasion)
	}
}

func (f facts) notes() (notes []string) {
	switch {
	case f.head.File == nil:
		notes = append(notes, "This commit has no "+jobfile.Name+", so the default branch's was used.")
	case f.trusted.digest() == "":
		notes = append(notes, "This commit adds the job file. The default branch has none.")
	case f.head.digest() != f.trusted.digest():
		notes = append(notes, "This commit changes the job file: it differs from the default branch's.")
	}
	if f.trusted.problems != nil {
		p := f.trusted.problems[0]
		notes = append(notes, fmt.Sprintf("The default branch's job file grants nothing, because of a mistake: %s:%d:%d: %s", p.File, p.Line, p.Column, p.Message))
	}
	return notes
}

// removed answers for a job that the default branch has and the commit lacks.
func (f facts) removed(cell jobfile.Job) store.Job {
	job := store.Job{PolicyHash: hashOf("remove", cell.Key)}
	if by, ok := f.approval(job.PolicyHash); ok {
		job.Outcome = &event.Outcome{Conclusion: event.Skipped, Cause: event.CauseRemoved, Message: "this commit does without the job, as " + by + " has approved"}
		return job
	}
	job.Plan.Ask = &store.Ask{Hash: job.PolicyHash, Difference: []string{"do without what this commit lacks of the job " + cell.Key}}
	job.Outcome = &event.Outcome{
		Conclusion: event.ActionRequired, Cause: event.CauseRemoved,
		Message: "the default branch has this job, and this commit does not; if the branch is only behind, bring it up to date",
	}
	return job
}

// approval returns who has approved a policy for the commit.
func (f facts) approval(hash string) (by string, ok bool) {
	switch account := f.account(hash); {
	case account == nil:
		return "", false
	case account.ID == 0:
		return "the operator", true
	default:
		return account.Login, true
	}
}

// hashOf identifies something that can be approved. The kind keeps one sort of approval from passing for another.
func hashOf[T any](kind string, what T) string {
	data, _ := json.Marshal(what)
	return fmt.Sprintf("sha256:%x", sha256.Sum256(append([]byte(kind+" "), data...)))
}

// notRun ends, before they start, the jobs that the default branch names, so that no required Check is left waiting.
func notRun(trusted commitFile, outcome event.Outcome, problems yamlfile.Problems) []store.Job {
	var jobs []store.Job
	for _, job := range trusted.jobs() {
		// With no policy, such a job never stands in for one that can run.
		jobs = append(jobs, store.Job{Name: job.Name, Outcome: &outcome})
	}
	if jobs == nil {
		jobs = []store.Job{{Name: jobfile.Name, Outcome: &outcome}}
	}
	jobs[0].Plan.Problems = problems // one Check annotates the file
	return jobs
}
