package move_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/riverqueue/river"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/database"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/move"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/bucket"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/rig/released"
	"github.com/firebreak-ci/firebreak/internal/store"
)

type rig struct {
	move.Options
	t    *testing.T
	said strings.Builder
	// at is called with each step's message.
	at func(step string)
}

// newRig has a folder for its bucket.
func newRig(t *testing.T, format int) *rig {
	t.Parallel()
	r := &rig{t: t, at: func(string) {}}
	r.Options = move.Options{From: released.Host(t, format), To: newFleet(t), Actor: "unix:op", Say: func(format string, args ...any) {
		fmt.Fprintf(&r.said, format+"\n", args...)
		r.at(format)
	}}
	return r
}

func newFleet(t *testing.T) *config.Config {
	c := config.Default()
	c.StateDir, c.Database.URL, c.Storage = t.TempDir(), postgres.New(t), config.Storage{Dir: t.TempDir()}
	c.Audit.KeySecretFile = records.KeySecretFile(t)
	return c
}

func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes several moves")
	}
}

func (r *rig) run() error {
	_, err := move.Run(r.t.Context(), r.Options)
	return err
}

func (r *rig) ledgerOf(c *config.Config) *ledger.Ledger {
	l := must.Get(ledger.Open(r.t.Context(), c))
	r.t.Cleanup(func() { _ = l.Close() })
	return l
}

func (r *rig) storeOf(c *config.Config) *store.Store {
	db := must.Get(store.Create(r.t.Context(), c.Place()))
	r.t.Cleanup(func() { _ = db.Close() })
	return db
}

func (r *rig) onHost(statement string) {
	db := must.Get(sql.Open("sqlite", r.From.StateDir+"/firebreak.db"))
	defer db.Close()
	must.Get(db.ExecContext(r.t.Context(), statement))
}

func (r *rig) onFleet(statement string) {
	db := must.Get(database.Connect(r.t.Context(), r.To.Place()))
	defer db.Close()
	must.Get(db.ExecContext(r.t.Context(), statement))
}

// same upgrades the host, and compares what users see of the two.
func (r *rig) same() {
	r.t.Helper()
	r.storeOf(r.From)
	must.Equal(r.t, "what there is", released.Describe(r.t, r.To), released.Describe(r.t, r.From))
	must.Equal(r.t, "checkpoint", must.Get(r.ledgerOf(r.To).Checkpoint(r.t.Context())), must.Get(r.ledgerOf(r.From).Checkpoint(r.t.Context())))
}

func (r *rig) neitherStarts() {
	r.t.Helper()
	_, err := ledger.Open(r.t.Context(), r.To)
	must.Fail(r.t, err, "is being moved into this fleet")
	must.Fail(r.t, ledger.CheckNotMoved(r.From), "has been moved to a fleet")
}

// digests has the database and the records.
func digests(dir string) (all string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, d fs.DirEntry, _ error) error {
		if !d.IsDir() && (path == "firebreak.db" || strings.HasPrefix(path, "jobs/") || strings.HasPrefix(path, "moving/")) {
			all += fmt.Sprintln(path, record.DigestOf(must.Get(os.ReadFile(filepath.Join(dir, path)))))
		}
		return nil
	})
	return all
}

func TestEachReleasedStateIsMoved(t *testing.T) {
	formats := released.Formats()
	if testing.Short() {
		formats = formats[len(formats)-1:]
	}
	for _, format := range formats {
		t.Run(fmt.Sprint(format), func(t *testing.T) {
			r, ctx := newRig(t, format), t.Context()
			if !testing.Short() {
				r.To.Storage = bucket.New(t).Storage
			}
			host := r.ledgerOf(r.From)
			files, key, published := digests(r.From.StateDir), must.Get(host.PublicKeys(ctx))[0].Public, must.Get(host.Checkpoint(ctx))
			moved := must.Get(move.Run(ctx, r.Options))
			must.Equal(t, "records, and damaged ones", fmt.Sprint(moved.Records, moved.Damaged), "5 0")
			must.Equal(t, "the host's files", digests(r.From.StateDir), files)
			r.same()

			// A node takes up what the host has left, and signs with the same key.
			db, l := r.storeOf(r.To), r.ledgerOf(r.To)
			for _, a := range must.Get(db.Unsealed(ctx, -1)) {
				must.Do(t, l.Archive().Adopt(ctx, a.Job, a.Number))
				must.Get(l.Seal(ctx, event.Job{ID: a.Job, Attempt: a.Number}, "the daemon died"))
			}
			health := must.Get(l.Check(ctx, record.Anchor{Name: "the host's", Checkpoint: published}))
			must.Equal(t, "problems, and records", fmt.Sprint(health.Problems, health.Whole+health.Incomplete), "[] 5")
			var export bytes.Buffer
			must.Do(t, l.Export(ctx, &export, must.Get(db.Jobs(ctx, 0))[4].ID, 1))
			verdict, want := must.Get(record.Verify(&export, record.Trust{Keys: []record.PublicKey{key}})), record.Valid
			if format < released.FirstLedger {
				want = record.Incomplete
			}
			must.Equal(t, "verdict", fmt.Sprint(verdict.Status, verdict.Key), fmt.Sprint(want, key.ID()))

			tasks, workers := make(chan store.CommandTask, 1), river.NewWorkers()
			river.AddWorker(workers, river.WorkFunc(func(_ context.Context, task *river.Job[store.CommandTask]) error {
				tasks <- task.Args
				return nil
			}))
			defer must.Get(db.StartTasks(ctx, workers, slog.New(slog.DiscardHandler)))()
			must.Eventually(t, "the host's task", func() bool { return len(tasks) > 0 })
			must.Equal(t, "its job", (<-tasks).Job, must.Get(db.Jobs(ctx, 0))[3].ID)
		})
	}
}

