package ledger_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/database"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

// TestOnPostgreSQL runs again the tests that are neither of a single host's files nor of the verifier alone.
func TestOnPostgreSQL(t *testing.T) {
	tests := []func(*testing.T){
		TestEveryRecordVerifiesInEveryLaterTree, TestEachKeyServesWhoeverHoldsIt, TestARecordThatIsTwiceInABatchIsSealedOnce,
		TestSealingIsDoneOnceWhereverItWasCutShort, TestRemovedPartsAreDeclaredAndCannotBeFaked, TestWritersTakeTurnsAndReadersSeeOneMoment,
	}
	if !testing.Short() {
		tests = append(tests, TestWhatIsNotWholeIsSealedAsIncomplete, TestARecordFromBeforeTheChainIsSealedWithItsOutcome, TestNoEntryWithoutItsSeal,
			TestHashingHoldsNoLock, TestADamagedLedgerIsNotSignedAgain, TestAStolenOldKeyVouchesForNoNewOne, TestA16AForgedSealFails,
			TestASealIsNotTakenAtItsWord, TestA16AJobCannotVanish, TestA16AnyChangeToAnExportedLogFails, TestARecordThatIsSealedTwiceIsFound)
	}
	for _, test := range tests {
		t.Run(path.Ext(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name())[1:], test)
	}
}

func TestARecordThatIsTwiceInABatchIsSealedOnce(t *testing.T) {
	h, second := newHost(t), jobOf("a")
	second.Attempt++
	entries := must.Get(h.SealAll(t.Context(), []ledger.Unsealed{{Job: jobOf("a")}, {Job: second}, {Job: jobOf("a")}}))
	must.Equal(t, "entries", fmt.Sprint(entries[0].Index, entries[1].Index, entries[2].Index, must.Get(h.Size(t.Context()))), "0 1 0 2")
	must.Equal(t, "in one commit", entries[1].Time, entries[0].Time)
	must.Equal(t, "problems", h.problems(), "")
}

