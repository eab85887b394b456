package jobs

import (
	"slices"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// revise compares the jobs that a commit should have with those that it has. It is pure.
//
// A run is known by its commit, name, trust and policy, so however many events announce it, there is one.
func revise(planned, current []store.Job, again []string, g gate, credentials config.Credentials) store.Revision {
	r := revision{current: current, again: again, credentials: credentials, Revision: store.Revision{Resolve: map[string]event.Outcome{}}}
	for _, job := range planned {
		r.consider(job)
	}
	if slices.ContainsFunc(r.Add, g.stops) {
		// A stranger must not be able to put a waiting Check on a commit that has had its trusted runs.
		held := slices.DeleteFunc(r.Add, func(j store.Job) bool {
			twin, exists := r.find(j.Name, store.Trusted)
			return exists && isTrustedRun(twin)
		})
		if r.Add = nil; !slices.ContainsFunc(held, g.stops) {
			return r.Revision
		}
		for _, job := range g.instead(held, current) {
			r.consider(job)
		}
		return r.Revision
	}
	// The Checks that stood in for the jobs must not stay red once the jobs are there.
	if read := func(j store.Job) bool { return j.PolicyHash != "" || j.EndedBy(event.CauseFilter) }; slices.ContainsFunc(planned, read) {
		r.lift(jobfile.Name, planned[0], event.Outcome{Conclusion: event.Success, Message: "the job file has been read, and each job has a Check of its own"})
	}
	if g.approved || (!g.closed && slices.ContainsFunc(planned, runs)) {
		r.lift(gateName, planned[0], g.opened)
	}
	return r.Revision
}

func runs(j store.Job) bool { return j.Outcome == nil }

func isTrustedRun(j store.Job) bool {
	return j.Trust == store.Trusted && !j.EndedBy(event.CauseFilter) && !j.EndedBy(event.CauseSuperseded)
}

type revision struct {
	store.Revision
	current     []store.Job
	again       []string
	credentials config.Credentials
}

func (r *revision) find(name string, trust store.Trust) (store.Job, bool) {
	i := slices.IndexFunc(r.current, func(j store.Job) bool { return j.Name == name && j.Trust == trust })
	if i < 0 {
		return store.Job{}, false
	}
	return r.current[i], true
}

func (r *revision) consider(job store.Job) {
	old, exists := r.find(job.Name, job.Trust)
	switch {
	case exists && old.EndedBy(event.CauseRemoved) && job.EndedBy(event.CauseRemoved) && old.Outcome.Conclusion != job.Outcome.Conclusion:
		r.Resolve[old.ID] = *job.Outcome
	case exists && r.askedAgain(old, job), r.isNews(job, old, exists):
		r.Add = append(r.Add, job)
	}
}

// askedAgain is false for a job that this same task has made, which it may be doing for a second time.
func (r *revision) askedAgain(old, job store.Job) bool {
	return slices.Contains(r.again, old.Name) && (old.State == store.Completed || old.Cancel != nil) && old.Origin != job.Origin
}

func (r *revision) isNews(job, old store.Job, exists bool) bool {
	switch {
	case job.EndedBy(event.CauseFilter):
		// Skipped is a pass, so it may not cover any result, whatever its trust.
		return !slices.ContainsFunc(r.current, func(j store.Job) bool { return j.Name == job.Name && !j.EndedBy(event.CauseSuperseded) })
	case !exists || old.EndedBy(event.CauseSuperseded) || old.EndedBy(event.CauseFilter):
		return true
	case neverStarted(job):
		// A failure to plan says less than any result. The latest is kept, since a re-run starts from its trigger.
		return neverStarted(old) && !old.Like(job.Trigger)
	case neverStarted(old) || (runs(job) && (r.gainsCredential(old, job) || gainsCache(old, job))):
		return true
	case old.Plan.Merge != "" && job.PullRequest != old.PullRequest && job.BaseBranch != job.DefaultBranch:
		// A merged run serves a push as well. Nor can anyone displace it by opening a pull request against another base.
		return false
	case old.PolicyHash != job.PolicyHash || mergeBase(old) != mergeBase(job):
		return true
	case !runs(job):
		return !old.EndedBy(job.Outcome.Cause)
	default:
		// What the job came to, or is coming to, rested on earlier results of its needs.
		return old.WaitsFor != store.WantNeeds && slices.ContainsFunc(r.Add, func(j store.Job) bool {
			return slices.Contains(job.Needs, j.Name) && !j.EndedBy(event.CauseFilter)
		})
	}
}

// gainsCredential is true where the default branch has moved to a commit that has run as another branch's.
func (r *revision) gainsCredential(old, job store.Job) bool {
	return len(r.credentials.For(job.Repository, job.CredentialTrust())) > len(r.credentials.For(job.Repository, old.CredentialTrust()))
}

// gainsCache is true in that same case for a job with a cache, which a branch that moves only so would never save.
func gainsCache(old, job store.Job) bool { return job.Plan.Cache.Saves && !old.Plan.Cache.Saves }

// neverStarted reports a job that could not be planned, or that a full queue refused.
func neverStarted(j store.Job) bool {
	return j.Attempt == 0 && !runs(j) && j.Outcome.Conclusion == event.Error
}

func mergeBase(j store.Job) string {
	if j.Plan.Merge == "" {
		return ""
	}
	return j.BaseBranch
}

// lift gives a passing outcome to the stand-in of this name, if there is one.
func (r *revision) lift(name string, like store.Job, outcome event.Outcome) {
	switch old, exists := r.find(name, like.Trust); {
	case !exists:
	case old.Outcome.Conclusion != event.Success:
		r.Resolve[old.ID] = outcome
	case r.askedAgain(old, like):
		// GitHub shows the suite as queued until a Check of that name is made.
		r.Add = append(r.Add, store.Job{Name: name, Origin: like.Origin, Trigger: like.Trigger, Outcome: old.Outcome})
	}
}
