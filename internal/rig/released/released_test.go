package released_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/backup"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/rig/released"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestTheFormatBeforeTheNewestHasAFixture(t *testing.T) {
	migrations := must.Get(filepath.Glob("../../store/migrations/*.sql"))
	var newest int
	must.Get(fmt.Sscanf(strings.TrimLeft(filepath.Base(slices.Max(migrations)), "0"), "%d_", &newest))
	if !slices.Contains(released.Formats(), newest-1) {
		t.Errorf("format %d has no fixture; make testdata/state-%[1]d.tar.gz with the last release, as docs/backup.md says, and add one migration for a release", newest-1)
	}
}

func TestEachStateOpensWholeAndIsUpgraded(t *testing.T) {
	for _, format := range released.Formats() {
		t.Run(fmt.Sprint(format), func(t *testing.T) {
			t.Parallel()
			ctx, c := t.Context(), released.Host(t, format)
			list := func(db *store.Store) (all []string) {
				for _, job := range slices.Backward(must.Get(db.Jobs(ctx, 0))) {
					log, _ := os.ReadFile(joblog.Of(c.StateDir, job.ID, job.Attempt).Log())
					line := fmt.Sprintf("%s %s %s %d %q", job.Repository, job.Name, job.State, job.Attempt, strings.SplitN(string(log), "\n", 2)[0])
					if job.Outcome != nil {
						line += " " + string(job.Outcome.Conclusion)
					}
					all = append(all, line)
				}
				return all
			}
			const want = `Acme/app test completed 1 "==> make" success; Acme/app test completed 1 "==> fail" failure; Acme/app test completed 2 "==> flake" success; ` +
				`Acme/app test running 1 "==> make"; Acme/app after queued 0 ""`
			old := must.Get(store.Open(ctx, c.Place()))
			must.Equal(t, "the jobs before the upgrade", strings.Join(list(old), "; "), want)
			must.Do(t, old.Close())

			db := must.Get(store.Create(ctx, c.Place()))
			defer db.Close()
			must.Equal(t, "the jobs after it", strings.Join(list(db), "; "), want)
			must.Contain(t, released.Describe(t, c), "tasks 1,", "FullName:Acme/app")
			l := records.Open(t, c.StateDir)
			must.Equal(t, "jobs that were running", len(must.Get(db.ExpireLeases(ctx, true))), 1)
			for _, a := range must.Get(db.Unsealed(ctx, -1)) {
				must.Get(l.Seal(ctx, event.Job{ID: a.Job, Attempt: a.Number}, "the daemon died"))
			}
			health, counts := must.Get(l.Check(ctx)), "[] 0 5"
			if format >= released.FirstLedger {
				counts = "[] 4 1"
				must.Contain(t, released.Describe(t, c), "Name:Reports", "an inquiry")
				must.Equal(t, "keys", len(must.Get(l.PublicKeys(ctx))), 2)
			}
			must.Equal(t, "problems, whole and incomplete records", fmt.Sprint(health.Problems, health.Whole, health.Incomplete), counts)
		})
	}
}

func TestNewerStateIsRefusedAndUntouched(t *testing.T) {
	ctx, c := t.Context(), released.Host(t, 7)
	digests := func() string {
		return fmt.Sprint(record.DigestOf(must.Get(os.ReadFile(c.StateDir+"/firebreak.db"))), record.DigestOf(must.Get(os.ReadFile(c.StateDir+"/audit/ledger.db"))))
	}
	refused := func(problem string, errs ...error) {
		t.Helper()
		for _, err := range errs {
			must.Fail(t, err, problem)
			must.Fail(t, err, "run the newer version")
		}
	}
	released.MakeNewer(t, c)
	before := digests()
	refused("it has format 999", errOf(store.Open(ctx, c.Place())), errOf(store.Create(ctx, c.Place())), errOf(backup.Write(ctx, c, "unix:op", io.Discard)))
	must.Equal(t, "the files", digests(), before)

	c = released.Host(t, 7)
	data := must.Get(os.ReadFile(c.StateDir + "/audit/ledger.db"))
	data[63] = 2 // user_version
	must.Write(t, c.StateDir+"/audit/ledger.db", string(data))
	before = digests()
	refused("it has format 2", errOf(ledger.Open(ctx, c)), errOf(backup.Write(ctx, c, "unix:op", io.Discard)))
	must.Equal(t, "the files", digests(), before)
}

func errOf[T any](_ T, err error) error { return err }
