package jobs

import (
	"cmp"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// room is what a worker has free. A worker that is not busy takes any job.
type room struct {
	busy         bool
	slots, cpus  int
	memory, disk units.Size
}

// lacks returns what a job would have to wait for.
func (r room) lacks(job store.Contender) store.Want {
	switch {
	case !r.busy:
		return "" // waiting would not help: the job runs, or is refused with the reason
	case r.slots < 1:
		return store.WantSlot
	case r.cpus < job.CPUs:
		return store.WantCPUs
	case r.memory < job.Memory:
		return store.WantMemory
	case r.disk < job.Disk:
		return store.WantDisk
	default:
		return ""
	}
}

// turns shares the workers: first among repositories, and then among the authors in one. At each
// level the one with the fewest jobs running goes first, and of equals the one that has waited longest.
type turns struct {
	clock int64
	// lanes has those with a job. A whole repository is the lane of the author "everyone".
	lanes map[store.Lane]*standing
	lines []*line
	// demands has each that a line has, once.
	demands []*demand
}

type standing struct {
	running int
	// served is when the lane last started a job.
	served int64
}

func (a *standing) compare(b *standing) int {
	if a.running != b.running {
		return a.running - b.running
	}
	return cmp.Compare(a.served, b.served)
}

const everyone = -1

func whole(l store.Lane) store.Lane { return store.Lane{Repository: l.Repository, Author: everyone} }

// demand is what a job needs of a worker.
type demand struct {
	size  store.Contender
	place jobfile.Placement
	// bestFit and wanted belong to the round of matching that is under way.
	bestFit fit
	wanted  bool
}

func demandOf(c store.Contender) *demand {
	return &demand{size: c.Demand(), place: jobfile.PlacementOf(c.Placement)}
}

// line is the queued jobs of one lane that have the same demand. They start in order.
type line struct {
	// Contender is the first of them or, while gone is set, the last to have left.
	store.Contender
	gone bool
	// behind has as many of the others as have been read.
	behind []store.Contender

	repository, author *standing
	demand             *demand
	// promised is when the first job was promised that it stays next, as a count of promises. It is 0 for one that was not.
	promised int64
	// passed says that this round of matching is done with the line.
	passed bool
}

// see starts over from what the database has.
func (t *turns) see(contenders []store.Contender) {
	lanes, demands := make(map[store.Lane]*standing, len(t.lanes)), map[store.Contender]*demand{}
	standingOf := func(lane store.Lane) *standing {
		s := lanes[lane]
		if s == nil {
			// A newcomer goes ahead of the last one served and of no other, so a stream of them starves nobody.
			s = &standing{served: 2*t.clock - 1}
			if before := t.lanes[lane]; before != nil {
				s.served = before.served
			}
			lanes[lane] = s
		}
		return s
	}
	t.lines, t.demands = nil, nil
	for _, c := range contenders {
		repository, author := standingOf(whole(c.Lane)), standingOf(c.Lane)
		if c.State == store.Running {
			repository.running++
			author.running++
			continue
		}
		d := demands[c.Demand()]
		if d == nil {
			d = demandOf(c)
			demands[d.size], t.demands = d, append(t.demands, d)
		}
		t.lines = append(t.lines, &line{Contender: c, repository: repository, author: author, demand: d})
	}
	t.lanes = lanes
}

// first returns the line whose turn it is among those that count, or nil.
func (t *turns) first(counts func(*line) bool) (first *line) {
	for _, l := range t.lines {
		if counts(l) && (first == nil || l.before(first)) {
			first = l
		}
	}
	return first
}

func (l *line) before(other *line) bool {
	if l.promised != other.promised {
		return other.promised == 0 || (l.promised != 0 && l.promised < other.promised)
	} else if order := l.repository.compare(other.repository); order != 0 {
		return order < 0
	} else if order := l.author.compare(other.author); order != 0 {
		return order < 0
	}
	return l.Seq < other.Seq
}

// took records that a lane has had its turn.
func (t *turns) took(l store.Lane) {
	t.clock++
	for _, s := range []*standing{t.lanes[l], t.lanes[whole(l)]} {
		s.running, s.served = s.running+1, 2*t.clock
	}
}

// advance brings up the next job, if that has been read.
func (l *line) advance() {
	if l.promised, l.gone = 0, len(l.behind) == 0; !l.gone {
		l.Contender, l.behind = l.behind[0], l.behind[1:]
	}
}
