package store

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

var passed = event.Outcome{Conclusion: event.Success}

type rig struct {
	*Store
	t   *testing.T
	dir string
}

func newRig(t *testing.T, jobNames ...string) rig {
	dir := t.TempDir() + "/odd ?#% name"
	must.Do(t, os.Mkdir(dir, 0o700))
	r := rig{must.Get(Create(t.Context(), dir)), t, dir}
	t.Cleanup(func() { _ = r.Close() })
	must.Get(r.AddDelivery(t.Context(), Delivery{"guid", "pull_request", []byte("{}")}, Plan))
	for _, name := range jobNames {
		r.add(name, 100)
	}
	return r
}

func (r rig) add(name string, maxQueued int) []Job {
	job := Job{Delivery: 1, RepositoryID: 5, Name: name, Trust: Untrusted}
	job.Plan.Rights.Disk = units.GiB
	return must.Get(r.AddJobs(r.t.Context(), []Job{job}, maxQueued))
}

func (r rig) claim() Lease {
	job := must.Get(r.Claim(r.t.Context(), units.GiB))
	return Lease{job.ID, job.Attempt}
}

func (r rig) count(from string) (n int) {
	must.Do(r.t, r.db.QueryRowContext(r.t.Context(), "SELECT count(*) FROM "+from).Scan(&n))
	return n
}

func (r rig) advance(d time.Duration) {
	now := r.now().Add(d)
	r.now = func() time.Time { return now }
}

func (r rig) status(id string) string {
	job := must.Get(r.Job(r.t.Context(), id))
	if job.Outcome == nil {
		return string(job.State)
	}
	return fmt.Sprint(job.Outcome.Conclusion, " ", job.Outcome.Cause)
}

func TestA28RepeatsChangeNothing(t *testing.T) {
	r := newRig(t, "test")
	for _, guid := range []string{"guid", "replayed"} {
		must.Equal(t, "new", must.Get(r.AddDelivery(t.Context(), Delivery{guid, "pull_request", []byte("{}")}, Plan)), false)
	}
	must.Equal(t, "jobs added again", len(r.add("test", 100)), 0)
	must.Equal(t, "rows", fmt.Sprint(r.count("deliveries"), r.count("jobs"), r.count("river_job")), "1 1 2")
}

func TestNotedDeliveryIsPlannedOnceItIsWanted(t *testing.T) {
	r := newRig(t)
	d := Delivery{"other", "pull_request", []byte(`{"a":1}`)}
	must.Get(r.AddDelivery(t.Context(), d, Note))
	must.Equal(t, "payloads", r.count("deliveries WHERE payload IS NOT NULL"), 1)
	must.Equal(t, "new", must.Get(r.AddDelivery(t.Context(), d, Plan)), true)
	must.Equal(t, "tasks", r.count("river_job"), 2)
}

func TestPruningSparesWhatIsNotPlannedYet(t *testing.T) {
	r := newRig(t)
	must.Get(r.AddDelivery(t.Context(), Delivery{"other", "ping", []byte("{}")}, Keep))
	r.advance(time.Hour)
	must.Do(t, r.PrunePayloads(t.Context(), time.Minute))
	must.Equal(t, "waiting", string(must.Get(r.Delivery(t.Context(), 1)).Payload), "{}")
	must.Equal(t, "done with", string(must.Get(r.Delivery(t.Context(), 2)).Payload), "")
}

