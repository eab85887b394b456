package jobs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strconv"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// request asks for a commit's jobs.
type request struct {
	store.Trigger
	// subject, if set, is the pull request or ref whose head the commit becomes.
	subject string
	// ref, if set, must still point to the commit.
	ref string
	// again names the jobs to run even though they have.
	again []string
	// fetching, if set, has begun already.
	fetching *fetching
}

// plan gives a commit the jobs that it lacks. earlier is an error from preparing the request. Like any
// other, it fails the commit's Checks once there is no attempt left, so that none is waited for in vain.
func (p *planning) plan(ctx context.Context, r request, earlier error) error {
	found, err := facts{}, earlier
	if err == nil {
		found, err = p.gather(ctx, r)
	}
	err = p.blameDisk(err)
	_, passing := patience(ctx, err)
	jobs, gate := decide(found, p.config) // after an error only the gate is of use
	switch {
	case err == nil:
	case errors.Is(err, errOvertaken):
		return p.overtaken()
	case errors.Is(err, source.ErrTooLarge):
		jobs = notRun(p.lastKnown(ctx, r.RepositoryID), event.Fault(event.CauseLimit, err.Error()), nil)
	case passing || !p.lastAttempt || errors.Is(err, github.ErrUninstalled):
		return err
	default:
		r.subject = "" // the event may be an old one, which must not cancel the real head's jobs
		jobs = notRun(p.lastKnown(ctx, r.RepositoryID), event.Fault(event.CauseSource, "the source could not be fetched: "+err.Error()), nil)
	}
	for i := range jobs {
		p.describe(&jobs[i], r.Trigger)
		jobs[i].Plan.Grantor = found.account(jobs[i].PolicyHash)
		jobs[i].Plan.Approver = cmp.Or(found.account(gate.ask.Hash), jobs[i].Plan.Grantor)
	}

	ctx = context.WithoutCancel(ctx)
	const why = "a newer push took its place"
	if len(jobs) == 0 {
		p.log.Info("delivery starts no job: no " + jobfile.Name + " has one for it")
		return p.release(ctx, r, why)
	}
	p.rush.begin(unclaimed)
	limits := store.QueueLimits{Repository: p.config.Limits.QueuedPerRepository, Author: p.config.Limits.QueuedPerAuthor}
	var revision store.Revision
	added, err := p.store.MoveAndRevise(ctx, store.Move{Subject: r.subject, To: r.Trigger, Why: why}, limits, func(current []store.Job) store.Revision {
		revision = revise(jobs, current, r.again, gate, p.config.Credentials)
		return revision
	})
	if err != nil {
		return inDatabase(err)
	}
	p.logResolved(ctx, revision.Resolve)
	for _, job := range added {
		p.log.WithFields(logrus.Fields{"job": job.ID, "name": job.Name, "trust": job.Trust}).Info("job planned")
	}
	return nil
}

// describe ties a job to its trigger.
func (p *planning) describe(job *store.Job, t store.Trigger) {
	job.Origin, job.Trigger, job.Plan.Origin = p.origin, t, p.github.CloneURL(onGitHub(t))
	variables := map[string]string{
		"FIREBREAK_EVENT": string(t.Event), "FIREBREAK_REPOSITORY": t.Repository, "FIREBREAK_SHA": t.HeadSHA,
		"FIREBREAK_BRANCH": t.Branch, "FIREBREAK_TAG": t.Tag, "FIREBREAK_PULL_REQUEST": "",
		"FIREBREAK_BASE_SHA": t.BaseSHA, "FIREBREAK_BASE_BRANCH": t.BaseBranch,
	}
	if t.PullRequest != 0 {
		variables["FIREBREAK_PULL_REQUEST"] = strconv.Itoa(t.PullRequest)
	}
	maps.Copy(variables, job.Plan.Variables)
	job.Plan.Variables = variables
}
