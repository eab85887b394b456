package store

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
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
	return rigAt(t, config.In(dir), jobNames...)
}

func rigAt(t *testing.T, place config.Place, jobNames ...string) rig {
	r := rig{daemonAt(t, place), t, place.Dir}
	must.Get(r.AddDelivery(t.Context(), Delivery{GUID: "guid", Event: "pull_request", Payload: []byte("{}")}, Plan))
	for _, name := range jobNames {
		r.add(name)
	}
	return r
}

var commit = Commit{5, "a"}

func queued(name string, needs ...string) Job {
	return Job{Trigger: Trigger{Commit: commit, Installation: 1, Trust: Untrusted}, Name: name, Needs: needs}
}

func (r rig) put(limits QueueLimits, jobs ...Job) []Job {
	return must.Get(r.Revise(r.t.Context(), jobs[0].Commit, limits, func([]Job) Revision { return Revision{Add: jobs} }))
}

func (r rig) add(name string, needs ...string) string {
	return r.put(QueueLimits{100, 100}, queued(name, needs...))[0].ID
}

func claimNext(t *testing.T, s *Store) (Job, error) {
	for _, c := range must.Get(s.Contenders(t.Context())) {
		if c.State == Queued {
			return s.Claim(t.Context(), c.ID)
		}
	}
	return Job{}, io.EOF
}

func (r rig) claim() Lease {
	job := must.Get(claimNext(r.t, r.Store))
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

// loseLeases takes back every running job, as happens after a daemon has died.
func (r rig) loseLeases() []Lease {
	if r.postgres {
		r.advance(LeaseTime + time.Second)
	}
	return must.Get(r.ExpireLeases(r.t.Context(), !r.postgres))
}

func (r rig) status(id string) string {
	job := must.Get(r.Job(r.t.Context(), id))
	if job.Outcome == nil {
		return string(job.State)
	}
	return fmt.Sprint(job.Outcome.Conclusion, " ", job.Outcome.Cause)
}

func TestA28RepeatsChangeNothing(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r := rigAt(t, place, "test")
		for _, guid := range []string{"guid", "replayed"} {
			must.Equal(t, "new", must.Get(r.AddDelivery(t.Context(), Delivery{GUID: guid, Event: "pull_request", Payload: []byte("{}")}, Plan)), false)
		}
		must.Equal(t, "rows", fmt.Sprint(r.count("deliveries"), r.count("river_job")), "1 1")
	})
}

func TestDeliveriesThatShareACommitEachGetTheirOwnAnswer(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r := rigAt(t, place)
		var news atomic.Int32
		var wg sync.WaitGroup
		for i := range 200 {
			wg.Go(func() {
				if must.Get(r.AddDelivery(t.Context(), Delivery{GUID: "guid", Event: "push", Payload: fmt.Append(nil, i/2)}, Plan)) {
					news.Add(1)
				}
				digest := sha256.Sum256(fmt.Append(nil, i/2))
				stored := must.Get(query(t.Context(), r.reader, column[int64], "SELECT id FROM deliveries WHERE digest = ?", hex.EncodeToString(digest[:])))
				must.Equal(t, "stored when it is acknowledged", string(must.Get(r.Delivery(t.Context(), stored[0])).Payload), fmt.Sprint(i/2))
			})
		}
		wg.Wait()
		must.Equal(t, "new ones, and tasks", fmt.Sprint(news.Load(), r.count("river_job")), "100 101")
		must.Do(t, r.Close())
		_, err := r.AddDelivery(t.Context(), Delivery{GUID: "guid", Event: "push", Payload: []byte("late")}, Plan)
		must.Fail(t, err, "closed")
	})
}

func TestNotedDeliveryIsPlannedOnceItIsWanted(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r := rigAt(t, place)
		d := Delivery{GUID: "other", Event: "pull_request", Payload: []byte(`{"a":1}`)}
		must.Get(r.AddDelivery(t.Context(), d, Note))
		must.Equal(t, "payloads", r.count("deliveries WHERE payload IS NOT NULL"), 1)
		must.Equal(t, "new", must.Get(r.AddDelivery(t.Context(), d, Plan)), true)
		must.Equal(t, "tasks", r.count("river_job"), 2)
	})
}

func TestPruningSparesWhatIsNotPlannedYet(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r := rigAt(t, place)
		must.Get(r.AddDelivery(t.Context(), Delivery{GUID: "other", Event: "ping", Payload: []byte("{}")}, Keep))
		r.advance(time.Hour)
		must.Do(t, r.Prune(t.Context(), time.Minute))
		must.Equal(t, "waiting", string(must.Get(r.Delivery(t.Context(), 1)).Payload), "{}")
		must.Equal(t, "done with", string(must.Get(r.Delivery(t.Context(), 2)).Payload), "")
	})
}

func TestEachJobIsClaimedOnceAcrossProcesses(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r := rigAt(t, place)
		for i := range 20 {
			r.add(fmt.Sprint(i))
		}
		var claimed sync.Map
		var wg sync.WaitGroup
		for range 3 {
			other := must.Get(Open(t.Context(), place))
			wg.Go(func() {
				defer other.Close()
				for job, err := claimNext(t, other); err == nil || errors.Is(err, ErrNoJob); job, err = claimNext(t, other) {
					if _, twice := claimed.LoadOrStore(job.ID, true); twice && err == nil {
						t.Errorf("%s was claimed twice", job.Name)
					}
				}
			})
		}
		wg.Wait()
		must.Equal(t, "running", r.count("jobs WHERE state = 'running' AND attempt = 1"), 20)
	})
}

