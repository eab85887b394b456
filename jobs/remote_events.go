package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// maxQueued is how many bytes of a job's events may wait for control before the job does.
	maxQueued = 4 << 20
	// batchSize is where a batch ends, and maxPiece where an event's data is split.
	batchSize, maxPiece = 1 << 20, 256 << 10
	// linger lets output gather while nobody waits for it.
	linger = 25 * time.Millisecond
)

// eventQueue takes one job's events to control, in order and each once. One request is under way at a time, and has all that waited.
type eventQueue struct {
	lease *remoteLease
	// urgent ends the sender's lingering.
	urgent chan struct{}

	mu sync.Mutex
	// waiting follows the first recorded events of the job, and takes size bytes.
	waiting  []json.RawMessage
	recorded int64
	size     int
	inside   bool
	// sending says that there is a sender. moved is closed, and replaced, when that has news.
	sending, closed bool
	moved           chan struct{}
	// failed is why no more will be recorded.
	failed error
}

func (q *eventQueue) open(l *remoteLease) {
	q.lease, q.urgent, q.moved = l, make(chan struct{}, 1), make(chan struct{})
}

// mayLag reports whether nothing waits for an event to be on the record. The next that is awaited takes it along.
func mayLag(e event.Event) bool {
	return e.Output != nil || e.Console != nil || e.Blob != nil || e.Usage != nil || e.Phase != nil || e.StepFinished != nil
}

// pieces splits an event that has much data.
func pieces(e event.Event) (all []event.Event) {
	switch {
	case e.Output != nil:
		for data := range slices.Chunk(e.Output.Data, maxPiece) {
			all = append(all, event.Event{Time: e.Time, Output: &event.Output{Stderr: e.Output.Stderr, Data: data}})
		}
	case e.Console != nil:
		for data := range slices.Chunk(e.Console.Data, maxPiece) {
			all = append(all, event.Event{Time: e.Time, Console: &event.Console{Data: data}})
		}
	case e.Blob != nil:
		for data := range slices.Chunk(e.Blob.Data, maxPiece) {
			all = append(all, event.Event{Time: e.Time, Blob: &event.Blob{Kind: e.Blob.Kind, Data: data}})
		}
	default:
		return []event.Event{e}
	}
	return all
}

// add returns once the events are on the record, or if all of them may lag, once they are queued.
func (q *eventQueue) add(ctx context.Context, own config.Egress, events []event.Event) error {
	var encoded []json.RawMessage
	var inside, awaited bool
	for _, e := range events {
		inside, awaited = inside || leadsInside(own, e), awaited || !mayLag(e)
		for _, piece := range pieces(e) {
			data, err := json.Marshal(piece)
			if err != nil {
				return err
			}
			encoded = append(encoded, data)
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	// Those that are awaited are bounded by their callers, and a verdict need not find room among the output.
	if err := q.await(ctx, func() bool { return awaited || q.size < maxQueued }); err != nil {
		return err
	} else if q.closed {
		return store.ErrStale
	}
	for _, data := range encoded {
		q.waiting, q.size = append(q.waiting, data), q.size+len(data)
	}
	if q.inside = q.inside || inside; !q.sending {
		q.sending = true
		go q.send()
	}
	count := q.count()
	if q.size >= batchSize {
		q.hurry()
	}
	return q.await(ctx, func() bool { return !awaited || q.recorded >= count })
}

func (q *eventQueue) count() int64 { return q.recorded + int64(len(q.waiting)) }

func (q *eventQueue) hurry() {
	select {
	case q.urgent <- struct{}{}:
	default:
	}
}

// await runs under the lock. It cannot outlast the lease, as the sender does not.
func (q *eventQueue) await(ctx context.Context, done func() bool) error {
	for q.failed == nil && ctx.Err() == nil {
		if done() {
			return nil
		}
		q.hurry()
		moved := q.moved
		q.mu.Unlock()
		select {
		case <-moved:
		case <-ctx.Done():
		}
		q.mu.Lock()
	}
	return cmp.Or(q.failed, ctx.Err())
}

// close waits for the last event to be recorded, and returns how many there were.
func (q *eventQueue) close(ctx context.Context) (count int64, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	err = q.await(ctx, func() bool { return len(q.waiting) == 0 })
	return q.count(), err
}

func (q *eventQueue) send() {
	select {
	case <-q.urgent:
	case <-time.After(linger):
	}
	for l, more := q.lease, true; more; {
		b, size := q.batch()
		ctx, cancel := context.WithTimeout(l.ctx, reportTime)
		more = q.sent(len(b.Events), size, l.persist(ctx, func(ctx context.Context) error {
			_, err := link.EventsRoute.Call(ctx, l.node, b)
			return err
		}))
		cancel()
	}
}

func (q *eventQueue) batch() (b link.Batch, size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for ; n < min(len(q.waiting), link.MaxBatch) && (n == 0 || size+len(q.waiting[n]) <= batchSize); n++ {
		size += len(q.waiting[n])
	}
	return link.Batch{Lease: q.lease.lease, First: q.recorded, Events: slices.Clone(q.waiting[:n]), Inside: q.inside}, size
}

// sent reports whether the sender is to go on.
func (q *eventQueue) sent(n, size int, err error) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.failed = err; err == nil {
		q.waiting, q.recorded, q.size = slices.Delete(q.waiting, 0, n), q.recorded+int64(n), q.size-size
	}
	close(q.moved)
	q.moved, q.sending = make(chan struct{}), err == nil && len(q.waiting) > 0
	return q.sending
}
