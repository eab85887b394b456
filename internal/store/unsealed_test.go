package store

import (
	"errors"
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestWhatANodeStillOwes(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place, "ended", "running"), t.Context()
		ended, running, unrun := r.claim(), r.claim(), r.add("unrun")
		must.Equal(t, "results owed at first", must.Get(r.OwesResults(ctx)), false)
		must.Do(t, errors.Join(r.Finish(ctx, ended, passed), r.Cancel(ctx, unrun)))
		must.Equal(t, "results owed", must.Get(r.OwesResults(ctx)), true)
		jobs := func(attempts []Attempt, err error) (ids []string) {
			must.Do(t, err)
			for _, a := range attempts {
				ids = append(ids, a.Job)
			}
			return ids
		}
		own := []string{ended.Job, running.Job}
		if !r.postgres {
			own = append(own, unrun)
		}
		same(t, "its own", jobs(r.UnsealedBy(ctx, r.Node(), 9)), fmt.Sprint(own))
		same(t, "if it died", jobs(r.Abandoned(ctx, r.Node(), 9)), fmt.Sprint([]string{ended.Job}))
		same(t, "nobody's", jobs(r.Abandoned(ctx, "", 9)), fmt.Sprint([]string{unrun}))
		must.Do(t, r.SetSeal(ctx, unrun, 0, "seal"))
		same(t, "nodes", must.Get(r.UnsealedNodes(ctx)), fmt.Sprint([]string{r.Node()}))

		l := r.taken("actions")
		must.Equal(t, "busy runners", len(must.Get(r.BusyRunners(ctx))), 1)
		must.Do(t, r.SetFinished(ctx, l, moment(1)))
		must.Equal(t, "once its VM is gone", len(must.Get(r.BusyRunners(ctx))), 0)
	})
}
