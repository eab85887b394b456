package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pressly/goose/v3"
	"github.com/riverqueue/river"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/database"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
)

// twoNodes returns two daemons on one PostgreSQL.
func twoNodes(t *testing.T) (a, b rig, place config.Place) {
	place = placeAt(t, postgres.New(t))
	return rig{daemonAt(t, place), t, place.Dir}, rig{daemonAt(t, place), t, place.Dir}, place
}

func arrives[T any](t *testing.T, what string, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(time.Minute):
		t.Fatalf("gave up waiting for %s", what)
		panic("not reached")
	}
}

func startTasks(t *testing.T, s *Store, work func(context.Context, *river.Job[PlanTask]) error) {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(work))
	t.Cleanup(must.Get(s.StartTasks(t.Context(), workers, slog.New(slog.DiscardHandler))))
}

func TestBothDatabasesHaveTheSameTablesAndColumns(t *testing.T) {
	lite, pg := daemonAt(t, config.In(t.TempDir())), daemonAt(t, placeAt(t, postgres.New(t)))
	const ours = ` NOT LIKE 'river%' AND t NOT LIKE 'goose%' AND t NOT LIKE 'sqlite%' AND c != 'rowid' ORDER BY 1`
	describe := func(s *Store, columns string) string {
		return strings.Join(must.Get(query(t.Context(), s.db, column[string], `SELECT t || '.' || c || ' ' || kind || ' ' || nullable FROM (`+columns+`) AS found WHERE t`+ours)), "\n")
	}
	must.Equal(t, "PostgreSQL's columns", describe(pg, `SELECT table_name AS t, column_name AS c, is_nullable AS nullable,
			CASE data_type WHEN 'bigint' THEN 'INTEGER' WHEN 'boolean' THEN 'INTEGER' WHEN 'bytea' THEN 'BLOB' ELSE upper(data_type) END AS kind
			FROM information_schema.columns WHERE table_schema = current_schema()`),
		describe(lite, `SELECT s.name AS t, i.name AS c, i.type AS kind, iif(i."notnull" OR i.pk, 'NO', 'YES') AS nullable
			FROM sqlite_schema s, pragma_table_info(s.name) i WHERE s.type = 'table'`))
	version := func(s *Store) int {
		return must.Get(query(t.Context(), s.db, column[int], `SELECT max(version_id) FROM goose_db_version`))[0]
	}
	must.Equal(t, "PostgreSQL's format", version(pg), version(lite))
}

func TestNodesStartTogetherAndRefuseANewerFormat(t *testing.T) {
	place, ctx := placeAt(t, postgres.New(t)), t.Context()
	_, err := Open(ctx, place)
	must.Fail(t, err, "it is empty; start `firebreak serve` first")
	// goose tries again if another is making its table, and that would keep the nodes apart by luck.
	db := must.Get(database.Connect(ctx, place))
	must.Get(must.Get(goose.NewProvider(goose.DialectPostgres, db, must.Get(fs.Sub(migrations, "migrations/postgres")))).GetDBVersion(ctx))
	must.Do(t, db.Close())
	var starting sync.WaitGroup
	for range 4 {
		starting.Go(func() {
			if s, err := Create(ctx, place); err != nil {
				t.Error(err)
			} else {
				_ = s.Close()
			}
		})
	}
	starting.Wait()
	must.Equal(t, "it exists and is writable", Exists(place) && Writable(place), true)
	must.Get(daemonAt(t, place).db.ExecContext(ctx, "INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)"))
	for _, open := range []func(context.Context, config.Place) (*Store, error){Create, Open} {
		_, err = open(ctx, place)
		must.Fail(t, err, "it has format 9999, and this Firebreak knows up to")
	}
}

