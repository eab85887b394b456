package actions

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const (
	chaosJobs = 500
	// longestWait is well over what a burst takes to drain, and under the lull in which a forgotten job would wait.
	longestWait = 30 * time.Minute
)

// chaos plays GitHub and the guests by chance. Its fields are under the hub's lock.
type chaos struct {
	world
	dice    *rand.Rand
	diceMu  sync.Mutex
	pending sync.WaitGroup
	made    int
	// ran has the job that each runner picked up.
	ran       map[int64]int64
	cancelled map[int64]bool
	seen      map[string]int
}

func (c *chaos) roll(n int) int {
	c.diceMu.Lock()
	defer c.diceMu.Unlock()
	return c.dice.IntN(n)
}

func (c *chaos) percent(n int) bool { return c.roll(100) < n }

func (c *chaos) upTo(d time.Duration) time.Duration {
	return time.Duration(c.roll(int(d.Milliseconds()))) * time.Millisecond
}

func (c *chaos) later(d time.Duration, do func()) {
	c.pending.Go(func() {
		time.Sleep(d)
		do()
	})
}

func (c *chaos) saw(what string) { c.gh.with(func() { c.seen[what]++ }) }

func (c *chaos) deliver(job github.WorkflowJob) {
	copies := []int{0, 0, 1, 1, 1, 1, 1, 1, 2, 3}[c.roll(10)]
	if copies == 0 {
		c.seen["lost deliveries"]++
	}
	for range copies {
		c.later(c.upTo([]time.Duration{time.Second, time.Second, 20 * time.Second, 10 * time.Minute}[c.roll(4)]), func() { c.pools.Notice(job) })
	}
}

func (c *chaos) before(ctx context.Context, method string, id int64) error {
	sleep(ctx, c.upTo(500*time.Millisecond))
	switch n := c.roll(1000); {
	case n < 50:
		c.saw("failed requests")
		return errServer
	case n < 53:
		return github.RateLimited{Wait: c.upTo(time.Minute)}
	case n < 56:
		sleep(ctx, 30*time.Second)
		return context.DeadlineExceeded
	case method == "Deregister":
		c.race(id)
	}
	return nil
}

func (c *chaos) after(ctx context.Context, method string, _ int64) error {
	// An answer can be stale by the time that it arrives.
	sleep(ctx, c.upTo([]time.Duration{time.Second, time.Second, time.Second, 8 * time.Second}[c.roll(4)]))
	if !c.percent(4) {
		return nil
	}
	if method == "Register" {
		c.saw("lost registrations")
	}
	return errServer
}

// race can give a runner a job in the instant before its removal.
func (c *chaos) race(id int64) {
	c.gh.with(func() {
		if r := c.gh.runners[id]; r != nil && r.Online && !r.Busy && c.made < chaosJobs && c.percent(40) {
			c.made++
			c.seen["races with removal"]++
			c.gh.assign(c.gh.add(app, 0, r.labels[0]), id)
		}
	})
}

func (c *chaos) destroying(v *vm) {
	c.race(v.id)
	c.gh.with(func() {
		if r := c.gh.runners[v.id]; r != nil && r.Busy {
			c.t.Errorf("runner %d is killed while it has job %d", v.id, r.job)
			c.gh.move(r.job, github.JobCompleted)
		} else if r != nil {
			r.Online = false
		}
	})
}

func (c *chaos) submit(run int64) {
	c.made++
	id := c.gh.add([]github.Repository{app, lib}[run%2], run, []string{"small", "small", "large", "linux"}[c.roll(4)])
	job := c.gh.jobs[id]
	switch n := c.roll(100); {
	case n < 8:
		c.gh.move(id, github.JobWaiting)
		c.later(c.upTo(3*time.Minute), func() { c.gh.with(func() { c.gh.move(id, github.JobQueued) }) })
	case n < 20:
		c.later(c.upTo(40*time.Second), func() {
			c.gh.with(func() {
				if job.Status == github.JobQueued {
					c.cancelled[id] = true
					c.gh.move(id, github.JobCompleted)
				}
			})
		})
	}
}

// next returns the job that a runner has, after giving it any that matches.
func (c *chaos) next(v *vm) (job github.WorkflowJob) {
	c.gh.with(func() {
		r := c.gh.runners[v.id]
		if r == nil || !r.Online {
			return
		}
		var matching []int64
		for id, j := range c.gh.jobs {
			if r.job == 0 && j.Status == github.JobQueued && slices.Contains(r.labels, j.Labels[0]) {
				matching = append(matching, id)
			}
		}
		if slices.Sort(matching); len(matching) > 0 {
			c.gh.assign(matching[c.roll(len(matching))], v.id)
		}
		if r.job != 0 {
			job = *c.gh.jobs[r.job]
		}
	})
	return job
}