func TestWritersTakeTurnsAndReadersSeeOneMoment(t *testing.T) {
	const nodes, each = 4, 12
	h := newHost(t)
	var all sync.WaitGroup
	for node := range nodes {
		l := h.again()
		all.Go(func() {
			for i := range each {
				var err error
				if i%nodes == node {
					_, err = l.Rotate(t.Context(), "unix:op", false)
				} else {
					err = l.Act(t.Context(), cancel)
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	for size := int64(0); size < nodes*each && !t.Failed(); {
		page := must.Get(h.Page(t.Context(), 0, -1))
		if size = page.Size; must.Get(page.Checkpoint.Tree()).Size != size || int64(len(page.Entries)) != size {
			t.Errorf("a page of size %d has %d entries and the checkpoint %q", size, len(page.Entries), page.Checkpoint)
		}
	}
	all.Wait()
	must.Equal(t, "problems", h.problems(), "")
}

func newFleet(t *testing.T) *config.Config {
	return &config.Config{StateDir: t.TempDir(), Database: config.Database{URL: postgres.New(t)}, Audit: config.Audit{KeySecretFile: records.KeySecretFile(t)}}
}

func openError(t *testing.T, c *config.Config) error {
	l, err := ledger.Open(t.Context(), c)
	if err == nil {
		_ = l.Close()
	}
	return err
}

func TestNodesThatStartTogetherMakeOneLedger(t *testing.T) {
	c := newFleet(t)
	must.Equal(t, "there at first", ledger.Exists(c), false)
	var starting sync.WaitGroup
	errs := make([]error, 4)
	for i := range errs {
		starting.Go(func() { errs[i] = openError(t, c) })
	}
	starting.Wait()
	must.Do(t, errors.Join(errs...))
	must.Equal(t, "there", ledger.Exists(c), true)
	must.Equal(t, "keys", len(must.Get(openHost(t, c).PublicKeys(t.Context()))), 1)
	must.Equal(t, "files", len(must.Get(os.ReadDir(c.StateDir))), 0)
}

func TestTheDatabaseAloneCannotSign(t *testing.T) {
	h := openHost(t, newFleet(t))
	h.run("job", 0)
	db := must.Get(database.Connect(t.Context(), h.config.Place()))
	defer db.Close()
	var stored []byte
	must.Do(t, db.QueryRowContext(t.Context(), `SELECT private FROM ledger_keys`).Scan(&stored))
	must.Equal(t, "the key is there to read", bytes.Contains(stored, h.privateKey().Seed()), false)

	c, key := *h.config, h.key()
	for file, problem := range map[string]string{
		records.KeySecretFile(t): "opens the ledger's signing key; copy the file from another control node",
		"":                       "the configuration has no audit.key_secret_file",
		t.TempDir() + "/none":    "no such file",
		must.Write(t, t.TempDir()+"/short", "hunter2"): "32 characters or more",
		must.Write(t, t.TempDir()+"/empty", "\n"):      "32 characters or more",
	} {
		c.Audit.KeySecretFile = file
		other := openHost(t, &c)
		_, err := other.Rotate(t.Context(), "unix:op", false)
		must.Fail(t, err, problem)
		must.Fail(t, other.Ready(t.Context()), problem)
		must.Lack(t, fmt.Sprint(err), "hunter2")
		must.Equal(t, "key", other.key(), key)
		is(t, verify(other.export("job"), key), record.Valid, "")
	}

	// A retired key is gone, and its encrypted form does not pass for the present one.
	must.Get(h.Rotate(t.Context(), "unix:op", false))
	var kept int
	must.Do(t, db.QueryRowContext(t.Context(), `SELECT count(private) FROM ledger_keys`).Scan(&kept))
	must.Equal(t, "private keys", kept, 1)
	h.sql(`UPDATE keys SET private = ?`, stored)
	must.Fail(t, h.Ready(t.Context()), "opens the ledger's signing key")
}

func TestTheSecretIsChangedWithoutARestart(t *testing.T) {
	a := openHost(t, newFleet(t))
	c := *a.config
	old, next := string(must.Get(os.ReadFile(c.Audit.KeySecretFile))), strings.Repeat("n", 32)
	c.Audit.KeySecretFile = must.Write(t, t.TempDir()+"/secret", old)
	b := openHost(t, &c)
	give := func(h host, secrets string) {
		must.Write(t, h.config.Audit.KeySecretFile, secrets)
		must.Do(t, errors.Join(a.Act(t.Context(), cancel), b.Act(t.Context(), cancel)))
	}
	give(a, next+"\r\n"+old)
	give(b, next+"\n"+old)
	must.Get(a.Rotate(t.Context(), "unix:op", false))
	give(a, next)
	give(b, next)
	must.Write(t, c.Audit.KeySecretFile, old)
	must.Contain(t, b.problems(), "no secret in "+c.Audit.KeySecretFile)

	must.Get(b.Rotate(t.Context(), "unix:op", true))
	must.Equal(t, "problems once the secret was given up for lost", b.problems(), "")
}

func TestAFleetRefusesANewerOrALostLedger(t *testing.T) {
	h := openHost(t, newFleet(t))
	h.sql(`UPDATE ledger_state SET format = 2; ALTER TABLE ledger_state DROP moving`)
	for _, err := range []error{openError(t, h.config), h.Act(t.Context(), cancel)} {
		must.Fail(t, err, "has format 2, and this Firebreak knows up to 1")
	}
	must.Equal(t, "entries", must.Get(h.Size(t.Context())), 0)

	h.sql(`DROP TABLE ledger_state, ledger_keys, ledger_entries, ledger_hashes; CREATE TABLE attempts AS SELECT 'sha256:a' AS seal`)
	must.Fail(t, openError(t, h.config), "has sealed records and no ledger")
	h.sql(`DROP TABLE attempts`)
	c := *h.config
	c.StateDir = newHost(t).state
	must.Fail(t, openError(t, &c), "firebreak fleet move")
	c.StateDir, c.Audit.KeySecretFile = h.state, ""
	must.Fail(t, openError(t, &c), "audit.key_secret_file")
	must.Fail(t, c.CheckServe(), "audit.key_secret_file")
	must.Equal(t, "a ledger was begun", ledger.Exists(&c), false)
}
