package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// renewEvery is also how soon a cancellation takes effect.
const renewEvery = 2 * time.Second

// machines is where a worker runs jobs.
type machines interface {
	Capacity() (cpus int, memory units.Size, err error)
	FreeMemory() (units.Size, error)
	// Room is the free disk space.
	Room() (units.Size, error)
	// Full says that even without VMs there is no room for a job of the default size, and that there could be.
	Full() bool
	// Expect returns at once, and has a VM started that a job may soon take.
	Expect(machine.Shape)
	execute(context.Context, jobfile.Spec, machine.Source, event.Sink) (event.Outcome, teardown)
}

type realMachines struct{ *machine.Host }

func (m realMachines) execute(ctx context.Context, spec jobfile.Spec, source machine.Source, sink event.Sink) (event.Outcome, teardown) {
	return execute(ctx, m.Host, spec, source, sink, nil, nil)
}

type worker struct {
	control  control
	machines machines
	slots    int
	// recordSize is the disk space that each job's log and events may come to need.
	recordSize units.Size
	log        *logrus.Entry

	sharing
	// full is what the log last heard of the disk.
	full atomic.Bool

	mu sync.Mutex
	// taken is what running jobs and the pools' runners have. Its disk is only what they may take and have not yet.
	taken room
	// remeasure ends the wait of a claim that was made with less room than there is now.
	remeasure context.CancelFunc
}

func (w *worker) take(slots, cpus int, memory, disk units.Size) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := &w.taken
	t.slots, t.cpus, t.memory, t.disk = t.slots+slots, t.cpus+cpus, t.memory+memory, t.disk+disk
	if slots < 0 && w.remeasure != nil {
		w.remeasure()
	}
}

func (w *worker) busy() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.taken.slots > 0
}

func (w *worker) endClaim() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.remeasure != nil {
		w.remeasure()
	}
}

// claim takes a job and its room. While nothing runs, and no runner is ahead of it, that is any job, unless the disk is full.
func (w *worker) claim(ctx context.Context) (a assignment, err error) {
	ctx, remeasure := context.WithCancel(ctx)
	defer remeasure()
	w.door.Lock()
	w.deciding.Lock()
	defer w.deciding.Unlock()
	w.mu.Lock()
	w.remeasure = remeasure
	w.mu.Unlock()
	w.door.Unlock()

	var free room
	runner, waits := w.first()
	ahead := waits && w.runnersNext
	if ahead || w.busy() {
		free, err = w.measure()
	} else {
		free, err = w.idleRoom()
	}
	if err != nil {
		return a, err
	}
	if ahead {
		free = free.less(runner, w.recordSize)
	}
	a, err = w.control.claim(ctx, free)
	w.crowded.Store(errors.Is(err, errNoRoom))
	if w.drained = err != nil && !errors.Is(err, errNoRoom); err == nil {
		r := a.spec.Rights
		w.runnersNext = true
		w.take(1, r.CPUs, r.Memory, r.Disk+w.later(a))
	}
	return a, err
}

// later is the disk space that counts to a job's end. Its cache's drive does, since a clone takes room for each block that is written.
func (w *worker) later(a assignment) units.Size { return w.recordSize + a.spec.Cache.Size }

func (w *worker) measure() (room, error) {
	w.mu.Lock()
	taken := w.taken
	w.mu.Unlock()
	cpus, memory, capacityErr := w.machines.Capacity()
	available, memoryErr := w.machines.FreeMemory()
	disk, diskErr := w.machines.Room()
	return room{busy: true, slots: w.slots - taken.slots, cpus: cpus - taken.cpus, memory: min(memory-taken.memory, available), disk: disk - taken.disk},
		errors.Join(capacityErr, memoryErr, diskErr)
}

