package retention

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// Both records are sealed today, as at an upgrade: it is their own end that counts.
func TestRecordsStay400Days(t *testing.T) {
	r := newRig(t, "")
	r.add("a", spec{age: 400*day + time.Minute})
	r.add("b", spec{age: 400*day - time.Minute})
	must.Equal(t, "removals", r.pass().Removals, 1)
	r.has("a: b:ELA")
	must.Equal(t, "the ledger", r.logged(), "a[artifacts logs events]")
	must.Equal(t, "removals of a second pass", r.pass().Removals, 0)
	r.stillVerifies()
}

func TestEachPartHasItsOwnAge(t *testing.T) {
	r := newRig(t, "audit: {retention: {events: forever, logs: 90d, artifacts: 30d}}")
	r.add("a", spec{age: 5000 * day})
	r.add("b", spec{age: 60 * day})
	r.add("c", spec{age: 10 * day})
	for _, name := range []string{"a", "b"} {
		must.Do(t, r.dir(name).KeepAnnotations(joblog.Annotations{}))
	}
	r.pass()
	r.has("a:E b:EL c:ELA")
	var left []string
	for _, f := range must.Get(os.ReadDir(string(r.dir("a")))) {
		left = append(left, f.Name())
	}
	must.Equal(t, "what is left of a", strings.Join(left, " "), "events.jsonl seal.json")
	_, annotated := r.dir("b").Annotations()
	must.Equal(t, "annotations stay with their log", annotated, true)
	r.stillVerifies()

	gone := must.Get(Gone(t.Context(), r.db, r.ids["b"], 1))
	must.Equal(t, "b's logs", gone.Of(ledger.Logs), nil)
	must.Contain(t, gone.Of(ledger.Artifacts).String(), "retention removed its artifacts on ", "older than 30d")
}

func TestAnUnsealedRecordStays(t *testing.T) {
	r := newRig(t, "")
	job, events := r.describe("a", spec{age: 900 * day})
	records.Begin(t, r.config.StateDir, job, events...)
	r.short(1)
	r.pass()
	r.has("a:ELA")
	must.Get(r.ledger.Seal(t.Context(), job, "the daemon died"))
	r.pass()
	r.has("a:")
}

func TestAnotherAttemptStays(t *testing.T) {
	r := newRig(t, "")
	r.add("a", spec{age: 900 * day})
	records.Write(t, r.ledger, r.config.StateDir, event.Job{ID: r.ids["a"], Attempt: 2})
	r.pass()
	r.has("a:")
	must.Get(os.Stat(joblog.Of(r.config.StateDir, r.ids["a"], 2).Events()))
}

func TestABackdatedSealIsNotBelieved(t *testing.T) {
	r := newRig(t, "")
	r.add("a", spec{age: 900 * day})
	r.add("b", spec{})
	must.Write(t, r.dir("b").Seal(), string(must.Get(os.ReadFile(r.dir("a").Seal()))))
	r.pass()
	r.has("a: b:ELA")
}

func TestNothingGoesUnlessTheLedgerHasIt(t *testing.T) {
	r := newRig(t, "")
	r.add("a", spec{age: 900 * day})
	key := must.Get(filepath.Glob(r.config.StateDir + "/audit/*key*"))[0]
	must.Do(t, os.Rename(key, key+".away"))
	_, err := r.Pass(t.Context(), Options{})
	must.Fail(t, err, "log the removal")
	r.has("a:ELA")
	must.Contain(t, fmt.Sprint(must.Get(r.Status(t.Context())).Warnings), "the last pass failed")
	must.Do(t, os.Rename(key+".away", key))
	r.pass()
	r.has("a:")
	must.Equal(t, "warnings", len(must.Get(r.Status(t.Context())).Warnings), 0)
}

// A crash leaves the ledger's entry, and all or some of the files.
func TestARemovalIsFinishedAfterACrash(t *testing.T) {
	r := newRig(t, "")
	r.add("a", spec{})
	r.add("b", spec{})
	r.add("held", spec{})
	for _, name := range []string{"a", "b", "held"} {
		must.Do(t, r.ledger.LogRemoval(t.Context(), ledger.Removal{Job: r.ids[name], Attempt: 1, Parts: []ledger.Part{ledger.Artifacts, ledger.Logs}, Reason: "test"}))
	}
	must.Do(t, os.Remove(r.dir("b").Artifacts()))
	hold := r.hold(store.HoldJob, r.ids["held"])
	must.Get(r.Pass(t.Context(), Options{DryRun: true}))
	r.has("a:ELA b:EL held:ELA")

	r.pass()
	r.has("a:E b:E held:ELA")
	must.Equal(t, "parts gone from b", len(must.Get(Gone(t.Context(), r.db, r.ids["b"], 1))), 2)
	must.Equal(t, "parts gone from the held one", len(must.Get(Gone(t.Context(), r.db, r.ids["held"], 1))), 0)
	must.Get(r.Release(t.Context(), hold, "unix:test", ""))
	r.pass()
	r.has("a:E b:E held:E")
	must.Equal(t, "the ledger", r.logged(), "a[artifacts logs] b[artifacts logs] held[artifacts logs]")
	r.stillVerifies()
}