func TestAFleetGoesOnWhereTheHostEnded(t *testing.T) {
	slow(t)
	r, ctx := newRig(t, 7), t.Context()
	host := r.storeOf(r.From)
	hold := store.RecordHold{Scope: store.HoldAll, Reason: "a\x00b\xff"}
	gone := must.Get(host.AddRecordHold(ctx, hold))
	must.Do(t, host.DropRecordHold(ctx, gone.ID))
	r.onHost(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4000)
		INSERT INTO deliveries (guid, event, digest, size, received_at, payload) SELECT 'g' || char(0), 'push', i, 0, 0, iif(i % 2, x'', NULL) FROM n`)
	r.onHost(`UPDATE jobs SET name = printf('%.600c', 'n') WHERE seq = 1; UPDATE listed SET name = printf('%.600c', 'n') WHERE seq = 1`)
	l := r.ledgerOf(r.From)
	must.Do(t, l.LogRemovals(ctx, func() (many []ledger.Removal) {
		for range 2100 {
			many = append(many, ledger.Removal{Job: must.Get(host.Jobs(ctx, 0))[2].ID, Attempt: 1, Parts: []ledger.Part{ledger.Logs}})
		}
		return many
	}()))
	large := event.Job{ID: "large", Attempt: 1}
	records.Write(t, l, r.From.StateDir, large, records.Blob(event.Artifacts, bytes.Repeat([]byte("artifact"), 1<<17))...)
	must.Do(t, r.run())
	r.same()
	must.Equal(t, "the large record", must.Get(r.ledgerOf(r.To).Verify(ctx, large.ID, 1)).Status, record.Valid)

	db := r.storeOf(r.To)
	must.Equal(t, "the next hold", must.Get(db.AddRecordHold(ctx, hold)).ID, gone.ID+1)
	job := store.Job{Trigger: store.Trigger{Commit: store.Commit{RepositoryID: 5, HeadSHA: "a"}, Trust: store.Untrusted}, Name: "new"}
	must.Get(db.Revise(ctx, job.Commit, store.QueueLimits{Repository: 9, Author: 9}, func([]store.Job) store.Revision { return store.Revision{Add: []store.Job{job}} }))
	must.Equal(t, "the newest job", must.Get(db.Jobs(ctx, 1))[0].Name, "new")
}

func TestAMoveThatIsInterruptedIsMadeAgain(t *testing.T) {
	r := newRig(t, 7)
	for _, step := range []string{"copying the database", "copying %d records", "copying the ledger"} {
		ctx, interrupt := context.WithCancel(t.Context())
		r.at = func(now string) {
			if now == step {
				interrupt()
			}
		}
		_, err := move.Run(ctx, r.Options)
		interrupt()
		must.Fail(t, err, "run the same command again")
		r.neitherStarts()
	}
	other := r.Options
	other.From = released.Host(t, 6)
	_, err := move.Run(t.Context(), other)
	must.Fail(t, err, "is not empty")
	must.Do(t, ledger.CheckNotMoved(other.From))

	must.Do(t, r.run())
	r.same()
	fleet := r.ledgerOf(r.To)
	must.Do(t, fleet.Act(t.Context(), ledger.Action{Actor: "unix:op", Verb: "job.cancel"}))
	must.Equal(t, "once more", errors.Is(r.run(), ledger.ErrMoved), true)
	var verbs []ledger.Verb
	for _, e := range must.Get(fleet.Entries(t.Context(), must.Get(fleet.Size(t.Context()))-3, -1)) {
		if e.Action != nil {
			verbs = append(verbs, e.Action.Verb)
		}
	}
	must.Equal(t, "the last entries", fmt.Sprint(verbs), "[fleet.move job.cancel]")
}

func TestTheHostCannotForkTheLedgerButCanGoBack(t *testing.T) {
	slow(t)
	r, ctx := newRig(t, 7), t.Context()
	must.Do(t, r.run())
	host := r.ledgerOf(r.From)
	_, rotateErr := host.Rotate(ctx, "unix:op", true)
	second := r.Options
	second.To = newFleet(t)
	_, moveErr := move.Run(ctx, second)
	key := r.From.StateDir + "/audit/signing.key"
	for _, err := range []error{ledger.CheckNotMoved(r.From), host.Ready(ctx), rotateErr, moveErr} {
		must.Fail(t, err, "mv "+key+".moved "+key)
	}
	must.Equal(t, "the second fleet has a ledger", ledger.Exists(second.To), false)
	must.Equal(t, "problems of the host", fmt.Sprint(must.Get(host.Check(ctx)).Problems), "[]")

	must.Do(t, os.Rename(key+".moved", key))
	must.Do(t, errors.Join(ledger.CheckNotMoved(r.From), host.Ready(ctx)))
	must.Fail(t, r.run(), "is not empty")
}

func TestWhatIsWrongShowsBeforeAnythingChanges(t *testing.T) {
	slow(t)
	r := newRig(t, 7)
	host, from, to := r.ledgerOf(r.From), *r.From, *r.To
	checkpoint := must.Get(host.Checkpoint(t.Context()))
	refused := func(problem string, change func()) {
		t.Helper()
		change()
		must.Fail(t, r.run(), problem)
		*r.From, *r.To = from, to
		must.Do(t, host.Ready(t.Context()))
		must.Equal(t, "checkpoint", must.Get(host.Checkpoint(t.Context())), checkpoint)
		must.Equal(t, "the fleet has a ledger", ledger.Exists(r.To), false)
	}
	refused("--from names a fleet", func() { r.From.Database = to.Database })
	refused("--config names no fleet", func() { r.To.Database = config.Database{} })
	refused("both configurations have the state_dir", func() { r.To.StateDir = from.StateDir + "/." })
	refused("there is no database", func() { r.From.StateDir = t.TempDir() })
	refused("audit.key_secret_file", func() { r.To.Audit.KeySecretFile = "" })
	refused("not a directory", func() { r.To.Storage.Dir = to.Audit.KeySecretFile + "/bucket" })
	refused("run the newer version", func() { *r.From = *released.Host(t, 7); released.MakeNewer(t, r.From) })
	refused("signing key is lost", func() {
		*r.From = *released.Host(t, 7)
		must.Do(t, os.Remove(r.From.StateDir+"/audit/signing.key"))
	})
	refused("is not empty", func() { *r.To = *newFleet(t); r.ledgerOf(r.To) })
	refused("a daemon is using", func() {
		daemon := must.Get(filelock.Try(from.StateDir + "/daemon.lock"))
		t.Cleanup(func() { _ = daemon.Close() })
	})
}

func TestWhatDoesNotArriveWholeStopsTheMove(t *testing.T) {
	slow(t)
	r := newRig(t, 7)
	r.storeOf(r.To)
	stopped := func(problem string) {
		t.Helper()
		must.Fail(t, r.run(), problem)
		r.neitherStarts()
	}
	r.onHost(`ALTER TABLE holds ADD COLUMN forgotten TEXT`)
	stopped("copy the table holds: the fleet's database has no place for its column forgotten")
	r.onHost(`ALTER TABLE holds DROP COLUMN forgotten; CREATE TABLE forgotten (a INTEGER)`)
	stopped(`"forgotten" does not exist`)
	r.onHost(`DROP TABLE forgotten`)

	r.onFleet(`CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN new.role = 'operator'; RETURN new; END $$;
		CREATE TRIGGER spoil BEFORE INSERT ON tokens FOR EACH ROW EXECUTE FUNCTION spoil()`)
	stopped("the table tokens of the fleet's database")
	r.onFleet(`DROP FUNCTION spoil CASCADE;
		CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN new.leaf = new.leaf || ' '::bytea; RETURN new; END $$;
		CREATE TRIGGER spoil BEFORE INSERT ON ledger_entries FOR EACH ROW EXECUTE FUNCTION spoil()`)
	stopped("has not kept the entries")
	r.onFleet(`DROP FUNCTION spoil CASCADE`)

	// What the bucket has lost since an earlier try is sent again.
	for _, object := range must.Get(filepath.Glob(r.To.Storage.Dir + "/records/*/*/logs-*")) {
		must.Write(t, object, "spoiled")
	}
	must.Do(t, r.run())
	r.same()
}

func TestADamagedRecordIsNamedAndADamagedLedgerRefused(t *testing.T) {
	slow(t)
	r := newRig(t, 7)
	must.Write(t, must.Get(filepath.Glob(r.From.StateDir + "/jobs/*/2/log"))[0], "changed")
	db := must.Get(sql.Open("sqlite", r.From.StateDir+"/audit/ledger.db"))
	defer db.Close()
	const swap = `UPDATE entries SET leaf = CAST(replace(CAST(leaf AS TEXT), ?, ?) AS BLOB)`
	must.Get(db.ExecContext(t.Context(), swap, "an inquiry", "a holiday"))
	must.Fail(t, r.run(), "not the one that was last signed")
	must.Get(db.ExecContext(t.Context(), swap, "a holiday", "an inquiry"))
	must.Equal(t, "damaged", must.Get(move.Run(t.Context(), r.Options)).Damaged, 1)
	must.Contain(t, r.said.String(), "attempt 2: log")
}
