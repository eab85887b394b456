package store

import (
	"fmt"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestFiguresAndNeedsDescribeWhatIsUnfinished(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place, "ended"), t.Context()
		r.advance(0)
		must.Do(t, r.Finish(ctx, r.claim(), passed))
		job := queued("waiting")
		job.Plan.Rights.Image = "lang:go"
		r.put(QueueLimits{9, 9}, job)
		r.advance(time.Minute)
		f := must.Get(r.Figures(ctx))
		must.Equal(t, "figures", fmt.Sprint(f.Queued[""].Count, f.Queued[""].Oldest.Round(time.Second), f.Running, f.Tasks, f.Checks, f.FailingChecks, f.Unsealed.Count, f.Unsealed.Oldest.Round(time.Second)),
			"1 1m0s 0 1 2 0 1 1m0s")
		needs := must.Get(r.Needs(ctx))
		must.Equal(t, "needs", fmt.Sprintln(len(needs), needs[0].Repository, needs[0].Job, needs[0].Image), "1 5 waiting lang:go\n")
	})
}
