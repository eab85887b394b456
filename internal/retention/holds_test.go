package retention

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestAHoldBeatsAgeAndSpace(t *testing.T) {
	r := newRig(t, "")
	r.add("a", spec{age: 900 * day})
	r.add("b", spec{age: 900 * day, repository: "acme/Lib", repositoryID: 2})
	r.add("c", spec{age: 30 * day, repository: "acme/Lib", repositoryID: 2})
	r.add("d", spec{age: 900 * day})
	all, job, repository := r.hold(store.HoldAll, ""), r.hold(store.HoldJob, r.ids["a"]), r.hold(store.HoldRepository, "ACME/lib")
	r.add("renamed", spec{age: 900 * day, repository: "acme/library", repositoryID: 2})
	r.add("successor", spec{age: 900 * day, repository: "acme/lib", repositoryID: 3})
	release := func(hold int64) {
		must.Get(r.Release(t.Context(), hold, "unix:test", "closed"))
		r.pass()
	}
	r.short(1)
	r.pass()
	r.has("a:ELA b:ELA c:ELA d:ELA renamed:ELA successor:ELA")
	release(all)
	r.short(1)
	r.pass()
	r.has("a:ELA b:ELA c:ELA d: renamed:ELA successor:ELA")
	release(job)
	r.has("a: b:ELA c:ELA d: renamed:ELA successor:ELA")
	release(repository)
	r.has("a: b: c:ELA d: renamed: successor:")

	var actions string
	for _, e := range must.Get(r.ledger.Entries(t.Context(), 0, -1)) {
		if e.Action != nil {
			actions += fmt.Sprintln(*e.Action)
		}
	}
	must.Contain(t, actions, "unix:test audit.hold ACME/lib hold 3 on repository ACME/lib: a case", "unix:test audit.release  hold 1 on all records: closed")
}

// The pass has read all three from the database before the hold comes, from another Keeper.
func TestAHoldDuringAPassIsHonoured(t *testing.T) {
	r := newRig(t, "")
	r.add("a", spec{age: 903 * day})
	r.add("b", spec{age: 902 * day})
	r.add("c", spec{age: 901 * day})
	other := New(r.config, r.db, r.ledger)
	must.Get(r.Pass(t.Context(), Options{Each: func(Taken) {
		must.Get(other.Hold(t.Context(), store.RecordHold{Scope: store.HoldJob, Target: r.ids["b"], Reason: "just in time", Actor: "unix:test"}))
	}}))
	r.has("a: b:ELA c:")
	must.Equal(t, "the ledger", r.logged(), "a[artifacts logs events] c[artifacts logs events]")
}

func TestAHoldWaitsForTheRemovalThatHasBegun(t *testing.T) {
	r := newRig(t, "")
	placed := make(chan int64, 1)
	must.Do(t, r.exclusively(t.Context(), func(context.Context) error {
		go func() { placed <- r.hold(store.HoldAll, "") }()
		must.Eventually(t, "the hold to take the turnstile", func() bool {
			turnstile, err := filelock.Try(ownFile(r.config.StateDir, "turnstile.lock"))
			_ = turnstile.Close()
			return err != nil || len(placed) > 0
		})
		must.Equal(t, "holds meanwhile", len(must.Get(r.db.RecordHolds(t.Context()))), 0)
		return nil
	}))
	must.Equal(t, "the hold", <-placed, 1)
}

func TestHoldsThatWouldProtectNothingAreRefused(t *testing.T) {
	r := newRig(t, "")
	r.add("a", spec{})
	for want, h := range map[string]store.RecordHold{
		`there is no job "nope"`:     {Scope: store.HoldJob, Target: "nope", Reason: "x"},
		`"acme/ap" has had no job`:   {Scope: store.HoldRepository, Target: "acme/ap", Reason: "x"},
		`"acme/*" has had no job`:    {Scope: store.HoldRepository, Target: "acme/*", Reason: "x"},
		"needs a reason":             {Scope: store.HoldAll, Reason: " "},
		"name a ticket that has the": {Scope: store.HoldAll, Reason: strings.Repeat("x", 501)},
	} {
		_, err := r.Hold(t.Context(), h)
		must.Fail(t, err, want)
	}
	_, err := r.Release(t.Context(), 1, "unix:test", "")
	must.Fail(t, err, "there is no hold 1")
	must.Equal(t, "entries", must.Get(r.ledger.Size(t.Context())), 1)
}
