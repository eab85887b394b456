package event

import (
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestNoEventFollowsTheOutcome(t *testing.T) {
	passed := 0
	sink, end := Closable(func(Event) error { passed++; return nil })
	must.Do(t, sink(Event{}))
	end()
	must.Fail(t, sink(Event{}), "has ended")
	must.Equal(t, "events", passed, 1)
}
