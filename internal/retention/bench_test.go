package retention

import (
	"fmt"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// BenchmarkPass has the rows of 100,000 records over 300 days. None is removed, so it needs no folders.
func BenchmarkPass(b *testing.B) {
	r := newRig(b, "")
	r.add("a", spec{})
	r.pass()
	var parts []store.RecordPart
	for i := range 100_000 {
		for _, part := range partOrder {
			parts = append(parts, store.RecordPart{
				PartKey: store.PartKey{Job: fmt.Sprintf("job%09d", i), Attempt: 1, Part: string(part)}, Repository: "acme/app", RepositoryID: 1,
				Ended: r.wall.Add(-time.Duration(i) * 3 * day / 1000), Bytes: 100,
			})
		}
	}
	must.Do(b, r.db.NoteParts(b.Context(), parts, nil, 1))
	measure := func(name string) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must.Equal(b, "removals", r.pass().Removals, 0)
			}
		})
	}
	measure("usual")
	r.config.Audit.Retention.Budget = units.TiB
	measure("budget")
	r.config.Audit.Retention.Budget = 0
	r.hold(store.HoldRepository, "acme/app")
	r.wait(1000 * day)
	measure("all due and held")
}
