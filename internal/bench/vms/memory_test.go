package vms

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/cgroup"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
)

const clones = 20

func BenchmarkRatioMemory(b *testing.B) {
	defer failOnPanic(b)
	r := newRig(b, "memory")
	var cold []ratio.Sample
	if !ratio.Alone() {
		cold = r.cold(r.images, images.Default).weigh(1)
	}
	restored := r.restored(images.Default).weigh(clones)
	var sum, most float64
	for _, s := range restored {
		sum, most = sum+s.Value, max(most, s.Value)
	}
	ratio.Report(ratio.Comparison{
		ID: "memory", Measure: fmt.Sprintf("Host memory (PSS) for each of %d restored VMs", clones),
		Rival: &ratio.Side{Name: "a cold-booted one"}, Unit: ratio.Bytes, Target: ratio.AtMost(0.3), Emulated: emulated,
		Note: fmt.Sprintf("each VM counts as a round. Together they have %.0f MiB, and the largest has %.1f MiB.", sum/(1<<20), most/(1<<20)),
	}, restored, cold)
}

// weigh starts jobs one by one, holds each after its command, and returns the PSS of each while all are alive.
func (r *runner) weigh(count int) (samples []ratio.Sample) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	release := make(chan struct{})
	defer close(release)

	var ids []string
	for range count {
		ran := make(chan trace, 2)
		jobs.Go(func() {
			ran <- r.execute(firstCommand, func(t trace) {
				ran <- t
				<-release
			})
		})
		t := <-ran
		r.expect(t, r.start, checkedOut)
		ids = append(ids, t.machine.ID)
		r.settle()
	}
	for _, id := range ids {
		samples = append(samples, ratio.Sample{Value: r.pss(id)})
	}
	return samples
}

// pss adds up every process in a VM's cgroup.
func (r *rig) pss(id string) (bytes float64) {
	for pid := range strings.FieldsSeq(string(must.Get(os.ReadFile(must.Get(cgroup.Locate(id))[0] + "/cgroup.procs")))) {
		rollup, err := os.ReadFile("/proc/" + pid + "/smaps_rollup")
		if errors.Is(err, syscall.ESRCH) {
			continue // KVM's kernel threads join the cgroup, and map nothing
		}
		must.Do(r.b, err)
		_, rest, _ := strings.Cut(string(rollup), "\nPss:")
		var kib float64
		must.Get(fmt.Sscan(rest, &kib))
		bytes += kib * 1024
	}
	if bytes == 0 {
		r.b.Fatalf("the cgroup of the VM %s has no process", id)
	}
	return bytes
}
