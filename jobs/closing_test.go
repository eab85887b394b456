package jobs

import (
	"errors"
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestNoEventFollowsTheOutcome(t *testing.T) {
	passed := 0
	sink, end := closable(func(event.Event) error { passed++; return nil })
	must.Do(t, sink(event.Event{}))
	end()
	must.Fail(t, sink(event.Event{}), "has ended")
	must.Equal(t, "events", passed, 1)
}

func TestB11AFailedStartThatLeavesSomethingIsNoTeardown(t *testing.T) {
	failed := errors.New("no boot")
	must.Do(t, leftBy(failed)())
	must.Fail(t, leftBy(fmt.Errorf("ask the clients: %w", errors.Join(failed, machine.ErrNotRemoved)))(), "could not be removed")
}
