package jobs

import (
	"errors"
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestB11AFailedStartThatLeavesSomethingIsNoTeardown(t *testing.T) {
	failed := errors.New("no boot")
	must.Do(t, leftBy(failed)())
	must.Fail(t, leftBy(fmt.Errorf("ask the clients: %w", errors.Join(failed, machine.ErrNotRemoved)))(), "could not be removed")
}
