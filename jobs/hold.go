package jobs

import (
	"context"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/mask"
)

// Held is a job's VM at the moment when its first step would start.
type Held struct {
	VM   *machine.Machine
	Sink event.Sink
	// Masker knows the job's credentials, and Run has the user and the variables of its steps.
	Masker mask.Masker
	Run    guest.Run
}

// holder takes the place of a job's steps. It returns an error, and no outcome, if the VM is lost or its context has ended.
type holder = func(context.Context, Held) (event.Outcome, error)

// Hold is Execute with use in the place of the steps. The caller is to record the outcome, and then the teardown.
func Hold(ctx context.Context, host *machine.Host, spec jobfile.Spec, source machine.Source, sink event.Sink, use holder) (event.Outcome, event.Teardown) {
	outcome, teardown := execute(ctx, host, spec, source, sink, nil, use)
	if err := teardown(); err != nil {
		return outcome, event.Teardown{Error: err.Error()}
	}
	return outcome, event.Teardown{Confirmed: true}
}
