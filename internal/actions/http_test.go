package actions

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/uplink"
	"github.com/firebreak-ci/firebreak/webhook"
)

// overHTTP is a host with the real client and database, in real time.
type overHTTP struct {
	*host
	hub   *fakegithub.Server
	repo  *fakegithub.Repository
	store *store.Store
}

func newOverHTTP(t *testing.T, pool config.Pool) overHTTP {
	o := overHTTP{host: newHost(t, pool), hub: must.Get(fakegithub.Start(t.TempDir())), store: must.Get(store.Create(t.Context(), config.In(t.TempDir())))}
	t.Cleanup(func() {
		o.hub.Close()
		must.Do(t, o.store.Close())
		must.Equal(t, "violations", fmt.Sprint(o.hub.Violations()), "[]")
		must.Lack(t, fmt.Sprint(o.hub.Requests()), "registration-token") // A23
	})
	o.hub.EnableActions()
	o.repo = o.hub.AddWithoutGit("Acme/App")
	o.repo.SetVisibility(fakegithub.Private)
	o.guest = func(v *vm) {
		o.hub.SetOnline(v.id, true)
		v.say(runner.Signal{Listening: true})
	}
	o.prepare(must.Get(github.NewApp(must.Get(config.Load(must.Write(t, t.TempDir()+"/c.yml", o.hub.Config()))).GitHub, uplink.Route{})), o.store)
	return o
}

func (o overHTTP) deliver(job fakegithub.Job) fakegithub.Job {
	o.pools.Notice(github.DeliveredJob(must.Get(webhook.Parse("workflow_job", job.Payload()))))
	return job
}

func (o overHTTP) awaitIdle(n int) []*vm {
	must.Eventually(o.t, fmt.Sprint(n, " idle runners"), func() bool {
		all := must.Get(o.store.Pools(o.t.Context()))
		return len(all) == 1 && all[0].Idle == n
	})
	return o.alive()
}

func (o overHTTP) serve(job fakegithub.Job, v *vm) {
	v.say(runner.Signal{Took: &runner.Hint{Repository: o.repo.FullName, RunID: job.RunID, RunAttempt: job.Attempt}})
	must.Eventually(o.t, "the job's admission", v.working)
	o.deliver(o.hub.Complete(job.ID, "success", "log"))
	v.exit(runner.Done, "")
	must.Eventually(o.t, "its record", func() bool { return v.summary() == fmt.Sprint(job.ID, " closed") })
}

func TestA23A24SwappedJobsOverHTTP(t *testing.T) {
	t.Parallel()
	o := newOverHTTP(t, testPool("ci", 0, 5))
	mark, _, err := o.store.ClaimRunnerScopes(t.Context(), nil)
	must.Do(t, err)
	o.hub.AddRunner(fakegithub.Runner{Scope: "acme", Name: "firebreak-" + mark + "-ci-killed"})
	theirs := o.hub.AddRunner(fakegithub.Runner{Scope: "acme", Name: "firebreak-0000000000-ci-theirs"})
	// Only the poll at the start tells of the first job, and only its guest's hint of where it went.
	first := o.repo.Queue(fakegithub.Job{Labels: []string{"ci"}})
	o.run()
	o.awaitIdle(1)
	second := o.deliver(o.repo.Queue(fakegithub.Job{Labels: []string{"CI"}, RunFacts: fakegithub.RunFacts{Event: "pull_request", Fork: true}}))
	vms := o.awaitIdle(2)

	o.serve(o.deliver(must.Get(o.hub.Assign(second.ID, vms[0].id))), vms[0])
	o.serve(must.Get(o.hub.Assign(first.ID, vms[1].id)), vms[1])
	must.Eventually(t, "only the other daemon's runner to be left", func() bool { return len(o.hub.Runners()) == 1 })
	o.stop()
	must.Equal(t, "the one left", o.hub.Runners()[0].ID, theirs.ID)
	must.Equal(t, "forks", fmt.Sprint(vms[0].job.Run.Fork, vms[1].job.Run.Fork), "true false")
	must.Equal(t, "state", must.Get(o.store.Pools(t.Context()))[0].State, store.PoolStopped)
}

func TestB15RemovalOverHTTP(t *testing.T) {
	t.Parallel()
	pool := testPool("ci", 0, 2)
	pool.IdleTimeout = time.Millisecond
	o := newOverHTTP(t, pool)
	removals := make(chan struct{})
	o.hub.SetFault(func(r *http.Request) fakegithub.Fault {
		if r.Method == http.MethodDelete {
			return fakegithub.Fault{Until: removals}
		}
		return fakegithub.Fault{}
	})
	taken, cancelled := o.repo.Queue(fakegithub.Job{Labels: []string{"ci"}}), o.repo.Queue(fakegithub.Job{Labels: []string{"ci"}})
	o.run()
	vms := o.awaitIdle(2)
	must.Eventually(t, "both removals to be on their way", func() bool { return strings.Count(fmt.Sprint(o.hub.Requests()), "DELETE") == 2 })
	o.deliver(o.hub.Cancel(cancelled.ID))
	taken = must.Get(o.hub.Assign(taken.ID, vms[0].id))
	close(removals)

	must.Eventually(t, "the idle runner to go", vms[1].dead)
	must.Eventually(t, "the other to count as busy", func() bool { return must.Get(o.store.Pools(t.Context()))[0].Busy == 1 })
	must.Equal(t, "it lives", slices.Contains(o.alive(), vms[0]), true)
	o.serve(taken, vms[0])
	o.stop()
	must.Equal(t, "registrations", len(o.hub.Runners()), 0)
}
