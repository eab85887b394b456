package jobs

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// decide takes each job's work from the head, and its rights from the trusted
// file, by the job's key and under the ceiling. It is pure.
func decide(trusted, head commitFile, defaults, ceiling jobfile.Rights) []store.Job {
	var common []string
	if head.File == nil && head.problems == nil {
		head, common = trusted, []string{"This commit has no " + jobfile.Name + ", so the default branch's was used."}
	}
	if head.problems != nil {
		outcome := event.Outcome{Conclusion: event.Failure, Cause: event.CauseJobFile, ExitCode: 1, Message: head.problems.Error()}
		return notRun(trusted, outcome, head.problems)
	}
	if head.File == nil {
		return nil
	}
	if trusted.problems != nil {
		p := trusted.problems[0]
		common = append(common, fmt.Sprintf("The default branch's job file grants nothing, because of a mistake: %s:%d:%d: %s", p.File, p.Line, p.Column, p.Message))
	}
	var jobs []store.Job
	for _, asked := range head.Jobs {
		var granted jobfile.Job
		if trusted.File != nil {
			granted, _ = trusted.Job(asked.Key)
		}
		rights, notes := granted.Rights.Or(defaults).Under(ceiling)
		if wanted, _ := asked.Rights.Or(defaults).Under(ceiling); wanted.Hash() != rights.Hash() {
			notes = append(notes, rightsNote(granted))
		}
		work, cutNote := keepCut(asked.Work, granted.Work)
		jobs = append(jobs, store.Job{
			Name: asked.Key, PolicyHash: rights.Hash(),
			Plan: store.Planned{Spec: jobfile.Spec{Work: work, Rights: rights}, Notes: slices.Concat(common, notes, cutNote)},
		})
	}
	return jobs
}

func rightsNote(granted jobfile.Job) string {
	if granted.Key == "" {
		return "The default branch has no job with this key, so it ran with the default size and no egress. Its own settings count once they are merged."
	}
	return "This commit changes the job's egress, size or time limit. It ran with the default branch's; the change counts once it is merged."
}

// keepCut stops a pull request from gaining network time. Where the default
// branch cuts the network, only its own steps before the cut run online.
func keepCut(asked, granted jobfile.Work) (jobfile.Work, []string) {
	cut := granted.Cut()
	if cut < 0 {
		return asked, nil
	}
	online := 0
	if maps.Equal(asked.Env, granted.Env) {
		for online < min(cut, len(asked.Steps)) && sameCommand(asked.Steps[online], granted.Steps[online]) {
			online++
		}
	}
	if own := asked.Cut(); online == len(asked.Steps) || (own >= 0 && own <= online) {
		return asked, nil
	}
	asked.Steps = slices.Clone(asked.Steps)
	asked.Steps[online].Offline = true
	return asked, []string{fmt.Sprintf("The network was off from step %d. The default branch turns it off, and only its own steps before that may use it.", online+1)}
}

func sameCommand(a, b jobfile.Step) bool {
	a.Name, a.Offline = b.Name, b.Offline
	return reflect.DeepEqual(a, b)
}

// notRun ends, before they start, the jobs that the default branch names, so that no required Check is left waiting.
func notRun(trusted commitFile, outcome event.Outcome, problems yamlfile.Problems) []store.Job {
	names := []string{jobfile.Name}
	if trusted.File != nil {
		names = names[:0]
		for _, job := range trusted.Jobs {
			names = append(names, job.Key)
		}
	}
	jobs := make([]store.Job, len(names))
	for i, name := range names {
		// With no policy in its key, such a job never stands in for one that can run.
		jobs[i] = store.Job{Name: name, Outcome: &outcome}
	}
	jobs[0].Plan.Problems = problems // one Check annotates the file
	return jobs
}
