package actions

import (
	"context"
	"time"
)

const inheritedEvery = 5 * time.Second

func (p *Pools) keepCountingInherited(ctx context.Context) {
	for sleep(ctx, inheritedEvery); ctx.Err() == nil; sleep(ctx, inheritedEvery) {
		p.countInherited(ctx)
	}
}

// countInherited finds the jobs that earlier controllers are still seeing to their end, since those count towards a pool's max.
// While the database does not answer, the last count stays.
func (p *Pools) countInherited(ctx context.Context) {
	busy, err := p.o.Store.BusyRunners(ctx)
	if err != nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pool := range p.pools {
		pool.inherited = 0
		for _, r := range busy {
			if r.Pool == pool.Name && p.lives[r.Runner] == nil {
				pool.inherited++
			}
		}
	}
}
