package link

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/event"
)

const (
	// MaxBatch bounds the events of one Batch.
	MaxBatch = 1024
	// MaxMessage bounds the text of an outcome or a teardown.
	MaxMessage = 64 << 10
)

// Those that are not listed are decided by control, or are none.
var (
	conclusions = []event.Conclusion{event.Success, event.Failure, event.TimedOut, event.Cancelled, event.Error}
	causes      = []event.Cause{
		event.CauseExitStatus, event.CauseOutOfMemory, event.CauseDiskFull, event.CauseTimeout, event.CauseCancelled, event.CauseLimit,
		event.CauseKernelPanic, event.CauseVMLost, event.CauseSetup, event.CauseSource, event.CauseRecord, event.CauseInterrupted,
		event.CauseImage, event.CauseCheckout, event.CauseConflict, event.CauseDenied, event.CausePreset, event.CauseService,
	}
	phases      = []event.PhaseName{event.PhaseBoot, event.PhaseAttach, event.PhaseCheckout, event.PhaseSteps, event.PhaseCollect, event.PhaseDestroy}
	starts      = []event.Start{"", event.StartCold, event.StartRestored, event.StartWarm}
	cacheStates = []event.CacheState{event.CacheHit, event.CacheMiss, event.CacheWithheld, event.CacheOff, event.CacheSaved, event.CacheNotSaved}
	verdicts    = []event.Verdict{event.Allowed, event.Denied}
	protocols   = []event.Protocol{"", event.TLS, event.HTTP, event.Opaque}
	blobKinds   = []event.BlobKind{event.Artifacts, event.JUnit}
)

// CheckOutcome refuses one that a worker may not give.
func CheckOutcome(o event.Outcome) error {
	err := oneOf("conclusion", o.Conclusion, conclusions)
	if o.Cause != "" {
		err = cmp.Or(err, oneOf("cause", o.Cause, causes))
	}
	return refusal("an outcome", cmp.Or(err, short(o.Message)))
}

// CheckTeardown refuses one that a worker may not give.
func CheckTeardown(t event.Teardown) error { return refusal("a teardown", short(t.Error)) }

func short(message string) error {
	if len(message) > MaxMessage {
		return fmt.Errorf("its text is over %d bytes", MaxMessage)
	}
	return nil
}

func refusal(what string, err error) error {
	if err == nil {
		return nil
	}
	return Errorf(Refused, "control refuses %s of this worker's: %v", what, err)
}

// DecodeEvent reads an event that a worker may send about a job of so many steps.
func DecodeEvent(data []byte, steps int) (e event.Event, err error) {
	if err = decode(data, &e); err == nil {
		err = checkEvent(e, steps)
	}
	return e, refusal("an event", err)
}

func checkEvent(e event.Event, steps int) error {
	kinds := 0
	for _, field := range reflect.ValueOf(e).Fields() {
		if field.Kind() == reflect.Pointer && !field.IsNil() {
			kinds++
		}
	}
	step := func(index int) error {
		if index < 0 || index >= steps {
			return fmt.Errorf("the job has no step %d", index)
		}
		return nil
	}
	// Readers of records go by these words, and metrics are labelled with them.
	switch {
	case kinds != 1:
		return fmt.Errorf("it is of %d kinds, and must be of one", kinds)
	case e.Machine != nil:
		return oneOf("start", e.Machine.Start, starts)
	case e.Phase != nil:
		return oneOf("phase", e.Phase.Name, phases)
	case e.StepStarted != nil:
		return step(e.StepStarted.Index)
	case e.StepSkipped != nil:
		return step(e.StepSkipped.Index)
	case e.StepFinished != nil:
		return step(e.StepFinished.Index)
	case e.Blob != nil:
		return oneOf("kind of blob", e.Blob.Kind, blobKinds)
	case e.Collected != nil:
		return oneOf("kind of blob", e.Collected.Kind, blobKinds)
	case e.Cache != nil:
		return oneOf("state of a cache", e.Cache.State, cacheStates)
	case e.Lookup != nil:
		return cmp.Or(oneOf("verdict", e.Lookup.Verdict, verdicts), reason(e.Lookup.Reason))
	case e.Connection != nil:
		return cmp.Or(oneOf("verdict", e.Connection.Verdict, verdicts), reason(e.Connection.Reason))
	case e.Request != nil:
		return cmp.Or(oneOf("verdict", e.Request.Verdict, verdicts), reason(e.Request.Reason))
	case e.Closed != nil:
		return cmp.Or(oneOf("protocol", e.Closed.Protocol, protocols), reason(e.Closed.Refused))
	case e.Reply != nil:
		return reason(e.Reply.Refused)
	case e.GuestClaim != nil:
		if slices.ContainsFunc(e.GuestClaim.Processes, func(p event.Process) bool { return p.Parent < 0 || p.Parent >= p.ID }) {
			return errors.New("a process does not come after its parent")
		}
		return nil
	case e.Output != nil, e.Console != nil, e.Access != nil, e.Package != nil, e.Drop != nil, e.Limit != nil, e.Usage != nil:
		return nil
	default:
		return errors.New("only control writes that kind")
	}
}

func oneOf[T ~string](what string, word T, known []T) error {
	if !slices.Contains(known, word) {
		return fmt.Errorf("%.40q is no %s that a worker can give", word, what)
	}
	return nil
}

func reason(r event.Reason) error {
	if r != "" && r.Explain() == string(r) {
		return fmt.Errorf("%.40q is no reason that a worker can give", r)
	}
	return nil
}