// workUntil claims jobs until admitting ends, and returns once they have. The end of ctx interrupts them, and must end admitting too.
func (w *worker) workUntil(ctx, admitting context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { w.anticipate(admitting) })
	for admitting.Err() == nil {
		a, err := w.claim(admitting)
		if err != nil {
			if !errors.Is(err, store.ErrNoJob) {
				w.log.WithError(err).Error("cannot claim a job")
				sleep(admitting, claimWait)
			}
			continue
		}
		r := a.spec.Rights
		// A VM reserves its disk as it boots, and from then on the host counts it.
		booted := sync.OnceFunc(func() { w.take(0, 0, 0, -r.Disk) })
		running.Go(func() {
			w.run(ctx, a, booted, func() {
				booted()
				w.take(-1, -r.CPUs, -r.Memory, -w.later(a))
			})
		})
	}
}

// execute refuses a job that could only run by making the host kill something.
func (w *worker) execute(ctx context.Context, spec jobfile.Spec, source machine.Source, sink event.Sink) (event.Outcome, teardown) {
	if _, memory, err := w.machines.Capacity(); err == nil && spec.Rights.Memory > memory {
		return event.Fault(event.CauseLimit,
			fmt.Sprintf(`the job has %s of memory, and this runner has %s for all jobs (jobs.capacity.memory); lower "memory"`, spec.Rights.Memory, memory)), nothingLeft
	}
	return w.machines.execute(ctx, spec, source, sink)
}

func (w *worker) run(shutdown context.Context, a assignment, booted, destroyed func()) {
	log := w.log.WithFields(logrus.Fields{"job": a.lease.Job, "attempt": a.lease.Attempt})
	log.Info("job started")
	// The job's last events and its outcome are recorded even during a shutdown.
	always := context.WithoutCancel(shutdown)
	ctx, cancel := context.WithCancelCause(always)
	defer cancel(nil)
	defer context.AfterFunc(shutdown, func() {
		cancel(event.StopWith(event.Error, event.CauseInterrupted, "the runner was shut down"))
	})()

	held, letGo := context.WithCancel(always)
	var renewing sync.WaitGroup
	renewing.Go(func() { keepLease(held, w.control, a.lease, func(why event.Stop) { cancel(why) }) })
	defer renewing.Wait()
	defer letGo()

	source := machine.Source{Commit: a.commit, Pack: func(ctx context.Context, to io.Writer) error { return w.control.source(ctx, a.lease, to) }}
	outcome, teardown := w.execute(ctx, a.spec, source, func(e event.Event) error {
		if e.Machine != nil {
			booted()
		}
		return w.control.events(always, a.lease, e)
	})
	// The result does not wait for this, but the next job does, which needs the room.
	defer func() {
		end := event.Teardown{Confirmed: true}
		if err := teardown(); err != nil {
			log.WithError(err).Error("the next start will try again to remove the job's VM")
			end = event.Teardown{Error: err.Error()}
		}
		destroyed()
		if err := w.control.release(always, a.lease, end); err != nil {
			log.WithField("record", err).Error("the job's record is incomplete")
		}
	}()
	log = log.WithFields(logrus.Fields{"conclusion": outcome.Conclusion, "cause": outcome.Cause})
	if outcome.Conclusion == event.Error {
		log = log.WithField("error", outcome.Message)
	}
	for {
		err := w.control.finish(always, a.lease, outcome)
		if err == nil {
			log.Info("job ended")
			return
		}
		log.WithField("store", err).Error("the job's outcome was not stored")
		if errors.Is(err, store.ErrStale) || !sleep(shutdown, renewEvery) {
			return
		}
	}
}

// keepLease renews a lease until ctx ends, and stops a job that is cancelled or no longer this worker's.
func keepLease(ctx context.Context, c control, l store.Lease, stop func(event.Stop)) {
	for renewed := time.Now(); sleep(ctx, renewEvery); {
		cancelled, err := c.renew(ctx, l)
		switch {
		case cancelled:
			stop(event.StopWith(event.Cancelled, event.CauseCancelled, "the job was cancelled"))
		case err == nil:
			renewed = time.Now()
		case errors.Is(err, store.ErrStale) || time.Since(renewed) > store.LeaseTime:
			stop(event.StopWith(event.Error, event.CauseInterrupted, "the runner lost its lease on the job"))
		}
	}
}
