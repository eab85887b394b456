package jobs

import (
	"cmp"
	"context"
	"hash/fnv"
	"math"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// absentAfter is how long a worker counts as connected after its last claim. One that is full goes on claiming.
const absentAfter = store.LeaseTime

// member is a worker as this node last knew it.
type member struct {
	store.Worker
	// claimed is when it last did so here, and free what it had then.
	claimed time.Time
	free    room
	// lacking says that a job was waiting for room on it.
	lacking bool
	// seen is when any node last heard from it.
	seen time.Time
}

func (m member) claiming(now time.Time) bool { return now.Sub(m.claimed) < absentAfter }

func (m member) connected(now time.Time) bool {
	return m.claiming(now) || now.Sub(m.seen) < absentAfter
}

// cramped says that it lacks room although it runs nothing, as when its disk is full. Keeping it free would not help.
func (m member) cramped(job store.Contender) bool {
	return m.CPUs > 0 && m.free.cpus >= m.CPUs && m.free.lacks(job) != ""
}

// learnWorkers reads what claims do not tell: who is away or revoked, and who is inside another node.
func (s *Service) learnWorkers(ctx context.Context) error {
	peers, revoked, err := s.store.Peers(ctx)
	if err != nil {
		return err
	}
	d, now, listed := &s.dispatcher, time.Now(), map[string]bool{"": true}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range peers {
		m := d.members[p.Name]
		if m == nil || !m.claiming(now) {
			m = d.know(p.Worker)
		}
		m.seen, listed[p.Name] = now.Add(-p.Silent), true
	}
	for name, m := range d.members {
		if !listed[name] && (!m.claiming(now) || slices.Contains(revoked, name)) {
			delete(d.members, name)
			d.changes++
		}
	}
	return nil
}

// roster is the workers that are known, connected or not.
type roster []member

func (r roster) connected(now time.Time) (count int) {
	for i := range r {
		if r[i].connected(now) {
			count++
		}
	}
	return count
}

// fit is how well a worker could run a job if it ran nothing else.
type fit int

const (
	notAdmitted fit = iota
	// tooLittleMemory has the worker refuse the job, with the reason. That is better than to wait for ever.
	tooLittleMemory
	// tooFewCPUs has it run slowly.
	tooFewCPUs
	fits
)

// fitOf gives a worker that has not said how large it is the benefit of the doubt.
func fitOf(w *store.Worker, d *demand) fit {
	switch {
	case !d.place.Admits(jobfile.Arch(w.Arch), w.Labels):
		return notAdmitted
	case w.Memory != 0 && w.Memory < d.size.Memory:
		return tooLittleMemory
	case w.CPUs != 0 && w.CPUs < d.size.CPUs:
		return tooFewCPUs
	default:
		return fits
	}
}

// rate sets a demand's bestFit.
func (r roster) rate(d *demand) *demand {
	d.bestFit = notAdmitted
	for i := 0; i < len(r) && d.bestFit != fits; i++ {
		d.bestFit = max(d.bestFit, fitOf(&r[i].Worker, d))
	}
	return d
}

// suits reports whether a worker may have the job: it is admitted, and no known worker would do better.
func (d *demand) suits(w *store.Worker) bool {
	f := fitOf(w, d)
	return f != notAdmitted && f >= d.bestFit
}

// stranded returns why no connected worker could take a job, however idle it were, or "".
func (r roster) stranded(d *demand, now time.Time) store.Want {
	want := store.WantWorker
	for i := range r {
		switch m := &r[i]; {
		case !m.connected(now):
		case d.suits(&m.Worker):
			return ""
		case fitOf(&m.Worker, d) != notAdmitted:
			want = store.WantLarger
		case want == store.WantWorker:
			want = store.WantMatch
		}
	}
	return want
}

// keptFor names the worker that takes no other job while the first of a line waits for room.
// It is drawn by a hash, so that it stays the same one, and is the same on every node, with nothing stored.
func (r roster) keptFor(l *line, now time.Time) (name string, ok bool) {
	var highest uint64
	for i := range r {
		if m := &r[i]; m.claiming(now) && l.demand.suits(&m.Worker) && !m.cramped(l.Contender) {
			if lot := lotOf(m.Name, l.Lane); !ok || lot > highest {
				name, highest, ok = m.Name, lot, true
			}
		}
	}
	return name, ok
}

func lotOf(worker string, lane store.Lane) uint64 {
	name := fnv.New64a()
	_, _ = name.Write([]byte(worker))
	lot := name.Sum64()
	for _, n := range [...]int64{lane.Repository, lane.Author, 0} {
		lot = (lot ^ lot>>32 ^ uint64(n)) * 0x9e3779b97f4a7c15
	}
	return lot
}

// preferred orders workers that could all take a job: first those with the fewest
// labels, which leaves the others to the jobs that need them, and then those with the most room.
func preferred(a, b *member) int {
	cpus := func(m *member) int {
		if !m.free.busy {
			return math.MaxInt
		}
		return m.free.cpus
	}
	return cmp.Or(cmp.Compare(len(a.Labels), len(b.Labels)), cmp.Compare(cpus(b), cpus(a)), cmp.Compare(a.Name, b.Name))
}