func TestLostLeaseIsRetriedOnceAndCannotReport(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place, "test"), t.Context()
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
		for _, err := range []error{renewErr, r.Finish(ctx, first, passed)} {
			must.Equal(t, "refused as stale", errors.Is(err, ErrStale), true)
		}
		r.loseLeases()
		must.Equal(t, "after two losses", r.status(first.Job), "error interrupted")
		must.Equal(t, "a late pass", errors.Is(r.Finish(ctx, second, passed), ErrStale), true)
	})
}

func TestShutdownDoesNotUseUpAJob(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r := rigAt(t, place, "test")
		for range 2 * maxFaults {
			must.Do(t, r.Finish(t.Context(), r.claim(), event.Fault(event.CauseInterrupted, "")))
		}
		l := r.claim()
		must.Do(t, r.Finish(t.Context(), l, passed))
		must.Equal(t, "status", r.status(l.Job), "success ")
	})
}

func TestCancel(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place, "running"), t.Context()
		running, queued := r.claim(), r.add("queued")
		must.Do(t, errors.Join(r.Cancel(ctx, running.Job), r.Cancel(ctx, queued)))
		must.Equal(t, "queued job", r.status(queued), "cancelled cancelled")
		must.Equal(t, "the worker is told", must.Get(r.Renew(ctx, running)), true)
		r.loseLeases()
		must.Equal(t, "running job whose worker died", r.status(running.Job), "cancelled cancelled")
		must.Equal(t, "again", errors.Is(r.Cancel(ctx, queued), ErrCompleted), true)
		must.Equal(t, "unknown", errors.Is(r.Cancel(ctx, "none"), ErrNoJob), true)
	})
}

func TestRunnersFaultIsRetriedOnce(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r := rigAt(t, place, "test")
		for _, want := range []string{"queued", "error vm_lost"} {
			l := r.claim()
			must.Do(t, r.Finish(t.Context(), l, event.Fault(event.CauseVMLost, "")))
			must.Equal(t, "status", r.status(l.Job), want)
		}
	})
}

func TestOneAuthorCannotFillARepositorysQueue(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r := rigAt(t, place, "a", "b")
		outcome := func(name string, author int64) string {
			job := queued(name)
			job.Author = author
			return fmt.Sprint(must.Get(r.Job(t.Context(), r.put(QueueLimits{Repository: 3, Author: 2}, job)[0].ID)).Outcome)
		}
		must.Contain(t, outcome("c", 0), "limits.queued_per_author")
		must.Equal(t, "another author's job", outcome("d", 1), "<nil>")
		must.Contain(t, outcome("e", 2), "limits.queued_per_repository")
	})
}

func TestContendersAreTheFirstOfEachLane(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r := rigAt(t, place, "running")
		r.claim()
		var want []string
		for i, lane := range []Lane{{5, 2}, {5, 2}, {9, 1}, {5, 1}, {7, 3}, {9, 1}} {
			job := queued(fmt.Sprint(i))
			job.RepositoryID, job.Author = lane.Repository, lane.Author
			if id := r.put(QueueLimits{9, 9}, job)[0].ID; i != 1 && i != 5 {
				want = append(want, id)
			}
		}
		r.add("blocked", "running")
		var got []string
		for _, c := range must.Get(r.Contenders(t.Context()))[1:] {
			got = append(got, c.ID)
		}
		must.Equal(t, "contenders", fmt.Sprint(got), fmt.Sprint(want))
	})
}

func TestOutboxSendsResultsFirstAndKeepsOneLetterAJob(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place, "running", "waiting"), t.Context()
		next := func(least Urgency) Letter {
			letter, _ := r.NextLetter(ctx, 1, least)
			return letter
		}
		l := r.claim()
		ended := r.add("ended")
		must.Do(t, r.Cancel(ctx, ended))
		must.Equal(t, "letters", r.count("outbox"), 3)
		must.Equal(t, "the first", next(Progress).Job, ended)
		for range 3 {
			must.Do(t, r.Sent(ctx, next(Progress), Check{}, false))
		}

		for range 50 {
			must.Do(t, r.PostProgress(ctx, l.Job, time.Minute))
			r.advance(time.Second)
		}
		must.Equal(t, "progress before its time", next(Progress).Job, "")
		r.advance(11 * time.Second)
		must.Equal(t, "progress with nothing to spare", next(Later).Job, "")
		progress := next(Progress)
		must.Do(t, r.Finish(ctx, l, passed))
		must.Do(t, r.Sent(ctx, progress, Check{}, false))
		must.Equal(t, "a result that came while progress was being sent", next(Result).Job, l.Job)
	})
}

func TestDatabaseIsDurablePrivateAndVersioned(t *testing.T) {
	r := newRig(t)
	must.Equal(t, "synchronous FULL", r.count("pragma_synchronous WHERE synchronous = 2"), 1)
	must.Equal(t, "mode", must.Get(os.Stat(r.dir+"/"+fileName+"-wal")).Mode().Perm(), 0o600)
	must.Get(r.db.ExecContext(t.Context(), "INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)"))
	_, err := Create(t.Context(), config.In(r.dir))
	must.Fail(t, err, "run the newer version")
	_, err = Open(t.Context(), config.In(t.TempDir()))
	must.Fail(t, err, "start `firebreak serve`")
}
