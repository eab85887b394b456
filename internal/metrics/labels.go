package metrics

import (
	"slices"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const none, other = "none", "other"

// A test compares these with the constants of their types.
var (
	starts      = []event.Start{event.StartCold, event.StartRestored, event.StartWarm}
	phases      = []event.PhaseName{event.PhaseBoot, event.PhaseAttach, event.PhaseCheckout, event.PhaseSteps, event.PhaseCollect, event.PhaseDestroy, event.PhaseTotal}
	conclusions = []event.Conclusion{event.Success, event.Failure, event.TimedOut, event.Cancelled, event.Error, event.Skipped, event.ActionRequired}
	causes      = []event.Cause{
		event.CauseExitStatus, event.CauseOutOfMemory, event.CauseDiskFull, event.CauseTimeout, event.CauseCancelled, event.CauseJobFile, event.CauseLimit,
		event.CauseKernelPanic, event.CauseVMLost, event.CauseSetup, event.CauseSource, event.CauseRecord, event.CauseInterrupted, event.CauseImage,
		event.CauseCheckout, event.CauseConflict, event.CauseSuperseded, event.CauseNeeds, event.CauseFilter, event.CauseApproval, event.CauseRemoved,
		event.CauseDenied, event.CausePreset, event.CauseRefused, event.CauseUnreported, event.CauseService, event.CauseIdle,
	}
	wants = []store.Want{
		store.WantNeeds, store.WantSlot, store.WantCPUs, store.WantMemory, store.WantDisk, store.WantWorker, store.WantMatch, store.WantLarger, store.WantPaused,
	}
)

func oneOf[T ~string](known []T, value T) string {
	switch {
	case value == "":
		return none
	case slices.Contains(known, value):
		return string(value)
	default:
		return other
	}
}

func waitReason(want store.Want) string {
	if want == "" {
		return "turn"
	}
	return oneOf(wants, want.Kind())
}

// egressReason knows a reason by its having an explanation.
func egressReason(r event.Reason) string {
	if r.Explain() == string(r) {
		return other
	}
	return string(r)
}