func (c *chaos) play(v *vm) {
	lives := func(d time.Duration) bool {
		select {
		case <-time.After(d):
			return true
		case <-v.destroyed:
			return false
		}
	}
	if !lives(c.upTo(10 * time.Second)) {
		return
	}
	if c.percent(2) {
		v.exit(runner.Failed, "it could not connect")
		return
	}
	c.listen(v)
	var job github.WorkflowJob
	for job.ID == 0 {
		if !lives(c.upTo(20 * time.Second)) {
			return
		}
		if job = c.next(v); job.ID != 0 && c.percent(4) {
			if !lives(time.Minute) {
				return
			}
			c.saw("jobs taken back")
			c.gh.with(func() { c.gh.move(job.ID, github.JobQueued) })
			job.ID = 0
		}
	}
	c.gh.with(func() { c.ran[v.id] = job.ID })
	if waited := time.Since(job.Created); waited > longestWait {
		c.t.Errorf("job %d has waited %s", job.ID, waited)
	}
	lives(c.upTo(5 * time.Second))
	if c.percent(4) {
		// Only a delivery can tell of this job once its run is over.
		c.gh.with(func() {
			c.seen["ends before the hook"]++
			c.gh.move(job.ID, github.JobCompleted)
			c.pools.Notice(*c.gh.jobs[job.ID])
		})
		v.exit(runner.Done, "")
		return
	}
	v.say([]runner.Signal{{Took: &runner.Hint{}}, hintOf(github.WorkflowJob{Repository: app, RunID: 2}), hintOf(job)}[min(c.roll(12), 2)])
	select {
	case <-v.admitted:
	case <-v.destroyed:
	}
	if !lives(c.upTo(2 * time.Minute)) {
		return
	}
	c.gh.with(func() { c.gh.move(job.ID, github.JobCompleted) })
	if c.percent(3) {
		c.saw("runners that linger")
		return
	}
	v.exit(runner.Done, "")
}

// FIREBREAK_SEED chooses another history.
func TestA24B15FiveHundredJobsWithLostLateAndSwappedEvents(t *testing.T) {
	seed := must.Get(strconv.ParseUint(cmp.Or(os.Getenv("FIREBREAK_SEED"), "1"), 10, 64))
	inWorld(t, func(t *testing.T, w world) {
		c := &chaos{world: w, dice: rand.New(rand.NewPCG(seed, 0)), ran: map[int64]int64{}, cancelled: map[int64]bool{}, seen: map[string]int{}}
		w.gh.deliver, w.gh.before, w.gh.after = c.deliver, c.before, c.after
		w.guest, w.destroying, w.room, w.closing = c.play, c.destroying, 14, 3*time.Minute
		w.boot = func(ctx context.Context) error {
			if sleep(ctx, c.upTo(5*time.Second)); c.percent(2) {
				return errServer
			}
			return nil
		}
		w.start()
		for burst, run, more := 1, int64(0), true; more; burst++ {
			for range 1 + c.roll(20) {
				run++
				w.gh.with(func() {
					for range min(1+c.roll(3), chaosJobs-c.made) {
						c.submit(run)
					}
					more = c.made < chaosJobs
				})
				time.Sleep(c.upTo(20 * time.Second))
			}
			if time.Sleep(c.upTo(12 * time.Minute)); burst%5 == 0 {
				time.Sleep(longestWait)
			}
		}
		pass(longestWait + 10*time.Minute)
		w.gh.with(func() { w.gh.before, w.gh.after = nil, nil })
		pass(15 * time.Minute)
		c.pending.Wait()
		must.Equal(t, "the pools at rest", w.counts(0)+", "+w.counts(1), "healthy 0 0 0 0, healthy 0 1 0 0")
		must.Equal(t, "registrations at rest", len(w.gh.names()), 1)
		w.stop()
		must.Equal(t, "registrations left", len(w.gh.names()), 0)

		served := maps.Clone(c.cancelled)
		for _, v := range w.vms {
			must.Equal(t, "the job in the record of runner "+strconv.FormatInt(v.id, 10), v.job.ID, c.ran[v.id])
			if v.job.ID != 0 {
				served[v.job.ID] = true
				must.Equal(t, "its end", v.summary(), strconv.FormatInt(v.job.ID, 10)+" closed")
			}
		}
		must.Equal(t, "jobs served or cancelled", len(served), chaosJobs)
		must.Equal(t, "kinds of fault that came up", len(c.seen), 7)
		t.Logf("seed %d: %d boots, %d jobs cancelled, %v", seed, w.booted(), len(c.cancelled), c.seen)
	}, testPool("small", 0, 10), testPool("large", 1, 6))
}
