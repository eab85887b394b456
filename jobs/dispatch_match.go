package jobs

import (
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/store"
)

// bid is a claim in a round of matching.
type bid struct {
	member
	claim *waitingClaim
	// job is what it has been given, if its ID is set.
	job store.Contender
	// hopeful says that some queued job would fit, if it were that job's turn.
	hopeful bool
}

// blocked is a line whose turn it is, and for whose first job no bid has room.
type blocked struct {
	*line
	want store.Want
	// next says that no job for the same workers is ahead of it, or else that a later one has taken room from it.
	next bool
}

// matching is one round, in which bids are given jobs in turn. It changes only turns and the bids.
//
// A job that fits nowhere keeps one worker from all that come after it. So small jobs
// cannot starve a large one, and a large one idles no more than that worker.
type matching struct {
	*turns
	workers roster
	now     time.Time
	// behind reads the jobs that follow one in its line.
	behind func(store.Contender) ([]store.Contender, error)

	open    []*bid
	blocked []blocked
	// hasNext has the placements for which a job is blocked.
	hasNext map[string]bool
}

func (m *matching) run(bids []*bid) error {
	m.open, m.hasNext = slices.Clone(bids), map[string]bool{}
	for _, l := range m.lines {
		l.passed = false
	}
	for _, d := range m.demands {
		m.workers.rate(d)
	}
	for _, b := range bids {
		b.hopeful = slices.ContainsFunc(m.demands, func(d *demand) bool { return b.free.lacks(d.size) == "" && d.suits(&b.Worker) })
	}
	for len(m.open) > 0 {
		for _, d := range m.demands {
			// A bid without hope serves only to tell the first job what it lacks.
			d.wanted = slices.ContainsFunc(m.open, func(b *bid) bool { return (b.hopeful || !m.hasNext[d.size.Placement]) && d.suits(&b.Worker) })
		}
		l := m.first(func(l *line) bool { return l.demand.wanted && !l.passed })
		if l == nil {
			break
		} else if l.gone {
			if err := m.refill(l); err != nil {
				return err
			}
		} else if b, want := m.best(l); b != nil {
			m.give(l, b)
		} else {
			m.block(l, want)
		}
	}
	return nil
}

func (m *matching) refill(l *line) (err error) {
	if l.behind, err = m.behind(l.Contender); err == nil && len(l.behind) == 0 {
		m.lines = slices.DeleteFunc(m.lines, func(other *line) bool { return other == l })
	}
	l.advance()
	return err
}

// best returns the bid for a line's first job, or else what one of them lacks.
func (m *matching) best(l *line) (best *bid, want store.Want) {
	lostIt := func(b *bid) bool { return l.Retry && l.LostBy == b.Name }
	for _, b := range m.open {
		if !l.demand.suits(&b.Worker) {
			continue
		} else if lacks := b.free.lacks(l.Contender); lacks != "" {
			want = lacks
		} else if best == nil || lostIt(best) || (!lostIt(b) && preferred(&b.member, &best.member) < 0) {
			best = b
		}
	}
	return best, want
}

func (m *matching) give(l *line, b *bid) {
	b.job = l.Contender
	m.open = slices.DeleteFunc(m.open, func(other *bid) bool { return other == b })
	for i := range m.blocked {
		if ahead := &m.blocked[i]; ahead.demand.suits(&b.Worker) {
			ahead.next = true
		}
	}
	m.took(l.Lane)
	l.advance()
}

func (m *matching) block(l *line, want store.Want) {
	m.blocked = append(m.blocked, blocked{l, want, !m.hasNext[l.Placement]})
	l.passed, m.hasNext[l.Placement] = true, true
	for _, b := range m.open {
		b.lacking = b.lacking || l.demand.suits(&b.Worker)
	}
	if kept, ok := m.workers.keptFor(l, m.now); ok {
		m.open = slices.DeleteFunc(m.open, func(b *bid) bool { return b.Name == kept })
	}
}
