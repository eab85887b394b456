package jobs

import (
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestAWorkerRunsJobsOverTheLink(t *testing.T) {
	r := newLinked(t, "")
	w := r.dial("one", "").work()
	r.expect(r.open(1, "first", "second").HeadSHA, "test=success")
	lease := store.Lease{Job: r.lastJob().ID, Attempt: 1}
	must.Contain(t, r.sealedEvents(lease), `"conclusion":"success"`, `"teardown":{"confirmed":true}`)
	must.Equal(t, "log", r.logOf(lease), "==> first\nfirst\n==> second\nsecond\n")

	r.open(2, "wait")
	must.Eventually(t, "the start", func() bool { return w.fake.running.Load() == 1 })
	must.Do(t, r.store.Cancel(t.Context(), r.lastJob().ID))
	r.expect(r.lastJob().HeadSHA, "test=cancelled")
}
