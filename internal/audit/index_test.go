package audit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestNoStatementScansTheIndex(t *testing.T) {
	r := newRig(t)
	const byTerm, byID = "SEARCH terms USING PRIMARY KEY (term", "USING INTEGER PRIMARY KEY (rowid=?)"
	for statement, want := range map[string]string{
		selectBlocks: byTerm + ">? AND term<?)", selectTerms: byTerm, clearBits: byTerm + "=? AND block=?)", deleteBlock: byTerm + "=? AND block=?)",
		selectHeader: byID, selectFindings: byID, setHeader: byID, countRemoved: byID, deleteFindings: byID, deleteRecord: byID,
		selectPeriod:  byID,
		selectOldest:  "SEARCH records USING COVERING INDEX records_by_time",
		selectRecord:  "SEARCH records USING COVERING INDEX records_by_job (job=? AND attempt=?)",
		selectCached:  "USING INDEX records_with_cache",
		selectUses:    "SEARCH uses USING PRIMARY KEY (record=? AND key>? AND key<?)",
		deleteUses:    "SEARCH uses USING PRIMARY KEY (record=?)",
		selectReached: "SEARCH reached USING PRIMARY KEY (host=?)",
		deleteReached: "SEARCH reached USING PRIMARY KEY (host=? AND repository=?)",
	} {
		var plan, step string
		must.Do(t, inTx(t.Context(), r.db, func(t *tx) error {
			t.each("EXPLAIN QUERY PLAN "+statement, slices.Repeat([]any{1}, strings.Count(statement, "?")), []any{new(int), new(int), new(int), &step}, func() bool {
				plan += step + "\n"
				return true
			})
			return nil
		}))
		must.Contain(t, statement+": "+plan, want)
		must.Lack(t, plan, "TEMP B-TREE")
	}
}

func TestSeveralMayCatchUpAtOnce(t *testing.T) {
	r := newRig(t)
	r.add("a", passedTLS("a.test", 1))
	stale, entries := must.Get(r.progress(t.Context())), must.Get(r.ledger.Entries(t.Context(), 0, -1))
	r.catchUp()
	must.Do(t, r.another().indexSome(t.Context(), stale, entries))

	ctx, stop := context.WithCancel(t.Context())
	var followers sync.WaitGroup
	for range 3 {
		x := r.another()
		followers.Go(func() { x.Follow(ctx, func(err error) { t.Error(err) }) })
		r.add(fmt.Sprint(r.jobs), passedTLS("a.test", 1))
	}
	must.Do(t, r.ledger.Act(ctx, ledger.Action{Actor: "daemon", Verb: "job.cancel"}))
	size := must.Get(r.ledger.Size(ctx))
	must.Eventually(t, "the followers", func() bool { return must.Get(r.Through(ctx)) == size })
	stop()
	followers.Wait()
	r.expect(Query{Host: "a.test"}, "3 2 1 a")
	must.Equal(t, "counted once each", r.rows("reached WHERE records = 4"), 1)
}

func TestAnIndexThatCannotBeUsedIsRebuilt(t *testing.T) {
	r := newRig(t)
	r.add("a", deniedLookup("a.test"))
	r.catchUp()
	must.Get(r.db.ExecContext(t.Context(), `DELETE FROM terms; CREATE TABLE future (a); PRAGMA user_version = 99`))
	_, err := r.Search(t.Context(), Query{})
	must.Fail(t, err, "another version of Firebreak")
	must.Do(t, r.Close())
	r.Index = r.another()
	r.expect(Query{Host: "a.test"}, "a")

	must.Do(t, r.Close())
	must.Write(t, indexPath(r.config.StateDir), strings.Repeat("no database", 1000))
	r.Index = r.another()
	r.expect(Query{Host: "a.test"}, "a")
	must.Equal(t, "mode", must.Get(os.Stat(indexPath(r.config.StateDir))).Mode().Perm(), 0o600)

	other := newRig(t)
	other.add("b", deniedLookup("b.test"))
	other.add("c")
	must.Do(t, errors.Join(r.Close(), other.Close()))
	must.Do(t, os.Rename(indexPath(r.config.StateDir), indexPath(other.config.StateDir)))
	other.Index = other.another()
	must.Equal(t, "with another ledger's index", jobsOf(must.Get(other.Search(t.Context(), Query{Host: "*.test"}))), "b")
	other.expect(Query{Host: "*.test"}, "b")
	must.Equal(t, "and once that is replaced", other.rows("records WHERE job != 'a'"), 2)
}

// The daemon has the jobs' database open when a search opens it again. If that cost it its lock,
// the next command to end would take itself for the last user, and remove the log that the daemon writes to.
func TestASearchLeavesTheDaemonsLockOnItsDatabase(t *testing.T) {
	r := newRig(t)
	db := must.Get(store.Create(t.Context(), r.config.Place()))
	defer db.Close()
	r.search(Query{})
	file := must.Get(os.Open(filepath.Join(r.config.StateDir, "firebreak.db")))
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	must.Do(t, unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock))
	must.Equal(t, "the lock on the file", lock.Type, unix.F_RDLCK)
}
