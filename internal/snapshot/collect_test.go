package snapshot

import (
	"os"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func TestTheBudgetSparesSnapshotsInUse(t *testing.T) {
	s := newStore(t, 1<<30)
	_, running, late := publish(t, s, "a"), publish(t, s, "b"), publish(t, s, "c")
	for _, key := range []Key{"a", "b", "c"} {
		must.Do(t, os.Chtimes(string(s.files(key)), time.Time{}, time.Now().Add(-time.Hour)))
	}
	defer disk.Hold(string(running.Files), 0)()
	items := must.Get(s.Shelf().List(nil))
	late.MarkUsed()
	for _, item := range items {
		must.Equal(t, "holes count for nothing", item.Bytes < 2*units.MiB, true)
		if item.Remove != nil {
			must.Get(item.Remove(t.Context()))
		}
	}
	must.Equal(t, "left", stored(s, "a", "b", "c"), "bc")
}
