package jobs

import (
	"context"
	"fmt"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

// prepareAccess turns a job's presets into addresses, and the names of its credentials into secrets.
func (x *execution) prepareAccess(ctx context.Context, host *machine.Host) (err error) {
	c, rights := host.Config, x.spec.Rights
	x.access.Network = rights.Network
	if x.access.Credentials, err = c.Credentials.Load(x.spec.Credentials); err != nil || len(rights.Presets) == 0 {
		return err
	}
	all, mirrors, err := host.Registries(ctx, rights.Image, rights.Presets)
	for _, r := range all {
		if c.Egress.Ceiling.Covers(r.Address.Rule()) {
			x.access.Registries = append(x.access.Registries, r)
			continue
		}
		message := fmt.Sprintf("the preset %s does not reach %s, which is beyond what the operator allows", r.Kind, r.Address.Rule())
		x.emit(event.Event{Limit: &event.Limit{Setting: "egress.ceiling", Message: message}})
	}
	// The guest is not told the address of one that it cannot reach.
	x.access.Mirrors = slices.DeleteFunc(slices.Clone(mirrors), func(r preset.Registry) bool { return !c.Egress.Ceiling.Covers(r.Address.Rule()) })
	return err
}

// stopOnDenial is the sink of a job that has "on_denied: fail".
func stopOnDenial(sink event.Sink, stop context.CancelCauseFunc) event.Sink {
	return func(e event.Event) error {
		err := sink(e)
		if reason := e.Denial(); reason != "" {
			message := fmt.Sprintf(`the job has "on_denied: fail", and %s was denied: %s`, deniedAttempt(e), reason.Explain())
			stop(event.Stop{Outcome: event.Outcome{Conclusion: event.Failure, Cause: event.CauseDenied, ExitCode: 1, Message: message}})
		}
		return err
	}
}

func deniedAttempt(e event.Event) string {
	switch {
	case e.Lookup != nil:
		return "a lookup of " + e.Lookup.Host
	case e.Connection != nil:
		return fmt.Sprintf("a connection to %s:%d", e.Connection.Host, e.Connection.Port)
	case e.Request != nil:
		return fmt.Sprintf("%s %s%s", e.Request.Method, e.Request.Host, e.Request.Path)
	case e.Drop != nil:
		return "a packet"
	default:
		return "some of its traffic"
	}
}
