package jobs

import (
	"context"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// expect tells a worker which VMs a commit will probably need, so that they start while it is being fetched.
//
// It plans the commit as if its job file were the default branch's last known one. So nothing
// of the commit's own chooses a VM, and one that waits for approval, or has had its runs, starts none.
func (p *planning) expect(ctx context.Context, r request, f facts) {
	if p.backlog.Load() {
		return
	}
	f.trusted = p.lastKnown(ctx, r.RepositoryID)
	f.head = f.trusted
	jobs, gate := decide(f, p.config)
	if len(jobs) == 0 {
		return
	}
	current, err := p.store.CurrentJobs(ctx, r.Commit)
	if err != nil {
		return
	}
	for i := range jobs {
		p.describe(&jobs[i], r.Trigger)
	}
	var shapes []machine.Shape
	for _, job := range revise(jobs, current, r.again, gate, p.config.Credentials).Add {
		if runs(job) && len(job.Needs) == 0 {
			shapes = append(shapes, likelyShape(job.Plan.Spec))
		}
	}
	if len(shapes) == 0 {
		return
	}
	select {
	case p.expectations <- shapes:
	default:
	}
}

func likelyShape(spec jobfile.Spec) machine.Shape {
	r := spec.Rights
	return machine.Shape{Image: r.Image, CPUs: r.CPUs, Memory: r.Memory, Disk: r.Disk, Cache: spec.Cache.Size}
}

func (s *Service) expected(ctx context.Context) ([]machine.Shape, error) {
	select {
	case shapes := <-s.expectations:
		return shapes, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// anticipate has VMs started for the jobs that are expected, as far as there is room to run them at once.
func (w *worker) anticipate(ctx context.Context) {
	for ctx.Err() == nil {
		shapes, err := w.control.expected(ctx)
		if err != nil {
			sleep(ctx, claimWait)
			continue
		}
		free, err := w.measure()
		for _, s := range shapes {
			size := store.Contender{CPUs: s.CPUs, Memory: s.Memory, Disk: s.Disk + s.Cache}
			if err != nil || free.lacks(size) != "" {
				break
			}
			w.machines.Expect(s)
			free = free.less(size, w.recordSize)
		}
	}
}
