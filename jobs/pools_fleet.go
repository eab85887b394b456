package jobs

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/webhook"
)

const (
	// followEvery is how soon a delivery reaches the controller, whichever node took it.
	followEvery = 200 * time.Millisecond
	// commitTime is how long after a later delivery an earlier one may still be committed. Polling finds any that is slower.
	commitTime = 5 * time.Second
)

// runPoolsInTurn runs a controller whenever this node has the duty. One that loses it, or drains, gives it up at once,
// and still sees its busy runners to their end: their records are on this node.
func (s *Service) runPoolsInTurn(draining, ctx context.Context, policy actions.Policy) {
	var controllers sync.WaitGroup
	defer controllers.Wait()
	willing, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(draining, cancel)()
	s.store.Alone(willing, store.PoolsDuty, func(held context.Context) {
		pools := s.newPools(policy)
		follow := s.followDeliveries(held, pools)
		controllers.Go(func() { s.runController(ctx, pools, follow) })
		<-held.Done()
		pools.StepDown()
	})
}

// followDeliveries returns what tells a controller of those that are stored from now on. Its first poll finds the jobs of earlier ones.
func (s *Service) followDeliveries(ctx context.Context, pools *actions.Pools) func(context.Context) {
	if len(s.config.Actions.Pools) == 0 {
		return func(context.Context) {}
	}
	f := &follower{Service: s, tell: pools.Notice, seen: map[int64]time.Time{}}
	for ok := true; ok; {
		var err error
		f.after, err = s.store.LastDelivery(ctx)
		if ok = err != nil && sleep(ctx, time.Second); err != nil && !ok {
			return func(context.Context) {}
		}
	}
	return func(ctx context.Context) {
		for sleep(ctx, followEvery) {
			_ = f.step(ctx) // the next tries again, and others say what is wrong with the database
		}
	}
}

// A follower reads the stored deliveries about Actions jobs.
type follower struct {
	*Service
	tell func(github.WorkflowJob)
	// after is the id up to which none can still appear, and seen says when each later one did.
	after int64
	seen  map[int64]time.Time
}

func (f *follower) step(ctx context.Context) error {
	asked := time.Now()
	ids, err := f.store.DeliveriesAfter(ctx, f.after)
	if err != nil {
		return err
	}
	for _, d := range ids {
		if _, told := f.seen[d.ID]; told {
			continue
		}
		if d.OfJob {
			if err := f.read(ctx, d.ID); err != nil {
				return err
			}
		}
		f.seen[d.ID] = time.Now()
	}
	for id, at := range f.seen {
		if asked.Sub(at) > commitTime {
			f.after = max(f.after, id)
		}
	}
	maps.DeleteFunc(f.seen, func(id int64, _ time.Time) bool { return id <= f.after })
	return nil
}

func (f *follower) read(ctx context.Context, id int64) error {
	d, err := f.store.Delivery(ctx, id)
	if err != nil {
		return err
	}
	if e, err := webhook.Parse(d.Event, d.Payload); err == nil {
		if job, matters := f.forPools(e); matters {
			f.tell(job)
		}
	}
	return nil
}
