package ui_test

import (
	"os"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/retention"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestARecordThatWasChangedOrRemovedSaysSo(t *testing.T) {
	full(t)
	t.Parallel()
	site := website.Start(t, website.Options{})
	changed := site.Add(site.Public, "test", "build").Start().Step(0).Print("true\n").End(0)
	must.Do(t, os.WriteFile(changed.Dir().Log(), []byte("==> build\nlies\n"), 0o600))
	tab := signedIn(t, site, store.Auditor, pageOf(changed)+"?tab=record")
	tab.Sees(".verdict", "The record is not valid")

	old := site.Add(site.Public, "test", "build").Start().Step(0).Print("gone\n").Emit(artifacts(t, "file")...).End(0)
	site.Config.Audit.Retention.Logs, site.Config.Audit.Retention.Artifacts = 1, 1 // nanosecond
	must.Get(retention.New(site.Config, site.DB, site.Ledger).Pass(t.Context(), retention.Options{TrustClock: true}))
	tab.Go(pageOf(old))
	tab.Sees(".log", "Removed by retention")
	openTab(tab, "artifacts")
	tab.Sees("main", "Removed by retention")
	openTab(tab, "record")
	tab.Sees("main", "The record is valid", "removed")
}
