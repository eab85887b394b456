package jobs

import (
	"cmp"
	"context"
	"time"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// expect tells a worker which VMs a commit will probably need, so that they start while it is being fetched.
//
// It plans the commit as if its job file were the default branch's last known one. So nothing
// of the commit's own chooses a VM, and one that waits for approval, or has had its runs, starts none.
func (p *planning) expect(ctx context.Context, r request, f facts) {
	if !p.dispatcher.anyFree() {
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
	var likely []jobfile.Spec
	for _, job := range revise(jobs, current, r.again, gate, p.config.Credentials).Add {
		if runs(job) && len(job.Needs) == 0 {
			likely = append(likely, job.Plan.Spec)
		}
	}
	for worker, shapes := range p.dispatcher.shareOut(likely) {
		select {
		case p.hintsOf(worker) <- shapes:
		default:
		}
	}
}

// anyFree reports whether a new job could start at once, for all that is known.
func (d *dispatcher) anyFree() bool {
	if d.refused() != "" {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	for _, m := range d.members {
		if m.claiming(now) && !m.lacking {
			return true
		}
	}
	return len(d.members) == 0
}

// shareOut gives each job to the worker that would get it now. Before any has claimed, that is the one in this process.
func (d *dispatcher) shareOut(jobs []jobfile.Spec) map[string][]machine.Shape {
	d.mu.Lock()
	workers, now := d.roster(), time.Now()
	if len(workers) == 0 {
		workers = roster{{Worker: d.own, claimed: now}}
	}
	d.mu.Unlock()
	shares := map[string][]machine.Shape{}
	for _, job := range jobs {
		shape := likelyShape(job)
		need := workers.rate(demandOf(store.Contender{Placement: job.Rights.Key(), CPUs: shape.CPUs, Memory: shape.Memory, Disk: shape.Disk + shape.Cache}))
		var best *member
		for i := range workers {
			m := &workers[i]
			if !m.claiming(now) || m.lacking || !need.suits(&m.Worker) || m.free.lacks(need.size) != "" {
				continue
			}
			// A round gives each worker one job.
			if best == nil || cmp.Or(len(shares[m.Name])-len(shares[best.Name]), preferred(m, best)) < 0 {
				best = m
			}
		}
		if best != nil {
			shares[best.Name] = append(shares[best.Name], shape)
		}
	}
	return shares
}

func (s *Service) hintsOf(worker string) chan []machine.Shape {
	if worker == "" {
		return s.expectations
	}
	d := &s.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hints[worker] == nil {
		d.hints[worker] = make(chan []machine.Shape, cap(s.expectations))
	}
	return d.hints[worker]
}

func likelyShape(spec jobfile.Spec) machine.Shape {
	r := spec.Rights
	return machine.Shape{Image: r.Image, CPUs: r.CPUs, Memory: r.Memory, Disk: r.Disk, Cache: spec.Cache.Size}
}

func (s *Service) expected(ctx context.Context) ([]machine.Shape, error) {
	return s.expectedFor(ctx, store.Worker{})
}

func (s *Service) expectedFor(ctx context.Context, who store.Worker) ([]machine.Shape, error) {
	select {
	case shapes := <-s.hintsOf(who.Name):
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
