package outside

import (
	"slices"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// Events collects a job's events: the host's own account, to set beside what the servers saw.
type Events struct {
	mu   sync.Mutex
	list []event.Event
	err  error
}

// Sink is an event.Sink.
func (e *Events) Sink(ev event.Event) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err == nil {
		e.list = append(e.list, ev)
	}
	return e.err
}

// Break makes Sink fail with err, until it is called with nil.
func (e *Events) Break(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.err = err
}

// All returns the events so far.
func (e *Events) All() []event.Event {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.list)
}

// Count returns how many events so far match.
func (e *Events) Count(match func(event.Event) bool) int {
	return len(slices.DeleteFunc(e.All(), func(ev event.Event) bool { return !match(ev) }))
}

// Refusal matches a lookup, a connection or a request that was refused for this reason.
func Refusal(reason event.Reason) func(event.Event) bool {
	return func(e event.Event) bool {
		return e.Denial() == reason || (e.Lookup != nil && e.Lookup.Reason == reason)
	}
}

// Limit matches the report that a setting's limit was reached.
func Limit(setting string) func(event.Event) bool {
	return func(e event.Event) bool { return e.Limit != nil && e.Limit.Setting == setting }
}