func TestAFileThatCannotGoHoldsUpNoOther(t *testing.T) {
	r := newRig(t, "audit: {retention: {artifacts: 1d}}")
	r.add("a", spec{age: 3 * day})
	r.add("b", spec{age: 2 * day})
	obstacle := must.Write(t, r.dir("a").JUnit()+"/in the way", "")
	must.Contain(t, fmt.Sprint(r.pass().Warnings), "cannot delete", "junit.tar")
	must.Equal(t, "b's artifacts", sizeOf(r.dir("b"), ledger.Artifacts), 0)
	must.Do(t, os.Remove(obstacle))
	must.Equal(t, "warnings", len(r.pass().Warnings), 0)
	must.Equal(t, "a's artifacts", sizeOf(r.dir("a"), ledger.Artifacts), 0)
	must.Equal(t, "the ledger", r.logged(), "a[artifacts] b[artifacts]")
}

func TestEventsWaitForEverySIEM(t *testing.T) {
	r := newRig(t, `audit: {siem: {one: {url: "https://a.example.test"}, two: {url: "https://b.example.test", kinds: finding},
		three: {url: "https://c.example.test", kinds: action}}}`)
	a, b := r.add("a", spec{age: 900 * day}), r.add("b", spec{age: 900 * day})
	advance := func(name string, place store.SIEMPlace, gaps ...store.SIEMGap) {
		must.Do(t, r.db.BeginSIEM(t.Context(), name, 0))
		must.Do(t, r.db.AdvanceSIEM(t.Context(), store.SIEMCursor{Name: name, SIEMPlace: place}, true, gaps))
		r.pass()
	}
	advance("dropped from the file", store.SIEMPlace{}, store.SIEMGap{Entry: a.Index})
	advance("one", store.SIEMPlace{Entry: b.Index + 1}, store.SIEMGap{Entry: b.Index})
	r.has("a:E b:E")
	advance("two", store.SIEMPlace{Entry: a.Index, Seq: 2})
	r.has("a:E b:E")
	advance("two", store.SIEMPlace{Entry: b.Index + 1})
	r.has("a: b:E")
	must.Do(t, r.db.ForgetSIEMGaps(t.Context(), "one"))
	r.pass()
	r.has("a: b:")
}

func TestAClockThatLeapsErasesNothingAtOnce(t *testing.T) {
	r := newRig(t, "")
	r.add("a", spec{age: 399 * day})
	r.add("b", spec{age: 390 * day})
	r.add("c", spec{age: day})
	r.pass()
	right := r.wall
	r.wall = r.wall.AddDate(10, 0, 0)
	for range 3 {
		must.Contain(t, fmt.Sprint(r.pass().Warnings), "--trust-clock")
	}
	r.has("a:ELA b:ELA c:ELA")
	r.wait(day)
	r.pass()
	r.has("a: b:ELA c:ELA")

	r.wall = right.Add(day)
	must.Equal(t, "warnings once it is corrected", len(r.pass().Warnings), 0)
	r.wall = r.wall.Add(2 * day)
	must.Equal(t, "warnings after a weekend's outage", len(r.pass().Warnings), 0)

	r.wall = r.wall.Add(30 * day)
	must.Equal(t, "what trusting it would take", must.Get(r.Pass(t.Context(), Options{TrustClock: true, DryRun: true})).Removals, 1)
	r.pass()
	r.has("a: b:ELA c:ELA")
	must.Get(r.Pass(t.Context(), Options{TrustClock: true}))
	r.has("a: b: c:ELA")
	must.Equal(t, "warnings once it is trusted", len(r.pass().Warnings), 0)
}

func TestMoreRecordsThanAPage(t *testing.T) {
	if testing.Short() {
		t.Skip("it seals hundreds of records")
	}
	r := newRig(t, "")
	var unsealed []ledger.Unsealed
	for i := range page + 2 { // all of one moment, so that only the key orders them
		unsealed = append(unsealed, ledger.Unsealed{Job: event.Job{ID: fmt.Sprint("job", i), Attempt: 1, Created: r.wall.Add(-900 * day)}})
	}
	must.Get(r.ledger.SealAll(t.Context(), unsealed))
	must.Equal(t, "removals", must.Get(r.Pass(t.Context(), Options{DryRun: true})).Removals, page+2)
}

func TestRunMakesAPassAtOnceAndSaysSo(t *testing.T) {
	r := newRig(t, "audit: {retention: {keep_free: 1MiB}}")
	r.add("a", spec{age: 900 * day})
	logger, heard := test.NewNullLogger()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		Run(ctx, r.config, r.db, r.ledger, logrus.NewEntry(logger))
	}()
	must.Eventually(t, "a pass", func() bool { return heard.LastEntry() != nil })
	cancel()
	<-done
	must.Contain(t, heard.LastEntry().Message, "retention has removed")
	r.has("a:")
}
