package jobs

import (
	"bytes"
	"context"
	"fmt"
	"net/http/httptest"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/backup"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

func TestARestoredHostFinishesItsJobsWithoutMirrors(t *testing.T) {
	r := newRig(t, "")
	r.expect(r.open(1, "make").HeadSHA, "test=success")
	pr := r.announce(r.push(2, "jobs: {test: "+steps("wait")+", after: {needs: [test], steps: [{run: make}]}}"), "opened")
	r.awaitThat(pr.HeadSHA, "test", "running", func(c fakegithub.Check) bool { return c.Status == "in_progress" })
	r.awaitThat(pr.HeadSHA, "after", "queued", func(c fakegithub.Check) bool { return c.Status == "queued" })
	var archive bytes.Buffer
	must.Get(backup.Write(t.Context(), r.config, "unix:op", &archive))
	r.stop()
	must.Do(t, r.store.Close())

	file := configure(t, r.hub, "")
	must.Get(backup.Restore(t.Context(), must.Get(config.Load(file)), "unix:op", &archive))
	r.site = openSite(file, t.Output())
	hook := httptest.NewServer(r.hook)
	defer hook.Close()
	r.hub.SetHook(hook.URL)
	close(r.machines.release)
	r.startWith(sourceReaders{r.machines})
	r.expect(pr.HeadSHA, "after=success test=success")
	health := must.Get(records.Open(t, r.config.StateDir).Check(t.Context()))
	must.Equal(t, "problems, whole and incomplete records", fmt.Sprint(health.Problems, health.Whole, health.Incomplete), "[] 3 1")
}

// sourceReaders have each job read its source, which the fake alone does not.
type sourceReaders struct{ *fakeMachines }

func (m sourceReaders) execute(ctx context.Context, spec jobfile.Spec, source machine.Source, sink event.Sink) (event.Outcome, teardown) {
	var pack bytes.Buffer
	if err := source.Pack(ctx, &pack); err != nil || !bytes.HasPrefix(pack.Bytes(), []byte("PACK")) {
		return event.Outcome{Conclusion: event.Failure, Message: fmt.Sprint("no source: ", err)}, func() error { return nil }
	}
	return m.fakeMachines.execute(ctx, spec, source, sink)
}
