package web

import (
	"errors"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// pass is the one way to a route's handler.
func (c *call) pass() error {
	if err := c.admit(); err != nil {
		return err
	}
	defer c.leave()
	if err := c.Gate.CheckForgery(c.r, c.caller); err != nil {
		return err
	}
	if err := c.parseQuery(); err != nil {
		return err
	}
	if err := c.findJob(); err != nil {
		return err
	}
	if err := c.stillAllowed(); err != nil {
		return err
	}
	if err := c.checkAttempt(); err != nil {
		return err
	}
	return c.route.serve(c)
}

// admit finds out who the caller is, and takes one of the places that there are for such.
func (c *call) admit() (err error) {
	arrived := c.arriving.take("")
	if arrived == nil {
		return errBusy
	}
	defer arrived()
	if c.caller, err = c.Gate.Identify(c.r); err != nil {
		return err
	}
	if c.who, c.share = c.caller.Key(), c.anonymous; c.caller.SignedIn() {
		c.share = c.signedIn
	}
	if c.leave = c.share.requests.take(c.who); c.leave == nil {
		return refuse(api.TooMany, "too many requests are under way; send fewer at once, and try again")
	}
	return nil
}

// findJob leaves it to the gate to refuse one that does not exist, as it would one that is hidden.
func (c *call) findJob() error {
	if !c.route.Need.AboutJob() {
		return nil
	}
	attempt, err := c.number("attempt", -1, 0, math.MaxInt32)
	if err != nil {
		return err
	}
	job, err := c.Reader.Job(c.ctx(), c.r.PathValue("id"))
	if errors.Is(err, store.ErrNoJob) {
		return nil
	}
	// A page that was opened while the job waited asks for attempt 0, which stands for the latest once the job has started.
	if c.job, c.attempt, c.pinned = &job, job.Attempt, attempt > 0; c.pinned {
		c.attempt = int(attempt)
	}
	return err
}

func (c *call) checkAttempt() error {
	if c.job != nil && c.attempt > c.job.Attempt {
		return refuse(api.NotFound, "the job has had %d attempts; leave out attempt for the latest", c.job.Attempt)
	}
	return nil
}

// stillAllowed asks the gate, which reads afresh whether the job is public and the caller's session or token works.
func (c *call) stillAllowed() error {
	for began := time.Now(); ; {
		err := c.Gate.Allow(c.ctx(), c.caller, c.route.Need, c.job, c.attempt)
		if err == nil {
			c.allowed = c.attempt
		}
		if !isDenial(err) || !c.mayBecomePublic() {
			return err
		}
		// A stream that is open waits in the place that it has had all along.
		if !c.w.begun && time.Since(began) >= c.Publishing {
			return errStarting
		}
		select {
		case <-c.ctx().Done():
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

var errStarting = refuse(api.Unavailable, "the job is starting, and is not yet known to be public; try again in a few seconds")

// longQueued is a little less than the wait after which control asks GitHub again whether a job's repository is public.
const longQueued = 50 * time.Second

// mayBecomePublic reports whether the job has only just been claimed. It is private until control
// has said otherwise, and those who watched it wait should not be turned away in that moment.
func (c *call) mayBecomePublic() bool {
	if c.route.Need != access.ViewJob || c.job == nil || c.job.PublicAt == 0 {
		return false
	}
	job, err := c.Reader.Job(c.ctx(), c.job.ID)
	// An attempt that has stopped being public stays private, as does one with a credential.
	if err != nil || c.allowed == job.Attempt || len(c.Config.Now().Credentials.For(job.Repository, job.CredentialTrust())) > 0 {
		return false
	}
	window := c.Publishing
	if job.Started.Sub(time.UnixMilli(job.PublicAt)).Abs() > longQueued {
		window += c.Confirming
	}
	return time.Since(job.Started).Abs() < window && c.Gate.AwaitsLatest(c.ctx(), &job, c.attempt)
}

// may is for what is shown or left out. If the gate cannot tell, it is left out.
func (c *call) may(need access.Need) bool {
	return c.Gate.Allow(c.ctx(), c.caller, need, c.job, c.attempt) == nil
}

// gateRefusal turns one of the gate's into one of ours, and returns any other error as it is.
func gateRefusal(err error) error {
	if r := new(access.Refusal); errors.As(err, &r) {
		return refusal(r.Body)
	}
	return err
}

func isDenial(err error) bool {
	var r refusal
	return errors.As(gateRefusal(err), &r) && slices.Contains([]api.Code{api.Unauthenticated, api.Forbidden, api.NotFound}, r.Code)
}

// byGate is for the routes that the gate answers itself.
func byGate(serve func(*access.Gate, http.ResponseWriter, *http.Request)) handler {
	return handler{serve: func(c *call) error {
		serve(c.Gate, c.w, c.r)
		return nil
	}}
}
