package actions

import (
	"context"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions/runner"
)

const (
	// scheduleEvery is for what nothing announces: room that has come free, and ages.
	scheduleEvery = time.Second
	// settleTime is how long a runner must listen to count as started. One that GitHub refuses listens for a moment too.
	settleTime = 15 * time.Second
	// idleLife renews the runners that min_idle keeps, and with them the image.
	idleLife = time.Hour
)

// A tally is one pool's part in one pass of the scheduler.
type tally struct {
	edition int
	terms   runner.Terms
	// free counts the runners, starting or idle, that no job is counted for.
	free int
	// taken counts those that have just got a job, which may be one that is still thought to be queued.
	taken int
	// places is how many more may be started.
	places           int
	healthy, probing bool

	queued int
	lacks  string
}

// schedule counts each queued job for one pool, starts the runners that are missing, and retires those that are not wanted.
// Nothing else starts a runner, so a place that it has counted stays free while it asks for room without the lock.
func (p *Pools) schedule(ctx context.Context) {
	p.mu.Lock()
	p.demand.expire()
	p.retireUnwanted()
	queue, tallies := p.queue(ctx), p.tallies()
	p.mu.Unlock()

	short := false
	for _, takers := range queue {
		if !p.serve(ctx, takers, tallies) {
			tallies[takers[0]].queued++
			short = short || slices.ContainsFunc(takers, func(pool *pool) bool { return tallies[pool].lacks != "" })
		}
	}
	crowded := short || len(p.pools) > 0 && p.o.Room.Wanted()
	for _, pool := range p.pools {
		// An unhealthy pool probes even without jobs, as those have passed to other pools.
		for t := tallies[pool]; !crowded && (t.free < pool.MinIdle || t.probing) && p.start(ctx, pool, t, true); {
			t.free++
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	for pool, t := range tallies {
		pool.queued, pool.lacks = t.queued, t.lacks
	}
	p.giveWay(tallies, short)
}

func (p *Pools) tallies() map[*pool]*tally {
	tallies := map[*pool]*tally{}
	probes := map[*pool]bool{}
	for _, pool := range p.pools {
		tallies[pool] = &tally{edition: pool.edition, places: pool.Max - pool.inherited}
	}
	for _, l := range p.lives {
		if l.phase == gone {
			continue
		}
		if l.phase == idle && !l.proven && time.Since(l.listened) >= settleTime {
			l.pool.prove(l, false)
		}
		t := tallies[l.pool]
		t.places--
		probes[l.pool] = probes[l.pool] || l.epoch == l.pool.epoch && !l.proven
		switch {
		case (l.phase == starting || l.phase == idle) && l.retiring == "":
			t.free++
		case l.phase == busy && len(l.claims) == 0 && time.Since(l.since) < apiLag:
			t.taken++
		}
	}
	for pool, t := range tallies {
		if !pool.offers(pool.edition) {
			t.places = 0
			continue
		}
		t.terms, t.healthy = *pool.terms, pool.failure == ""
		if t.probing = !t.healthy && !probes[pool] && !time.Now().Before(pool.retryAt); t.probing {
			t.places = min(t.places, 1)
		} else if !t.healthy {
			t.places = 0
		}
	}
	return tallies
}

// serve finds a job a runner that is there already, or else starts one. Healthy pools go first.
func (p *Pools) serve(ctx context.Context, takers []*pool, tallies map[*pool]*tally) bool {
	for _, pool := range takers {
		if t := tallies[pool]; t.taken > 0 {
			t.taken--
			return true
		}
	}
	for _, healthy := range []bool{true, false} {
		for _, pool := range takers {
			if t := tallies[pool]; t.healthy == healthy && t.free > 0 {
				t.free--
				t.queued++
				return true
			}
		}
		for _, pool := range takers {
			if t := tallies[pool]; t.healthy == healthy && p.start(ctx, pool, t, false) {
				t.queued++
				return true
			}
		}
	}
	return false
}

func (p *Pools) start(ctx context.Context, pool *pool, t *tally, spare bool) bool {
	if t.places <= 0 || t.lacks != "" || ctx.Err() != nil || p.draining.Err() != nil {
		return false
	}
	place, lacks := p.o.Room.Reserve(t.terms, spare)
	if place == nil {
		t.lacks = sentence(lacks)
		return false
	}
	p.mu.Lock()
	if !pool.offers(t.edition) || t.healthy && pool.failure != "" {
		p.mu.Unlock()
		t.places = 0
		place.Release()
		return false
	}
	l := p.newLife(pool, place)
	p.mu.Unlock()
	t.places--
	p.tasks.Go(func() { l.live(ctx) })
	return true
}

// idlers returns the idle runners that are not on their way out, from the one that has waited longest.
func (p *Pools) idlers() (idlers []*life) {
	for _, l := range p.lives {
		if l.phase == idle && l.retiring == "" {
			idlers = append(idlers, l)
		}
	}
	slices.SortFunc(idlers, func(a, b *life) int { return a.listened.Compare(b.listened) })
	return idlers
}

func (p *Pools) retireUnwanted() {
	kept := map[*pool]int{}
	for _, l := range slices.Backward(p.idlers()) {
		switch age := time.Since(l.listened); {
		case !l.pool.offers(l.edition):
			l.retire("the pool's terms have changed")
		case l.leaving():
			l.retire("its worker or the controller is draining")
		case kept[l.pool] >= l.pool.MinIdle && age >= l.pool.IdleTimeout:
			l.retire("it got no job within idle_timeout")
		case age >= max(idleLife, l.pool.IdleTimeout):
			l.retire("it is being renewed")
		default:
			kept[l.pool]++
		}
	}
}

// giveWay retires a spare runner for a native job on its host, or for a pool that is short of room. It takes one at a time, since that may be enough.
func (p *Pools) giveWay(tallies map[*pool]*tally, short bool) {
	const why = "its room is wanted"
	for _, l := range p.lives {
		if l.retiring == why && l.phase != gone && l.refusals == 0 {
			return
		}
	}
	for _, l := range p.idlers() {
		if tallies[l.pool].free > 0 && (short || l.place.Wanted()) {
			l.retire(why)
			return
		}
	}
}
