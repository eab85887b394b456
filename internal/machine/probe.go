package machine

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Probe boots a small VM, has it look up a name through its tap, and destroys
// it. Nothing less shows that a host works. No traffic leaves the namespace.
func (h *Host) Probe(ctx context.Context) (err error) {
	const name = "probe.firebreak.test"
	rule, err := policy.ParseRule(name)
	if err != nil {
		return err
	}
	// It has no KeepFree: a full disk is for each job to report, and must not keep the daemon down.
	small := &Host{Config: h.Config, Backend: h.Backend, Progress: h.Progress, agent: h.agent, outside: h.outside}
	m, err := small.Boot(ctx, Shape{Image: images.Default, CPUs: 1, Memory: 256 * units.MiB, Disk: jobfile.MinDisk})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Destroy()) }()
	ctx, cancel := context.WithTimeoutCause(ctx, bootTimeout, errors.New("the VM booted, but then did not answer"))
	defer cancel()
	if err := m.Attach(ctx, Access{Network: jobfile.Network{Egress: policy.Policy{rule}}}, func(event.Event) error { return nil }); err != nil {
		return err
	}
	var out strings.Builder
	result, err := m.Run(ctx, guest.Run{Argv: []string{"getent", "hosts", name}}, &out, &out)
	if err == nil && result.ExitCode != 0 {
		return fmt.Errorf("the VM runs, but its lookups do not reach Firebreak; check that the kernel has nftables with NAT: %s", text.Line(out.String()))
	}
	return err
}
