package store

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// taken adds an Actions job that is as like a native one as it can be.
func (r rig) taken(name string) Lease {
	j := queued(name)
	j.Trust, j.Event, j.Branch, j.DefaultBranch, j.Plan.Actions = Trusted, "push", "main", "main", &event.Actions{JobID: 71}
	return Lease{must.Get(r.AddActionsJob(r.t.Context(), j)).ID, 1}
}

func TestAnActionsJobGetsNoLetterAndNoSecondAttempt(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place), t.Context()
		failed, interrupted, lost := r.taken("a"), r.taken("a"), r.taken("a")
		must.Do(t, r.PostProgress(ctx, failed.Job, 0))
		must.Do(t, r.Finish(ctx, failed, event.Fault(event.CauseVMLost, "")))
		must.Do(t, r.Finish(ctx, interrupted, event.Fault(event.CauseInterrupted, "")))
		must.Equal(t, "the leases lost", fmt.Sprint(r.loseLeases()), fmt.Sprint([]Lease{lost}))
		for _, j := range must.Get(r.Jobs(ctx, 0)) {
			must.Do(t, r.SetSeal(ctx, j.ID, 1, "seal"))
			must.Equal(t, "the job", fmt.Sprintln(j.State, j.Attempt, j.Origin, j.Notes()), "completed 1 actions 71 []\n")
		}
		must.Equal(t, "letters", r.count("outbox"), 0)
	})
}

func TestAnActionsJobIsNoPartOfNativePlanning(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place), t.Context()
		head := Trigger{Commit: commit}
		must.Do(t, r.MoveHead(ctx, "pull/1", head, ""))
		l := r.taken("build")
		must.Equal(t, "current jobs, contenders and busy repositories",
			fmt.Sprint(len(must.Get(r.CurrentJobs(ctx, commit))), len(must.Get(r.Contenders(ctx))), len(must.Get(r.Busy(ctx, 1)))), "0 0 0")

		build, test := queued("build"), queued("test", "build")
		build.Trust, test.Trust = Trusted, Trusted
		added := r.put(QueueLimits{2, 2}, build, test)
		must.Equal(t, "what the queue's limits refuse", added[1].Outcome, nil)
		head.HeadSHA = "b"
		other := r.taken("build")
		must.Do(t, r.Finish(ctx, other, passed))
		must.Equal(t, "what a native job waits for", must.Get(r.Job(ctx, added[1].ID)).WaitsFor, WantNeeds)
		_, err := r.Baseline(ctx, build)
		must.Equal(t, "there is no baseline", errors.Is(err, ErrNoJob), true)

		must.Do(t, r.MoveHead(ctx, "pull/1", head, "moved"))
		must.Equal(t, "a native job is superseded", must.Get(r.Job(ctx, added[0].ID)).EndedBy(event.CauseSuperseded), true)
		must.Do(t, r.CancelRepository(ctx, commit.RepositoryID, "no access"))
		must.Equal(t, "it is to be cancelled", must.Get(r.Renew(ctx, l)), false)
		must.Do(t, r.Cancel(ctx, l.Job))
		must.Equal(t, "once the operator has said so", must.Get(r.Renew(ctx, l)), true)
	})
}

func TestAnActionsJobEndsWhenItsVMDid(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place), t.Context()
		l, gone := r.taken("a"), time.Now().Add(-time.Minute).Truncate(time.Millisecond).UTC()
		must.Do(t, r.SetFinished(ctx, l, gone))
		must.Do(t, r.Finish(ctx, l, passed))
		must.Equal(t, "its end", must.Get(r.Job(ctx, l.Job)).Finished, gone)
	})
}
