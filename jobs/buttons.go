package jobs

import (
	"context"
	"errors"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/webhook"
)

const approveButton = "approve"

// checkPressed carries out a re-run or an approval from GitHub. The job is found by the id that we put on its Check.
func (p *planning) checkPressed(ctx context.Context, e webhook.Event) error {
	commit := store.Commit{RepositoryID: e.Repository.ID, HeadSHA: e.Check.HeadSHA}
	jobs, err := p.pressedJobs(ctx, commit, e.Check.ExternalID)
	approval := e.Action == "requested_action"
	if err != nil {
		return inDatabase(err)
	} else if len(jobs) == 0 || (approval && (e.Check.Button != approveButton || e.Check.ExternalID == "" || !hasButton(jobs[0]))) {
		p.log.Info("delivery starts no job: it is about no Check or button of ours")
		return nil
	}
	relocate := func(t *store.Trigger) { locate(t, p.triggerOf(e, t.Event, t.HeadSHA)) }
	relocate(&jobs[0].Trigger)
	if allowed, err := p.canWrite(ctx, jobs[0].Trigger, e.Sender); err != nil {
		return err
	} else if !allowed {
		p.log.WithField("sender", e.Sender.Login).Warn("delivery starts no job: its sender has no write access")
		return nil
	}
	if approval {
		return p.approve(ctx, jobs[0], e.Sender)
	}
	return p.retry(ctx, commit, jobs, relocate)
}

// pressedJobs returns the job with this id if it is the commit's, or with no id, the commit's whole suite.
func (p *planning) pressedJobs(ctx context.Context, commit store.Commit, id string) ([]store.Job, error) {
	if id == "" {
		return p.store.CurrentJobs(ctx, commit)
	}
	job, err := p.store.Job(ctx, id)
	if err == nil && job.Commit == commit && job.Plan.Actions == nil {
		return []store.Job{job}, nil
	} else if errors.Is(err, store.ErrNoJob) {
		return nil, nil
	}
	return nil, err
}

// approve grants what a job's Check showed, for its commit alone, and plans that commit again.
// If the policy is another by now, the approval matches nothing, and a new Check asks again.
func (p *planning) approve(ctx context.Context, job store.Job, by webhook.User) error {
	if job.Plan.Ask == nil {
		return nil
	}
	if err := p.store.Approve(ctx, job.Commit, store.Approval{PolicyHash: job.Plan.Ask.Hash, UserID: by.ID, Login: by.Login}); err != nil {
		return inDatabase(err)
	}
	p.log.WithFields(logrus.Fields{"job": job.ID, "commit": job.HeadSHA, "policy": job.Plan.Ask.Hash, "by": by.Login}).Info("approved")

	// The job's own trigger may be out of date: the pull request can have left draft, or changed its base, while it waited.
	triggers, err := p.store.Heads(ctx, job.Commit)
	if err != nil {
		return inDatabase(err)
	}
	if triggers = slices.DeleteFunc(triggers, func(t store.Trigger) bool { return t.Trust != job.Trust }); len(triggers) == 0 {
		triggers = []store.Trigger{job.Trigger}
	}
	for _, t := range triggers {
		locate(&t, job.Trigger)
		if err := p.plan(ctx, request{Trigger: t}, nil); err != nil {
			return err
		}
	}
	return nil
}

// retry plans jobs of one commit again, under today's policy. It approves nothing.
func (p *planning) retry(ctx context.Context, commit store.Commit, jobs []store.Job, relocate func(*store.Trigger)) error {
	current, err := p.store.CurrentJobs(ctx, commit)
	if err != nil {
		return inDatabase(err)
	}
	// Each runs again for the reason that its latest run had.
	var requests []request
	for _, latest := range current {
		if !slices.ContainsFunc(jobs, func(j store.Job) bool { return j.Name == latest.Name && j.Trust == latest.Trust }) {
			continue
		}
		relocate(&latest.Trigger)
		i := slices.IndexFunc(requests, func(r request) bool { return r.Like(latest.Trigger) })
		if i < 0 {
			i, requests = len(requests), append(requests, request{Trigger: latest.Trigger})
		}
		requests[i].again = append(requests[i].again, latest.Name)
	}
	for _, r := range requests {
		if err := p.plan(ctx, r, nil); err != nil {
			return err
		}
	}
	return nil
}
