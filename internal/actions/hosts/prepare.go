package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/mod/semver"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

const (
	// arrivalTime is how long workers have to dial a controller that has just started, before their lack is its pools' trouble.
	arrivalTime = 15 * time.Second
	// stragglerTime is how long a pool with a host that is ready waits for the others. They go on, and are used once they have answered.
	stragglerTime = 2 * time.Second
)

// readiness is one host's last answer about one pool.
type readiness struct {
	needs  jobfile.Placement
	asking bool
	offer  *terms.Offer
	err    error
}

func (m *member) suits(needs jobfile.Placement) bool {
	w := m.worker()
	return needs.Admits(jobfile.Arch(w.Arch), w.Labels)
}

// serves goes by the labels that the worker has now, since a boot sends it the pool's secrets. It needs the lock.
func (m *member) serves(pool string) bool {
	r := m.pools[pool]
	return r != nil && m.suits(r.needs)
}

// Prepare returns all that is private on any of the pool's hosts, and the oldest program among them.
func (s *Set) Prepare(ctx context.Context, pool actions.Target, t runner.Terms) (terms.Offer, error) {
	began, asked := time.Now(), map[*member]bool{}
	for {
		s.mu.Lock()
		s.waitedSince = cmp.Or(s.waitedSince, began)
		var pending bool
		var failure error
		for _, m := range s.members {
			if !m.suits(pool.Workers) {
				delete(m.pools, pool.Name)
				continue
			}
			if !asked[m] || m.pools[pool.Name] == nil {
				asked[m] = true
				s.ask(m, pool, t)
			}
			r := m.pools[pool.Name]
			if pending = pending || r.asking; r.err != nil && failure == nil {
				failure = errors.New(m.about(r.err.Error()))
			}
		}
		ready, changed := s.ready(pool.Name), s.changed
		offer := merged(pool.Name, ready)
		patience := time.Until(s.waitedSince.Add(arrivalTime))
		s.mu.Unlock()

		var later <-chan time.Time
		switch left := stragglerTime - time.Since(began); {
		case len(ready) > 0 && (!pending || left <= 0):
			return offer, nil
		case len(ready) > 0:
			later = time.After(left)
		case pending:
		case failure != nil:
			return offer, failure
		case patience <= 0:
			return offer, noWorker(pool.Pool)
		default:
			later = time.After(patience)
		}
		select {
		case <-changed:
		case <-later:
		case <-ctx.Done():
			return terms.Offer{}, context.Cause(ctx)
		}
	}
}

func noWorker(pool config.Pool) error {
	if pool.Workers.Key() == "" {
		return errors.New("no worker is connected; start one, and list every control node in its worker.control")
	}
	return fmt.Errorf("it needs %s, and none is connected; start one, or change the pool's arch or worker_labels", pool.Workers.Worker())
}

// ask needs the lock.
func (s *Set) ask(m *member, pool actions.Target, t runner.Terms) {
	r := cmp.Or(m.pools[pool.Name], &readiness{needs: pool.Workers})
	if m.pools[pool.Name] = r; r.asking {
		return
	}
	r.asking = true
	m.asking.Go(func() {
		offer, err := m.Prepare(m.life, pool.Scope, t)
		s.mu.Lock()
		defer s.mu.Unlock()
		if *r = (readiness{needs: r.needs, err: err}); err == nil {
			r.offer = &offer
		}
		announce(&s.changed)
	})
}

// ready returns the hosts that can run a pool. Those whose program GitHub refuses count only while there are no others. It needs the lock.
func (s *Set) ready(pool string) []*member {
	var good, refused []*member
	for _, m := range s.members {
		switch r := m.pools[pool]; {
		case !m.serves(pool) || r.offer == nil:
		case slices.ContainsFunc(s.members, func(witness *member) bool { return witness.refused[r.offer.Program.Version] }):
			refused = append(refused, m)
		default:
			good = append(good, m)
		}
	}
	if len(good) == 0 {
		return refused
	}
	return good
}

// merged does not depend on the order of the hosts, since a pool replaces its idle runners when its terms change.
func merged(pool string, ready []*member) (all terms.Offer) {
	for i, m := range ready {
		offer := m.pools[pool].offer
		all.Registries, all.Private = append(all.Registries, offer.Registries...), append(all.Private, offer.Private...)
		if i == 0 || isOlder(offer.Program, all.Program) {
			all.Program = offer.Program
		}
	}
	slices.SortFunc(all.Registries, func(a, b preset.Registry) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Address.String(), b.Address.String()))
	})
	slices.Sort(all.Private)
	all.Registries, all.Private = slices.Compact(all.Registries), slices.Compact(all.Private)
	all.Program = program.Program{Version: all.Program.Version, Digest: all.Program.Digest, Expires: all.Program.Expires}
	return all
}

func isOlder(a, b program.Program) bool {
	return cmp.Or(semver.Compare("v"+a.Version, "v"+b.Version), cmp.Compare(a.Digest, b.Digest)) < 0
}

// Outdated has every host look for a newer program.
func (s *Set) Outdated(version string) {
	for _, m := range s.all() {
		m.Outdated(version)
	}
}
