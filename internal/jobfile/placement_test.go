package jobfile_test

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func TestEachCellHasItsOwnArchitecture(t *testing.T) {
	text := job("matrix: {a: [x86_64, AArch64]}, arch: '${{ matrix.a }}', labels: [GPU, big, gpu]")
	jobs := must.Get(jobfile.Parse(jobfile.Name, []byte(text), jobfile.Limits{Size: units.KiB, Jobs: 2})).Jobs
	must.Equal(t, "the first", jobs[0].Rights.Worker(), "an amd64 worker with the labels big, gpu")
	must.Equal(t, "the second", jobs[1].Rights.Key(), "arm64 big gpu")
	mistake{job("matrix: {a: [amd64, s390x]}, arch: '${{ matrix.a }}'"), "'$", `"s390x" is not an architecture`}.check(t)
}

// Approvals and records hold this hash.
func TestRightsWithoutAPlacementKeepTheirHash(t *testing.T) {
	r := jobfile.Rights{Image: "default", CPUs: 2, Timeout: 1, Placement: jobfile.PlacementOf("")}
	must.Equal(t, "hash", r.Hash(), fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(`{"image":"default","cpus":2,"memory":0,"disk":0,"timeout_ns":1}`))))
}

func TestAPlacementSurvivesItsKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		labels, err := jobfile.ParseLabels(rapid.SliceOfN(rapid.OneOf(rapid.StringMatching(`[a-cA-C][a-c. ]{0,2}`), rapid.String()), 0, 3).Draw(t, "labels"))
		if err != nil {
			return
		}
		p := jobfile.Placement{Arch: rapid.SampledFrom([]jobfile.Arch{"", jobfile.AMD64, jobfile.ARM64}).Draw(t, "arch"), Labels: labels}
		if back := jobfile.PlacementOf(p.Key()); fmt.Sprintf("%q", back) != fmt.Sprintf("%q", p) {
			t.Fatalf("%q became %q", p, back)
		}
	})
}
