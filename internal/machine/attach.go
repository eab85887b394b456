package machine

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/firebreak-ci/firebreak/internal/egress"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/netns"
	"github.com/firebreak-ci/firebreak/rootfs"
)

// Access is all that a job may reach.
type Access struct {
	jobfile.Network
}

// Attach makes the VM a job's own. The policy is fixed here, before any of the job's code runs.
func (m *Machine) Attach(ctx context.Context, access Access, sink event.Sink) error {
	c := m.host.Config
	return m.host.perform(ctx,
		setUp{StepGateway, func() error {
			n := m.network
			m.gateway = egress.Start(egress.Config{
				Inside:  egress.Inside{Proxy: n.Proxy, DNSStream: n.DNSStream, DNSPackets: n.DNSPackets, Destination: n.Destination, Drops: n},
				Outside: m.host.outside, Policy: access.Egress, Pins: c.Egress.Resolve, Pool: c.Egress.Pool, Sink: sink,
				Limits: egress.Limits{
					Connections: c.Limits.Connections, Names: c.Limits.Names, Events: c.Limits.NetworkEvents, Rate: int64(c.Limits.NetworkRate),
				},
			})
			return nil
		}},
		setUp{StepAttach, func() error {
			attach := guest.Attach{Time: time.Now(), Seed: make([]byte, 64), ScratchLabel: rootfs.ScratchLabel, Tools: m.toolsID, Env: m.env}
			attach.Address, attach.Gateway = netns.Addresses()
			_, _ = rand.Read(attach.Seed)
			return m.send(ctx, guest.Request{Attach: &attach}, nil)
		}},
	)
}
