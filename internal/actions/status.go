package actions

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/store"
)

// reportPause has one write serve a burst of changes.
const reportPause = 250 * time.Millisecond

// A reporter stores the pools' status when that changes, and logs each change of health.
type reporter struct {
	*Pools
	due    bell
	last   []store.PoolStatus
	stored bool
}

func (r *reporter) run(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		if err := r.write(ctx, false); err != nil {
			if failures++; failures == 1 && ctx.Err() == nil {
				r.o.Log.WithError(err).Warn("the status of the pools cannot be stored")
			}
			sleep(ctx, backoff(failures, time.Minute, err))
			continue
		}
		failures = 0
		sleep(ctx, reportPause)
		r.due.wait(ctx, time.Hour)
	}
}

func (r *reporter) write(ctx context.Context, stopped bool) error {
	all := r.statuses(stopped)
	if r.last == nil {
		r.last = make([]store.PoolStatus, len(all))
	}
	for i, now := range all {
		before := r.last[i]
		if now.Updated = before.Updated; reflect.DeepEqual(now, before) {
			continue
		}
		switch log := r.pools[i].log; {
		case now.State == store.PoolUnhealthy && now.Reason != before.Reason:
			log.Error("the pool is unhealthy: " + now.Reason)
		case now.State == store.PoolHealthy && before.State != now.State:
			log.Info("the pool is healthy")
		}
		now.Updated = time.Now().UTC()
		r.last[i], r.stored = now, false
	}
	if r.stored {
		return nil
	}
	err := r.o.Store.SetPools(ctx, slices.Clone(r.last))
	r.stored = err == nil
	return err
}

func (p *Pools) statuses(stopped bool) (all []store.PoolStatus) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pool := range p.pools {
		s := store.PoolStatus{Name: pool.Name, Scope: pool.Scope(), Labels: pool.Labels, State: store.PoolStarting}
		if t := pool.terms; t != nil {
			s.State, s.Program, s.ProgramExpires, s.Observing = store.PoolHealthy, t.Program.Version, t.Program.Expires, t.Observing
		}
		if stopped {
			s.State = store.PoolStopped
			all = append(all, s)
			continue
		}
		if reason, retryAt := pool.trouble(); reason != "" {
			s.State, s.Reason, s.RetryAt = store.PoolUnhealthy, reason, retryAt.UTC()
		}
		s.Queued, s.Lacks, s.Warning = pool.queued, pool.lacks, cmp.Or(pool.scope.pollError, pool.scope.sweepError)
		counts := map[phase]int{}
		for _, l := range p.lives {
			if l.pool == pool {
				counts[l.phase]++
			}
		}
		s.Starting, s.Idle, s.Busy = counts[starting], counts[idle], counts[busy]+counts[running]+pool.inherited
		all = append(all, s)
	}
	return all
}
