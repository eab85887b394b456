package hosts

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/event"
)

const (
	// askedAtOnce bounds the hosts that one runner is offered to. Each that refuses keeps a turn for it.
	askedAtOnce = 3
	// A host goes after the others for so long once it has refused a runner that seemed to fit, or has failed to boot one.
	shunRefusal, shunFailure = 2 * time.Second, time.Minute
)

// A candidate is a host that a runner could go to.
type candidate struct {
	*member
	terms runner.Terms
	// rank is 0 if the runner seems to fit, 1 if it could, and 2 if the host is too small for it.
	rank, places, cpus int
	shunned            time.Duration
}

// Reserve asks first the hosts on which the runner seems to fit, and of those the one with the fewest runners.
func (s *Set) Reserve(t runner.Terms, spare bool) (_ actions.Place, lacks string) {
	all := s.candidates(t)
	for _, c := range all[:min(len(all), askedAtOnce)] {
		slot, short := c.Reserve(t.Rights, spare)
		if slot != nil {
			s.count(c.member, 1)
			return &place{Slot: slot, set: s, host: c.member, terms: c.terms}, ""
		}
		if lacks = cmp.Or(lacks, c.about(short)); c.rank == 0 {
			s.shun(c.member, shunRefusal)
		}
	}
	return nil, cmp.Or(lacks, "no worker that is ready for the pool takes new runners")
}

func (s *Set) candidates(t runner.Terms) (all []candidate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.ready(t.Pool) {
		offer, status := m.pools[t.Pool].offer, m.Status()
		if status.Draining || terms.Unaccounted(offer.Private, t) != nil {
			continue
		}
		c := candidate{member: m, terms: t, places: m.places}
		c.terms.Registries, c.terms.Program = offer.Registries, offer.Program
		switch r := t.Rights; {
		case r.Memory > status.AllMemory:
			c.rank = 2
		case status.Slots < 1 || r.CPUs > status.CPUs || r.Memory > status.Memory:
			c.rank = 1
		default:
			c.cpus = status.CPUs
		}
		c.shunned = max(time.Until(m.shunned), 0)
		all = append(all, c)
	}
	slices.SortStableFunc(all, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.shunned, b.shunned), cmp.Compare(a.places, b.places), cmp.Compare(b.cpus, a.cpus))
	})
	return all
}

// Wanted is false while there is no host.
func (s *Set) Wanted() bool {
	all := s.all()
	return len(all) > 0 && !slices.ContainsFunc(all, func(m *member) bool { return !m.Status().Wanted })
}

func (s *Set) count(m *member, places int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m.places += places
}

func (s *Set) shun(m *member, d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if until := time.Now().Add(d); until.After(m.shunned) {
		m.shunned = until
	}
}

type place struct {
	Slot
	set      *Set
	host     *member
	terms    runner.Terms
	released sync.Once
}

func (p *place) Worker() string      { return p.host.worker().Name }
func (p *place) Terms() runner.Terms { return p.terms }
func (p *place) Wanted() bool        { return p.host.Status().Wanted }
func (p *place) Gone() bool          { return p.host.life.Err() != nil }

func (p *place) Condemn(version string) {
	p.set.mu.Lock()
	defer p.set.mu.Unlock()
	p.host.refused[version] = true
}

// Leaving is also true of a host that has lost the pool's labels.
func (p *place) Leaving() bool {
	p.set.mu.Lock()
	defer p.set.mu.Unlock()
	return !p.host.serves(p.terms.Pool) || p.host.Status().Draining
}

func (p *place) Boot(ctx context.Context, sink event.Sink) (actions.Machine, error) {
	secrets, err := p.set.secrets(p.terms.Credentials)
	if err != nil {
		return nil, err
	}
	m, err := p.Slot.Boot(ctx, p.terms, secrets, sink)
	if err != nil {
		p.set.shun(p.host, shunFailure)
		return nil, errors.New(p.host.about(err.Error()))
	}
	return m, nil
}

func (p *place) Release() {
	p.released.Do(func() {
		p.Slot.Release()
		p.set.count(p.host, -1)
	})
}
