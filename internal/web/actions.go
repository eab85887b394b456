package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// act logs an action, and only then takes it. From there on it does not depend on the client's staying.
func (c *call) act(verb ledger.Verb, detail, done string, take func(context.Context) error) (api.Done, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx()), 30*time.Second)
	defer cancel()
	if err := c.Ledger.Act(ctx, ledger.Action{Actor: c.caller.Actor(), Verb: verb, Target: c.job.ID, Detail: detail}); err != nil {
		c.Log.WithError(err).WithField("job", c.job.ID).Error("an action was refused, as it could not be logged")
		return api.Done{}, refuse(api.Unavailable, "nothing was done, because it could not be written to the audit log; the operator finds the cause in the daemon's log")
	}
	if err := take(ctx); err != nil {
		return api.Done{}, err
	}
	job, err := c.Reader.Job(ctx, c.job.ID)
	return api.Done{Message: done, Job: summaryOf(&job)}, err
}

var (
	errCompleted = refuse(api.Conflict, "the job has already completed; there is nothing to cancel")
	errActions   = refuse(api.Conflict, "%s", store.ErrActions)
)

func (c *call) cancel() (api.Done, error) {
	if c.job.State == store.Completed {
		return api.Done{}, errCompleted
	}
	// Anyone may read the outcome, and a token's name is the operator's own business.
	who := cmp.Or(c.caller.Account().Login, "the operator")
	done, err := c.act("job.cancel", "", "Cancelled.", func(ctx context.Context) error { return c.Queue.CancelBy(ctx, c.job.ID, who) })
	if errors.Is(err, store.ErrCompleted) {
		return done, errCompleted
	} else if done.Job.State == store.Running {
		done.Message = "Cancelling; its VM will be gone in a few seconds."
	}
	return done, err
}

func (c *call) retry() (api.Done, error) {
	if c.job.Plan.Actions != nil {
		return api.Done{}, errActions
	}
	latest, err := c.latest()
	if err != nil {
		return api.Done{}, err
	} else if latest.State != store.Completed {
		return api.Done{}, refuse(api.Conflict, "this job is already %s, as %s; wait for it, or cancel it first", latest.State, latest.ID)
	}
	return c.act("job.retry", "", "It will be planned again, as a new job.", func(ctx context.Context) error {
		return c.Queue.CommandBy(ctx, store.Retry, c.job.ID, c.caller.Account())
	})
}

func (c *call) approve() (api.Done, error) {
	var seen api.Approval
	err := json.NewDecoder(http.MaxBytesReader(c.w, c.r.Body, 4<<10)).Decode(&seen)
	switch ask := c.job.Asks(); {
	case c.job.Plan.Actions != nil:
		return api.Done{}, errActions
	case ask == nil:
		return api.Done{}, refuse(api.Conflict, "this job asks for nothing that needs approval; to run it again, retry it")
	case err != nil || seen.PolicyHash == "":
		return api.Done{}, refuse(api.BadRequest, `send {"policy_hash": "..."}, with the hash that the job has under "asks", once you have read what it would grant`)
	case seen.PolicyHash != ask.Hash:
		return api.Done{}, refuse(api.Conflict, "this job asks for something other than what you saw; look at it again")
	}
	return c.act("job.approve", "policy "+seen.PolicyHash+" for commit "+c.job.HeadSHA, "Approved for commit "+c.job.HeadSHA+" alone.", func(ctx context.Context) error {
		return c.Queue.CommandBy(ctx, store.Approve, c.job.ID, c.caller.Account())
	})
}
