package machine

import (
	"context"
	"fmt"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

// JobAccess turns a job's presets into addresses, under the ceiling, and the names of its credentials into secrets.
func (h *Host) JobAccess(ctx context.Context, r jobfile.Rights, credentials []string, sink event.Sink) (Access, error) {
	return h.accessUnder(ctx, r, credentials, h.Config.Now().Egress.Ceiling, h.Config.GitHub.URL, sink)
}

// HandedAccess is JobAccess for a job from control in another process. It reads no secret file, and the ceiling and GitHub are control's.
func (h *Host) HandedAccess(ctx context.Context, r jobfile.Rights, handed jobfile.Handed, sink event.Sink) (Access, error) {
	access, err := h.accessUnder(ctx, r, nil, handed.Ceiling, handed.GitHub, sink)
	access.Credentials, access.MaxEvents = handed.Credentials, min(handed.Limits.NetworkEvents, h.Config.Limits.NetworkEvents)
	return access, err
}

func (h *Host) accessUnder(ctx context.Context, r jobfile.Rights, credentials []string, ceiling policy.Policy, github string, sink event.Sink) (Access, error) {
	access, err := h.access(ctx, r, credentials, github, h.TrustPulled)
	beyond := func(r preset.Registry) bool { return !ceiling.Covers(r.Address.Rule()) }
	for _, r := range access.Registries {
		if beyond(r) {
			message := fmt.Sprintf("the preset %s does not reach %s, which is beyond what the operator allows", r.Kind, r.Address.Rule())
			_ = sink.Emit(event.Event{Limit: &event.Limit{Setting: "egress.ceiling", Message: message}})
		}
	}
	// The guest is not told the address of one that it cannot reach.
	access.Registries, access.Mirrors = slices.DeleteFunc(access.Registries, beyond), slices.DeleteFunc(access.Mirrors, beyond)
	return access, err
}

// OperatorAccess is JobAccess for rights that the operator wrote: no ceiling applies, and even a pulled image may say where its presets lead.
func (h *Host) OperatorAccess(ctx context.Context, r jobfile.Rights, credentials []string) (Access, error) {
	return h.access(ctx, r, credentials, h.Config.GitHub.URL, true)
}

func (h *Host) access(ctx context.Context, r jobfile.Rights, credentials []string, github string, trustPulled bool) (access Access, err error) {
	access.Network = r.Network
	if access.Credentials, err = h.Config.Now().Credentials.Load(credentials); err == nil {
		access.Registries, access.Mirrors, err = h.registries(ctx, r.Image, r.Presets, github, trustPulled)
	}
	return access, err
}
