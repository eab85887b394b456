package jobs

import (
	"context"
	"errors"
	"io"
	"math"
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
	Room() (units.Size, error)
	execute(context.Context, jobfile.Spec, machine.Source, event.Sink) event.Outcome
}

type realMachines struct{ *machine.Host }

func (m realMachines) execute(ctx context.Context, spec jobfile.Spec, source machine.Source, sink event.Sink) event.Outcome {
	return Execute(ctx, m.Host, spec, source, sink)
}

type worker struct {
	control  control
	machines machines
	slots    int
	// recordSize is the disk space that each job's log and events may come to need.
	recordSize units.Size
	log        *logrus.Entry

	// promised is the disk space that running jobs may take, and have not taken yet.
	promised atomic.Int64
}

func (w *worker) work(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	slots := make(chan struct{}, w.slots)
	for ctx.Err() == nil {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		a, err := w.claim(ctx, len(slots) == 1)
		if err != nil {
			<-slots
			if !errors.Is(err, store.ErrNoJob) {
				w.log.WithError(err).Error("cannot claim a job")
				sleep(ctx, claimWait)
			}
			continue
		}
		// A VM reserves its disk as it boots, and from then on the host counts it.
		disk := int64(a.spec.Rights.Disk)
		w.promised.Add(disk + int64(w.recordSize))
		diskTaken := sync.OnceFunc(func() { w.promised.Add(-disk) })
		running.Go(func() {
			w.run(ctx, a, diskTaken)
			diskTaken()
			w.promised.Add(-int64(w.recordSize))
			<-slots
		})
	}
}

// claim takes a job only if it fits beside those that are running. With none
// running, waiting would not help: any job is taken, to be refused with the reason.
func (w *worker) claim(ctx context.Context, idle bool) (assignment, error) {
	if idle {
		return w.control.claim(ctx, math.MaxInt64)
	}
	promised := units.Size(w.promised.Load())
	room, err := w.machines.Room()
	if err != nil {
		return assignment{}, err
	}
	return w.control.claim(ctx, room-promised)
}

func (w *worker) run(shutdown context.Context, a assignment, booted func()) {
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
	renewing.Go(func() { w.renew(held, a.lease, cancel) })
	defer renewing.Wait()
	defer letGo()

	source := machine.Source{Commit: a.commit, Pack: func(ctx context.Context, to io.Writer) error { return w.control.source(ctx, a.lease, to) }}
	outcome := w.machines.execute(ctx, a.spec, source, func(e event.Event) error {
		if e.Machine != nil {
			booted()
		}
		return w.control.events(always, a.lease, e)
	})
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

// renew keeps the lease until ctx ends, and stops a job that is cancelled or no longer this worker's.
func (w *worker) renew(ctx context.Context, l store.Lease, stop context.CancelCauseFunc) {
	for renewed := time.Now(); sleep(ctx, renewEvery); {
		cancelled, err := w.control.renew(ctx, l)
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

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