func TestALockHasOneHolder(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		ctx, s := t.Context(), daemonAt(t, place)
		users := []*Store{s, s}
		if s.postgres {
			command := must.Get(Open(ctx, place))
			defer command.Close()
			users = append(users, command, daemonAt(t, place))
		}
		held, unlock, ok, err := s.TryLock(ctx, "a")
		must.Equal(t, "the first", fmt.Sprint(ok, err, held.Err()), "true <nil> <nil>")
		for _, other := range users {
			_, _, ok, err := other.TryLock(ctx, "a")
			must.Equal(t, "a second", fmt.Sprint(ok, err), "false <nil>")
			brief, cancel := context.WithTimeout(ctx, 30*time.Millisecond)
			_, _, err = other.Lock(brief, "a")
			cancel()
			must.Equal(t, "one that waits in vain", errors.Is(err, context.DeadlineExceeded), true)
			_, free, err := other.Lock(ctx, "b")
			must.Do(t, err)
			free()
		}
		unlock()
		unlock()
		must.Equal(t, "its context has ended", held.Err() != nil, true)

		var inside atomic.Int32
		var all sync.WaitGroup
		for _, user := range users {
			all.Go(func() {
				for range 10 {
					_, unlock, err := user.Lock(ctx, "a")
					must.Equal(t, "holders", fmt.Sprint(inside.Add(1), err), "1 <nil>")
					time.Sleep(time.Millisecond)
					inside.Add(-1)
					unlock()
				}
			})
		}
		all.Wait()
	})
}

func TestADutyPassesOnWhenItsHolderIsDone(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		a := daemonAt(t, place)
		b := a
		if a.postgres {
			b = daemonAt(t, place)
		}
		first, stop := context.WithCancel(t.Context())
		began, ended := make(chan string, 9), make(chan struct{})
		go a.Alone(first, "duty", func(ctx context.Context) { began <- "a"; <-ctx.Done(); began <- "a ends" })
		arrives(t, "the first", began)
		go func() {
			defer close(ended)
			b.Alone(t.Context(), "duty", func(context.Context) { began <- "b" })
		}()
		b.Alone(t.Context(), "other", func(context.Context) { time.Sleep(100 * time.Millisecond) })
		stop()
		arrives(t, "Alone to return with its function", ended)
		must.Equal(t, "what followed", fmt.Sprint(<-began, ", ", <-began, ", ", len(began)), "a ends, b, 0")
	})
}

func TestANodeIsAliveUntilItIsClosed(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		a, b := daemonAt(t, place), daemonAt(t, place)
		alive := func(node string) bool { return must.Get(a.NodeAlive(t.Context(), node)) }
		must.Equal(t, "itself, the other, none, a stranger", fmt.Sprint(alive(a.Node()), alive(b.Node()), alive(""), alive("x")), fmt.Sprint(true, a.postgres, false, false))
		must.Do(t, b.Close())
		must.Equal(t, "once closed", alive(b.Node()), false)
	})
}

func TestAChangeIsToldToTheOtherNodes(t *testing.T) {
	a, b, place := twoNodes(t)
	// The daemons are also woken every few seconds, so this listens as they do.
	told, listening := make(chan string, 99), make(chan struct{}, 1)
	go database.Listen(t.Context(), place, wakeChannel, func(payload string) { told <- payload }, func() { wakeUp(listening) })
	arrives(t, "the listener", listening)
	wakes := func() string {
		deaf := newStore(true)
		deaf.heard(arrives(t, "a notice", told))
		return fmt.Sprint(len(deaf.QueueChanged()), len(deaf.OutboxChanged()), len(deaf.taskAdded))
	}
	id := a.add("test")
	must.Equal(t, "a new job wakes", wakes(), "1 1 0")
	must.Get(b.AddDelivery(t.Context(), Delivery{Event: "push"}, Plan))
	must.Equal(t, "a delivery wakes", wakes(), "0 0 1")
	command := must.Get(Open(t.Context(), place))
	must.Do(t, errors.Join(command.Cancel(t.Context(), id), command.Close()))
	must.Equal(t, "a command that ends at once wakes", wakes(), "1 1 0")
}

