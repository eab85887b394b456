package webhook

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

const (
	// smallBody is far above an ordinary delivery, which has about 25 KiB.
	smallBody   = 256 << 10
	usualBody   = 64 << 10
	spareBodies = 64
	// GitHub itself gives up after 10 seconds, and GitHub Enterprise Server after 30.
	deliveryTimeout = 30 * time.Second
)

// bodies reads deliveries that nobody has vouched for yet, within one budget.
//
// The budget has two lanes, so that a flood of large bodies does not hold up
// ordinary ones. A large body waits its turn for its whole size. A small one
// pays for bytes as they arrive, so that an idle connection holds nothing.
type bodies struct {
	max          int64
	small, large *semaphore.Weighted
	// spare holds mappings of usualBody, which ordinary deliveries take turns with.
	spare chan []byte
}

func newBodies(maxBody, memory int64) *bodies {
	return &bodies{maxBody, semaphore.NewWeighted(memory / 4), semaphore.NewWeighted(memory - memory/4), make(chan []byte, spareBodies)}
}

var errBusy = refusal{http.StatusServiceUnavailable, "too many deliveries are being read (limits.delivery_memory); redeliver this one later"}

// read returns the body, which is valid until release is called.
func (b *bodies) read(w http.ResponseWriter, r *http.Request) (body []byte, release func(), err error) {
	ctx, cancel := context.WithTimeout(r.Context(), deliveryTimeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	_ = http.NewResponseController(w).SetReadDeadline(deadline)

	size, lane, held := r.ContentLength, b.small, int64(0)
	if size < 0 {
		size = b.max
	}
	if size > smallBody {
		if lane, held = b.large, size; lane.Acquire(ctx, held) != nil {
			return nil, nil, errBusy
		}
	}
	mapping, err := b.allocate(int(size) + 1)
	if err != nil {
		lane.Release(held)
		return nil, nil, errBusy
	}
	buf := mapping[:size+1]
	release = func() {
		b.free(mapping)
		lane.Release(held)
	}
	var n int64
	for err == nil && n <= size {
		var more int
		more, err = r.Body.Read(buf[n:])
		if n += int64(more); lane == b.small && n > held {
			if !lane.TryAcquire(n - held) {
				release()
				return nil, nil, errBusy
			}
			held = n
		}
	}
	if errors.Is(err, io.EOF) && n <= size {
		return buf[:n], release, nil
	}
	if release(); n > size {
		return nil, nil, tooLarge(b.max)
	}
	return nil, nil, refusal{http.StatusBadRequest, "the body did not arrive whole; redeliver it"}
}

// allocate maps memory, which is taken as it is touched and given back at once.
// On the heap, refused bodies would pile up as garbage beyond the budget.
func (b *bodies) allocate(size int) ([]byte, error) {
	if size <= usualBody {
		select {
		case mapping := <-b.spare:
			return mapping, nil
		default:
		}
	}
	return unix.Mmap(-1, 0, max(size, usualBody), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
}

func (b *bodies) free(mapping []byte) {
	if len(mapping) == usualBody {
		select {
		case b.spare <- mapping:
			return
		default:
		}
	}
	_ = unix.Munmap(mapping)
}
