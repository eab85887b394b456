package hosts

import (
	"context"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/machine"
)

// Machines is the part of a Host, and of its Slots, that needs real VMs.
type Machines struct {
	Host     *machine.Host
	Programs *program.Keeper
}

// Prepare has the image built or pulled too, so that no runner's time to start is spent on that.
func (m Machines) Prepare(ctx context.Context, scope github.Scope, t runner.Terms) (offer terms.Offer, err error) {
	if _, _, err := m.Host.Prepare(ctx, t.Rights.Image); err != nil {
		return offer, err
	}
	access, err := m.Host.OperatorAccess(ctx, t.Rights, nil)
	if err != nil {
		return offer, err
	}
	t.Registries = access.Registries
	offer = terms.Offer{Registries: t.Registries, Private: terms.Private(m.Host.Config.Egress, t)}
	offer.Program, err = m.Programs.Current(ctx, scope)
	return offer, err
}

// Outdated has a newer release looked for.
func (m Machines) Outdated(version string) { m.Programs.Outdated(version) }

// Boot refuses terms that were judged without something that is private on this host.
func (m Machines) Boot(ctx context.Context, t runner.Terms, secrets credential.Set, sink event.Sink) (actions.Machine, error) {
	if err := terms.Unaccounted(terms.Private(m.Host.Config.Egress, t), t); err != nil {
		return nil, err
	}
	vm, err := runner.Boot(ctx, m.Host, t, secrets, sink)
	if err != nil {
		return nil, err
	}
	return vm, nil
}