func TestOnlyTheTasksThatNobodyRunsAreRescued(t *testing.T) {
	a, b, place := twoNodes(t)
	ctx, dead := t.Context(), daemonAt(t, place)
	begun := make(chan int64, 9)
	work := func(_ context.Context, task *river.Job[PlanTask]) error {
		begun <- task.Args.Delivery
		<-ctx.Done()
		return nil
	}
	for i, node := range []string{b.Node(), dead.Node(), a.Node()} {
		must.Get(a.AddDelivery(ctx, Delivery{Event: "push", Payload: fmt.Append(nil, i)}, Plan))
		must.Get(a.db.ExecContext(ctx, `UPDATE river_job SET state = 'running', attempt = 1, attempted_at = now(), attempted_by = ARRAY['earlier', ?] WHERE state = 'available'`, node))
	}
	a.rescuePoll = 20 * time.Millisecond
	startTasks(t, a.Store, work)
	must.Equal(t, "its own, whose start was lost", arrives(t, "a task", begun), 3)
	must.Do(t, dead.Close())
	must.Equal(t, "the dead node's", arrives(t, "a task", begun), 2)
	time.Sleep(20 * a.rescuePoll)
	must.Equal(t, "begun again while running", len(begun), 0)
	must.Equal(t, "attempts used up", a.count("river_job WHERE attempt != 1"), 0)
}

func TestAFleetCarriesOnAfterPostgreSQLHasCrashed(t *testing.T) {
	server := postgres.NewServer(t, postgres.Options{Listen: "127.0.0.1:0"})
	place, ctx := placeAt(t, server.Database(t)), t.Context()
	a, b := rig{daemonAt(t, place), t, ""}, rig{daemonAt(t, place), t, ""}
	// Only a wake can start a task, and only the reconnection can spare a lease.
	b.taskPoll = time.Hour
	planned, duty := make(chan int64, 9), make(chan error, 9)
	startTasks(t, b.Store, func(_ context.Context, task *river.Job[PlanTask]) error { planned <- task.Args.Delivery; return nil })
	go a.Alone(ctx, "duty", func(held context.Context) { duty <- nil; <-held.Done(); duty <- context.Cause(held) })
	_ = arrives(t, "the duty", duty)
	a.add("test")
	l := a.claim()
	must.Get(a.db.ExecContext(ctx, `UPDATE jobs SET lease_expires_at = 1`))

	server.Crash(t)
	must.Equal(t, "the duty is lost", errors.Is(arrives(t, "the duty to end", duty), database.ErrLost), true)
	_, _, _, err := a.TryLock(ctx, "any")
	must.Equal(t, "a lock meanwhile fails", err != nil, true)
	must.Eventually(t, "the other to notice", func() bool { _, _, ok := b.session.Steady(); return !ok })
	server.Start(t)
	must.Do(t, arrives(t, "the duty again", duty))
	must.Eventually(t, "both to be back", func() bool {
		present, _ := database.Present(ctx, a.reader, nodeLock(b.Node()))
		_, _, ok := b.session.Steady()
		return present && ok && b.Ping(ctx) == nil
	})
	var isNew bool
	must.Eventually(t, "a delivery", func() bool {
		isNew, _ = a.AddDelivery(ctx, Delivery{Event: "push"}, Plan)
		return isNew
	})
	arrives(t, "its planning on the other node", planned)

	// A command has no background that reads its clock.
	c := must.Get(Open(ctx, place))
	defer c.Close()
	booted, returned, _ := b.session.Steady()
	for _, moment := range []struct {
		what    string
		session *database.Session
		now     time.Time
		alive   bool
		expired int
	}{
		{"a new node, just after the server's start", c.session, booted.Add(renewalGrace - time.Millisecond), false, 0},
		{"just after coming back", b.session, returned, true, 0},
		{"well after the start, but not after coming back", b.session, returned.Add(renewalGrace - time.Millisecond), false, 0},
		{"later", b.session, returned.Add(renewalGrace), false, 1},
	} {
		own := c.session
		c.session, c.now = moment.session, func() time.Time { return moment.now }
		must.Equal(t, moment.what, fmt.Sprint(must.Get(c.NodeAlive(ctx, "absent")), len(must.Get(c.ExpireLeases(ctx, true)))), fmt.Sprint(moment.alive, moment.expired))
		c.session = own
	}
	must.Equal(t, "the job", a.status(l.Job), "queued")
}

func TestOneNodesStartLeavesTheOthersLeases(t *testing.T) {
	a, b, _ := twoNodes(t)
	a.add("test")
	a.claim()
	b.advance(renewalGrace)
	must.Get(a.db.ExecContext(t.Context(), `UPDATE jobs SET lease_expires_at = lease_expires_at + 3600000`))
	must.Equal(t, "expired", len(must.Get(b.ExpireLeases(t.Context(), true))), 0)
}
