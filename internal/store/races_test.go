package store

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// race makes transactions overlap for certain. It locks a table against writes, begins each of them in turn once the one before
// is waiting, there or behind another, and then lets all go. So each has read all that it can before any has committed.
func (r rig) race(table string, racers ...func() error) []error {
	r.t.Helper()
	ctx := r.t.Context()
	gate := must.Get(r.db.BeginTx(ctx, nil))
	must.Get(gate.ExecContext(ctx, `SET LOCAL idle_in_transaction_session_timeout = 0; LOCK TABLE `+table+` IN SHARE MODE`))
	errs := make([]error, len(racers))
	var running sync.WaitGroup
	var ended atomic.Int32
	for i, racer := range racers {
		running.Go(func() { errs[i] = racer(); ended.Add(1) })
		must.Eventually(r.t, "a racer to wait", func() bool {
			return int(ended.Load())+r.count(`pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) > i
		})
	}
	must.Do(r.t, gate.Rollback())
	running.Wait()
	return errs
}

// raceToCommit is race with the gate at the commit of whatever has changed a job or an attempt, or added a session.
func (r rig) raceToCommit(racers ...func() error) []error {
	r.t.Helper()
	must.Get(r.db.ExecContext(r.t.Context(), `CREATE TABLE gate ();
		CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM gate; RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER pass AFTER UPDATE ON jobs INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pass();
		CREATE CONSTRAINT TRIGGER pass AFTER INSERT ON sessions INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pass();
		CREATE CONSTRAINT TRIGGER pass AFTER UPDATE ON attempts INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pass()`))
	defer func() { must.Get(r.db.ExecContext(r.t.Context(), `DROP FUNCTION pass CASCADE; DROP TABLE gate`)) }()
	return r.race("gate", racers...)
}

func errOf[T any](_ T, err error) error { return err }

func TestRaces(t *testing.T) {
	first, second, _ := twoNodes(t)
	ctx := t.Context()
	run := func(name string, test func(t *testing.T, a, b rig)) {
		t.Run(name, func(t *testing.T) {
			must.Get(first.db.ExecContext(ctx, `DELETE FROM outbox; DELETE FROM attempts; DELETE FROM jobs; DELETE FROM heads`))
			first.now, second.now = first.session.Now, second.session.Now
			test(t, rig{first.Store, t, ""}, rig{second.Store, t, ""})
		})
	}
	finish := func(r rig, l Lease) func() error { return func() error { return r.Finish(ctx, l, passed) } }
	claim := func(r rig, id string) func() error { return func() error { return errOf(r.Claim(ctx, id)) } }
	cancel := func(r rig, id string) func() error { return func() error { return r.Cancel(ctx, id) } }
	running := func(r rig, name string) Lease {
		id := r.add(name)
		return Lease{id, must.Get(r.Claim(ctx, id)).Attempt}
	}
	revise := func(r rig, limit int, jobs ...Job) func() error {
		return func() error {
			return errOf(r.Revise(ctx, jobs[0].Commit, QueueLimits{limit, limit}, func([]Job) Revision { return Revision{Add: jobs} }))
		}
	}

	run("two needs pass at once", func(t *testing.T, a, b rig) {
		x, y := running(a, "x"), running(a, "y")
		last := a.add("last", "x", "y")
		must.Do(t, errors.Join(a.raceToCommit(finish(a, x), finish(b, y))...))
		must.Equal(t, "it waits for", must.Get(a.Job(ctx, last)).WaitsFor, "")
	})
	run("a need passes while its job is added", func(t *testing.T, a, b rig) {
		x := running(a, "x")
		must.Do(t, errors.Join(a.race("listed_repositories", revise(b, 9, queued("last", "x")), finish(a, x))...))
		y := running(a, "y")
		must.Do(t, errors.Join(a.raceToCommit(finish(a, y), revise(b, 9, queued("after", "y")))...))
		must.Equal(t, "jobs that wait", a.count("jobs WHERE waits_for != ''"), 0)
	})
	run("two commits fill a queue", func(t *testing.T, a, b rig) {
		other := queued("x")
		other.HeadSHA = "b"
		must.Do(t, errors.Join(a.race("outbox", revise(a, 1, queued("x")), revise(b, 1, other))...))
		must.Equal(t, "queued", a.count("jobs WHERE state = 'queued'"), 1)
	})
	run("two moves of one head", func(t *testing.T, a, b rig) {
		move := func(r rig, sha string) func() error {
			job := queued("x")
			job.HeadSHA = sha
			return func() error {
				return errOf(r.MoveAndRevise(ctx, Move{"pull/1", job.Trigger, ""}, QueueLimits{9, 9}, func([]Job) Revision { return Revision{Add: []Job{job}} }))
			}
		}
		must.Do(t, errors.Join(a.race("outbox", move(a, "a"), move(b, "b"))...))
		must.Equal(t, "queued, and of the head", fmt.Sprint(a.count("jobs WHERE state = 'queued'"), a.count("jobs JOIN heads USING (head_sha) WHERE state = 'queued'")), "1 1")
	})
	run("two claims", func(t *testing.T, a, b rig) {
		id := a.add("x")
		must.Equal(t, "answers", fmt.Sprint(a.raceToCommit(claim(a, id), claim(b, id))), fmt.Sprint([]error{nil, ErrNoJob}))
	})
	run("a claim and a cancel", func(t *testing.T, a, b rig) {
		x, y := a.add("x"), a.add("y")
		must.Do(t, errors.Join(a.raceToCommit(claim(a, x), cancel(b, x))...))
		must.Equal(t, "the worker is told", must.Get(a.Renew(ctx, Lease{x, 1})), true)
		must.Equal(t, "the other way round", fmt.Sprint(a.raceToCommit(cancel(a, y), claim(b, y))), fmt.Sprint([]error{nil, ErrNoJob}))
	})
	run("a cancel and a fault", func(t *testing.T, a, b rig) {
		l := running(a, "x")
		must.Do(t, errors.Join(a.raceToCommit(cancel(a, l.Job), func() error { return b.Finish(ctx, l, event.Fault(event.CauseVMLost, "")) })...))
		must.Equal(t, "it is not run again", a.status(l.Job), "cancelled cancelled")
	})
	run("a pass and a cancel", func(t *testing.T, a, b rig) {
		l := running(a, "x")
		must.Equal(t, "answers", fmt.Sprint(a.raceToCommit(finish(a, l), cancel(b, l.Job))), fmt.Sprint([]error{nil, ErrCompleted}))
	})
	for name, supersede := range map[string]func(rig) error{
		"repository": func(r rig) error { return r.CancelRepository(ctx, commit.RepositoryID, "") },
		"moved head": func(r rig) error { return r.MoveHead(ctx, "pull/1", Trigger{Commit: Commit{5, "b"}}, "") },
		"lost head":  func(r rig) error { return r.DropHead(ctx, "pull/1", commit, "") },
	} {
		run("a fault and the cancelling of a "+name, func(t *testing.T, a, b rig) {
			must.Do(t, a.MoveHead(ctx, "pull/1", Trigger{Commit: commit}, ""))
			l := running(a, "x")
			must.Do(t, errors.Join(a.raceToCommit(func() error { return supersede(a) }, func() error { return b.Finish(ctx, l, event.Fault(event.CauseVMLost, "")) })...))
			must.Equal(t, "it is not run again", a.status(l.Job), "cancelled superseded")
		})
	}
	run("two nodes expire a lease, and its worker reports", func(t *testing.T, a, b rig) {
		l := running(a, "x")
		var taken atomic.Int32
		expire := func(r rig) func() error {
			r.advance(time.Hour)
			return func() error {
				expired, err := r.ExpireLeases(ctx, false)
				taken.Add(int32(len(expired)))
				return err
			}
		}
		must.Equal(t, "answers", fmt.Sprint(a.raceToCommit(expire(a), expire(b), finish(b, l))), fmt.Sprint([]error{nil, nil, ErrStale}))
		must.Equal(t, "taken, faults and state", fmt.Sprint(taken.Load(), must.Get(a.Job(ctx, l.Job)).Faults, " ", a.status(l.Job)), "1 1 queued")
	})
	run("a late renewal and an expiry", func(t *testing.T, a, b rig) {
		l := running(a, "x")
		a.advance(time.Hour)
		b.advance(time.Hour)
		must.Do(t, errors.Join(a.raceToCommit(func() error { return errOf(a.Renew(ctx, l)) }, func() error { return errOf(b.ExpireLeases(ctx, false)) })...))
		must.Equal(t, "the job whose lease was renewed", a.status(l.Job), "running")
	})
	run("a result and its seal", func(t *testing.T, a, b rig) {
		l := running(a, "x")
		before := must.Get(a.NextLetter(ctx, 1, Progress)).revision
		must.Do(t, errors.Join(a.raceToCommit(finish(a, l), func() error { return b.SetSeal(ctx, l.Job, 1, "seal") })...))
		must.Equal(t, "changes that the Check is to show", must.Get(a.NextLetter(ctx, 1, Progress)).revision-before, 2)
	})
	run("a result and the seals of many", func(t *testing.T, a, b rig) {
		done, l := running(a, "done"), running(a, "x")
		must.Do(t, finish(a, done)())
		revisions := func() (sum int64) {
			must.Do(t, a.db.QueryRowContext(ctx, `SELECT sum(revision)::bigint FROM outbox`).Scan(&sum))
			return sum
		}
		before := revisions()
		must.Do(t, errors.Join(a.raceToCommit(finish(a, l), func() error {
			noted, err := b.SetSeals(ctx, []Attempt{{Job: done.Job, Number: 1, Seal: "one"}, {Job: l.Job, Number: 1, Seal: "two"}})
			must.Equal(t, "noted", noted, 2)
			return err
		})...))
		must.Equal(t, "changes that the Checks are to show", revisions()-before, 3)
		must.Equal(t, "sealed", len(must.Get(a.Sealed(ctx))), 2)
	})
	run("a result while its letter is sent", func(t *testing.T, a, b rig) {
		l := running(a, "x")
		letter := must.Get(a.NextLetter(ctx, 1, Progress))
		must.Do(t, errors.Join(a.raceToCommit(finish(a, l), func() error { return b.Sent(ctx, letter, Check{ID: 7}, false) })...))
		must.Equal(t, "the result's letter", must.Get(a.NextLetter(ctx, 1, Result)).Job, l.Job)
	})
	run("two senders begin a write", func(t *testing.T, a, b rig) {
		id := a.add("x")
		begin := func(r rig) func() error {
			return func() error { return r.BeginWrite(ctx, id, Check{}, Check{Name: "x", Unsure: time.Now()}) }
		}
		must.Equal(t, "answers", fmt.Sprint(a.raceToCommit(begin(a), begin(b))), fmt.Sprint([]error{nil, ErrStale}))
	})
	run("two nodes get the same deliveries", func(t *testing.T, a, b rig) {
		var news atomic.Int32
		var all sync.WaitGroup
		for i := range 200 {
			all.Go(func() {
				isNew, err := []rig{a, b}[i%2].AddDelivery(ctx, Delivery{Event: "push", Payload: fmt.Append(nil, i/2)}, Plan)
				if must.Equal(t, "error", err, nil); isNew {
					news.Add(1)
				}
			})
		}
		all.Wait()
		must.Equal(t, "new ones, and tasks", fmt.Sprint(news.Load(), a.count("river_job")), "100 100")
	})
	run("two nodes set the pools", func(t *testing.T, a, b rig) {
		set := func(r rig) func() error { return func() error { return r.SetPools(ctx, make([]PoolStatus, 20)) } }
		must.Do(t, errors.Join(a.race("pools", set(a), set(b), set(a), set(b))...))
	})
	run("two nodes add a session", func(t *testing.T, a, b rig) {
		add := func(r rig, hash byte) func() error {
			return func() error {
				return r.AddSession(ctx, Session{Hash: []byte{hash}, Expires: time.Now().Add(time.Hour)}, 1, time.Now())
			}
		}
		must.Do(t, errors.Join(a.raceToCommit(add(a, 1), add(b, 2))...))
		must.Equal(t, "sessions kept", a.count("sessions"), 1)
	})
	run("a deadlock", func(t *testing.T, a, b rig) {
		var tries atomic.Int32
		lock := func(r rig, order string) func() error {
			return func() error {
				return r.inTx(ctx, func(tx *sql.Tx) error {
					tries.Add(1)
					x, y, _ := strings.Cut(order, " ")
					if err := errors.Join(r.serialize(ctx, tx, x), errOf(tx.ExecContext(ctx, `DELETE FROM holds`))); err != nil {
						return err
					}
					return r.serialize(ctx, tx, y)
				})
			}
		}
		must.Do(t, errors.Join(a.race("holds", lock(a, "x y"), lock(b, "y x"))...))
		must.Equal(t, "one was run again", tries.Load() > 2, true)
	})
}
