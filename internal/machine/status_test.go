package machine

import (
	"os"
	"slices"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/vm"
)

func TestStatusMeasuresTheHostAndCountsItsPoolByShape(t *testing.T) {
	h := &Host{Config: config.Default(), Backend: &vm.Backend{Name: "qemu", Emulated: true}, KeepFree: 1 << 60}
	h.Config.StateDir, h.Config.Jobs.CPUs = t.TempDir(), 3
	must.Do(t, os.Mkdir(h.vmsDir(), 0o700))
	if s := must.Get(h.Status()); s.Ready || s.Backend != "qemu" || !s.Emulated || s.CPUs != 3 || s.DiskFree <= 0 || s.Disk < s.DiskFree || s.Room != 0 {
		t.Errorf("before Keep it is %+v", s)
	}
	small, large, failed := plan{Shape: Shape{CPUs: 1}}, plan{Shape: Shape{CPUs: 8}}, make(chan struct{})
	close(failed)
	h.pool.Store(&pool{places: []*place{{plan: small}, {plan: large, role: roleSpare}, {plan: small}, {plan: large, role: roleDraft}, {plan: large, done: failed}}})
	if s := must.Get(h.Status()); !s.Ready || !slices.Equal(s.Pools, []PoolStatus{{Shape: small.Shape, Starting: 2}, {Shape: large.Shape, Starting: 1}}) {
		t.Errorf("with a pool it is %+v", s)
	}
}
