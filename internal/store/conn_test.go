package store

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/riverqueue/river"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const (
	syncNormal = 1
	syncFull   = 2
)

func openStore(t *testing.T) *Store {
	s := must.Get(Create(t.Context(), config.In(t.TempDir())))
	t.Cleanup(func() { must.Do(t, s.Close()) })
	return s
}

func syncLevel(ctx context.Context, q querier) int {
	return must.Get(query(ctx, q, column[int], "PRAGMA synchronous"))[0]
}

func TestOnlyRepeatableWritesDoWithoutTheDisk(t *testing.T) {
	s, plain := openStore(t), t.Context()
	marked := repeatable(plain, true)
	for range 2 {
		must.Equal(t, "marked", syncLevel(marked, s.db), syncNormal)
		must.Equal(t, "after that", syncLevel(plain, s.db), syncFull)
		syncLevel(marked, s.db)
		must.Do(t, s.inTx(plain, func(tx *sql.Tx) error {
			must.Equal(t, "in a transaction", syncLevel(marked, tx), syncFull)
			return nil
		}))
	}
}

func TestADeliveryWakesPlanningWhoseWritesAreDurable(t *testing.T) {
	s, levels := openStore(t), make(chan int)
	s.taskPoll = time.Hour
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, _ *river.Job[PlanTask]) error {
		levels <- syncLevel(ctx, s.db)
		return nil
	}))
	defer must.Get(s.StartTasks(t.Context(), workers, slog.New(slog.DiscardHandler)))()
	for i := range 10 {
		must.Get(s.AddDelivery(t.Context(), Delivery{Event: "push", Payload: fmt.Append(nil, i)}, Plan))
		select {
		case level := <-levels:
			must.Equal(t, "in a task", level, syncFull)
		case <-time.After(time.Minute):
			t.Fatal("planning was not woken")
		}
	}
}

func TestAStatementCanBeUsedWhileItIsInUse(t *testing.T) {
	const count = `SELECT value FROM json_each(?)`
	must.Do(t, openStore(t).inTx(t.Context(), func(tx *sql.Tx) error {
		must.Get(query(t.Context(), tx, column[int], count, "[]"))
		all, err := query(t.Context(), tx, func(scan scanner) (string, error) {
			outer, err := column[int](scan)
			return fmt.Sprint(outer, must.Get(query(t.Context(), tx, column[int], count, "[8, 9]"))), err
		}, count, "[1, 2]")
		must.Equal(t, "rows", fmt.Sprint(all), "[1 [8 9] 2 [8 9]]")
		return err
	}))
}

// The tables that grow with history may be searched, or read through an index of their unfinished rows.
func TestNothingOnTheWayOfAJobReadsTheHistory(t *testing.T) {
	s, ctx := openStore(t), t.Context()
	s.reader.SetMaxOpenConns(1)
	statements := func() (all []string) {
		for _, db := range []*sql.DB{s.db, s.reader} {
			c := must.Get(db.Conn(ctx))
			must.Do(t, c.Raw(func(raw any) error {
				for text, statement := range raw.(*conn).compiled {
					all = append(all, text)
					delete(raw.(*conn).compiled, text)
					must.Do(t, statement.Close())
				}
				return nil
			}))
			must.Do(t, c.Close())
		}
		return all
	}
	statements() // those of the migrations

	must.Get(s.AddDelivery(ctx, Delivery{Event: "push", Payload: []byte("{}")}, Plan))
	must.Get(s.Delivery(ctx, 1))
	must.Do(t, s.Readdress(ctx, 1, 1))
	must.Get(s.IsContributor(ctx, 1, 1))
	var job Job
	for _, commit := range []string{"a", "b"} {
		job = Job{Name: "test", Trigger: Trigger{Commit: Commit{1, commit}, Installation: 1}}
		must.Get(s.Approvals(ctx, job.Commit))
		job = must.Get(s.MoveAndRevise(ctx, Move{Subject: "pull/1", To: job.Trigger}, QueueLimits{9, 9}, func([]Job) Revision { return Revision{Add: []Job{job}} }))[0]
	}
	must.Get(s.Contenders(ctx))
	must.Do(t, s.SetWant(ctx, job.ID, WantSlot))
	lease := Lease{job.ID, must.Get(s.Claim(ctx, job.ID)).Attempt}
	must.Get(s.Renew(ctx, lease))
	must.Get(s.ExpireLeases(ctx, false))
	must.Get(s.Addressees(ctx))
	must.Get(s.NextLetter(ctx, 1, Progress))
	must.Do(t, s.Finish(ctx, lease, event.Outcome{Conclusion: event.Success}))

	all := statements()
	must.Equal(t, "most statements were seen", len(all) > 20, true)
	unfinished := regexp.MustCompile(`INDEX jobs_(unfinished|queued|ready|next|running)\b`)
	harmless := regexp.MustCompile(`^SCAN (CONSTANT ROW|firsts|found|json_each)`)
	for _, text := range all {
		steps := must.Get(query(ctx, s.db, func(scan scanner) (step string, err error) {
			err = scan(new(int), new(int), new(int), &step)
			return step, err
		}, "EXPLAIN QUERY PLAN "+text, slices.Repeat([]any{nil}, strings.Count(text, "?"))...))
		for _, step := range steps {
			scans := strings.HasPrefix(step, "SCAN") || strings.HasSuffix(step, "(repository_id=?)")
			if scans && !unfinished.MatchString(step) && !harmless.MatchString(step) {
				t.Errorf("%s, in: %s", step, text)
			}
		}
	}
}
