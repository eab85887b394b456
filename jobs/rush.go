package jobs

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/store"
)

// rushTime is the longest that other work gives way to jobs that are starting.
const rushTime = 2 * time.Second

// unclaimed stands for the jobs that have been queued since a worker last found nothing to start.
var unclaimed store.Lease

// rush knows which jobs are on the way to their first command. What no job needs waits for them, and so leaves them the CPU and the database.
type rush struct {
	limit time.Duration

	mu       sync.Mutex
	starting map[store.Lease]time.Time
	// over is closed when none is left.
	over chan struct{}
}

func (r *rush) begin(l store.Lease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.starting) == 0 {
		r.starting, r.over = map[store.Lease]time.Time{}, make(chan struct{})
	}
	r.starting[l] = time.Now()
}

// end also gives up on those that take long, or whose first command is silent.
func (r *rush) end(ended ...store.Lease) (over <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.starting) == 0 {
		return nil
	}
	for _, l := range ended {
		delete(r.starting, l)
	}
	maps.DeleteFunc(r.starting, func(_ store.Lease, began time.Time) bool { return time.Since(began) >= r.limit })
	if len(r.starting) == 0 {
		close(r.over)
	}
	return r.over
}

// giveWay waits until no job is starting, but no longer than the limit however many follow each other.
func (r *rush) giveWay(ctx context.Context) {
	if over := r.end(); over != nil {
		select {
		case <-over:
		case <-ctx.Done():
		case <-time.After(r.limit):
		}
	}
}
