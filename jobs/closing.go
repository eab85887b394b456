package jobs

import (
	"errors"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/event"
)

var errRecordClosed = errors.New("the job has ended")

// closable returns a sink that passes nothing on once end has returned. So no event can follow a job's outcome, whatever goroutine lingers.
func closable(sink event.Sink) (_ event.Sink, end func()) {
	var mu sync.RWMutex
	closed := false
	return func(e event.Event) error {
			mu.RLock()
			defer mu.RUnlock()
			if closed {
				return errRecordClosed
			}
			return sink(e)
		}, func() {
			mu.Lock()
			defer mu.Unlock()
			closed = true
		}
}