func TestEachJobIsClaimedOnceAcrossProcesses(t *testing.T) {
	r := newRig(t)
	for i := range 20 {
		r.add(fmt.Sprint(i), 100)
	}
	_, err := r.Claim(t.Context(), units.GiB-1)
	must.Equal(t, "a claim with too little room", errors.Is(err, ErrNoJob), true)
	var claimed sync.Map
	var wg sync.WaitGroup
	for range 3 {
		other := must.Get(Open(t.Context(), r.dir))
		wg.Go(func() {
			defer other.Close()
			for job, err := other.Claim(t.Context(), units.GiB); err == nil; job, err = other.Claim(t.Context(), units.GiB) {
				if _, twice := claimed.LoadOrStore(job.ID, true); twice {
					t.Errorf("%s was claimed twice", job.Name)
				}
			}
		})
	}
	wg.Wait()
	must.Equal(t, "running", r.count("jobs WHERE state = 'running' AND attempt = 1"), 20)
}

func TestLostLeaseIsRetriedOnceAndCannotReport(t *testing.T) {
	r, ctx := newRig(t, "test"), t.Context()
	first := r.claim()
	for range 3 {
		r.advance(LeaseTime - time.Second)
		must.Equal(t, "expired while renewed", len(must.Get(r.ExpireLeases(ctx, false))), 0)
		must.Get(r.Renew(ctx, first))
	}
	r.advance(LeaseTime + time.Second)
	must.Get(r.ExpireLeases(ctx, false))
	second := r.claim()
	must.Equal(t, "second lease", second, Lease{first.Job, 2})

	_, renewErr := r.Renew(ctx, first)
	for _, err := range []error{renewErr, r.Holds(ctx, first), r.Finish(ctx, first, passed)} {
		must.Equal(t, "refused as stale", errors.Is(err, ErrStale), true)
	}
	must.Get(r.ExpireLeases(ctx, true))
	must.Equal(t, "after two losses", r.status(first.Job), "error interrupted")
	must.Equal(t, "a late pass", errors.Is(r.Finish(ctx, second, passed), ErrStale), true)
}

func TestShutdownDoesNotUseUpAJob(t *testing.T) {
	r := newRig(t, "test")
	for range 2 * maxLosses {
		must.Do(t, r.Finish(t.Context(), r.claim(), event.Fault(event.CauseInterrupted, "")))
	}
	l := r.claim()
	must.Do(t, r.Finish(t.Context(), l, passed))
	must.Equal(t, "status", r.status(l.Job), "success ")
}

func TestCancel(t *testing.T) {
	r, ctx := newRig(t, "running"), t.Context()
	running, queued := r.claim(), r.add("queued", 100)[0].ID
	must.Do(t, errors.Join(r.Cancel(ctx, running.Job), r.Cancel(ctx, queued)))
	must.Equal(t, "queued job", r.status(queued), "cancelled cancelled")
	must.Equal(t, "the worker is told", must.Get(r.Renew(ctx, running)), true)
	must.Get(r.ExpireLeases(ctx, true))
	must.Equal(t, "running job whose worker died", r.status(running.Job), "cancelled cancelled")
	must.Equal(t, "again", errors.Is(r.Cancel(ctx, queued), ErrCompleted), true)
	must.Equal(t, "unknown", errors.Is(r.Cancel(ctx, "none"), ErrNoJob), true)
}

func TestQueueLimitIsNamed(t *testing.T) {
	r := newRig(t, "a", "b")
	job := must.Get(r.Job(t.Context(), r.add("c", 2)[0].ID))
	must.Equal(t, "state", job.State, Completed)
	must.Contain(t, job.Outcome.Message, "limits.queued_per_repository")
}

func TestDatabaseIsDurablePrivateAndVersioned(t *testing.T) {
	r := newRig(t)
	must.Equal(t, "synchronous FULL", r.count("pragma_synchronous WHERE synchronous = 2"), 1)
	must.Equal(t, "mode", must.Get(os.Stat(r.dir+"/"+fileName+"-wal")).Mode().Perm(), 0o600)
	must.Get(r.db.ExecContext(t.Context(), "INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)"))
	_, err := Create(t.Context(), r.dir)
	must.Fail(t, err, "run the newer version")
	_, err = Open(t.Context(), t.TempDir())
	must.Fail(t, err, "start `firebreak serve`")
}
