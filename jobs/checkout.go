package jobs

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// maxRefusals bounds the rules that a failed checkout suggests.
const maxRefusals = 5

// refusals are the first rules that the job was found to lack.
type refusals struct {
	mu    sync.Mutex
	rules []string
}

func (x *execution) checkOut(ctx context.Context, source machine.Source) error {
	want := x.spec.Work.Checkout
	source.Checkout = guest.Checkout{Depth: want.Depth, Merge: x.spec.Merge, Origin: x.spec.Origin, Submodules: want.Submodules, LFS: want.LFS}
	return x.vm.Checkout(ctx, source)
}

// noteRefusals is the sink of the job's network.
func (x *execution) noteRefusals(e event.Event) error {
	switch {
	case e.Lookup != nil && !e.Lookup.Probe:
		x.refusals.add(e.Lookup.Host, 0, e.Lookup.Reason)
	case e.Connection != nil:
		x.refusals.add(e.Connection.Host, e.Connection.Port, e.Connection.Reason)
	}
	return x.sink(e)
}

func (r *refusals) add(name string, port uint16, reason event.Reason) {
	if reason != event.ReasonNoRule && reason != event.ReasonPort {
		return
	}
	host, err := policy.ParseHost(name)
	if err != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if rule := fmt.Sprintf(`"- %s"`, policy.RuleFor(host, port)); len(r.rules) < maxRefusals && !slices.Contains(r.rules, rule) {
		r.rules = append(r.rules, rule)
	}
}

// withRefusals adds the host's own knowledge to the guest's account of a fetch that failed.
func (x *execution) withRefusals(o event.Outcome) event.Outcome {
	x.refusals.mu.Lock()
	defer x.refusals.mu.Unlock()
	if o.Cause == event.CauseCheckout && len(x.refusals.rules) > 0 {
		o.Message += "\nThe job's egress does not allow that; add " + strings.Join(x.refusals.rules, " and ") + " under egress.allow."
	}
	return o
}
