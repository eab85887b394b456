package cache

import (
	"testing"

	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func TestTheBudgetSparesCachesThatJobsWant(t *testing.T) {
	s := newStore(t, units.GiB)
	for _, job := range []string{"idle", "queued", "late"} {
		must.Do(t, save(t.Context(), s, shared(job), Origin{}))
	}
	items := must.Get(s.Shelf().List([]disk.Need{{Repository: 1, Job: "queued"}, {Repository: 2, Job: "idle"}}))
	s.Touch(shared("late"))
	for _, item := range items {
		if item.Remove != nil {
			must.Get(item.Remove(t.Context()))
		}
	}
	expect(t, s, "late queued")
}
