package machine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/egress"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

// Access is all that a job may reach.
type Access struct {
	jobfile.Network
	// Registries are what its presets came to, and Mirrors those of them that its image does not know.
	Registries, Mirrors []preset.Registry
	Credentials         credential.Set
	Hold                egress.Hold
	// MaxEvents, if set, takes the place of limits.network_events.
	MaxEvents int
}

// Attach makes the VM a job's own. The policy is fixed here, before any of the job's code runs.
func (m *Machine) Attach(ctx context.Context, access Access, sink event.Sink) error {
	var authorities string
	return m.host.perform(ctx,
		setUp{StepGateway, func() (err error) {
			authorities, err = m.startGateway(access, sink)
			return err
		}},
		setUp{StepAttach, func() error {
			attach := newAttach()
			attach.Env, attach.Authorities = slices.Concat(m.env, access.Credentials.Env()), authorities
			for _, want := range access.Presets {
				attach.Presets = append(attach.Presets, string(want.Kind))
			}
			for _, r := range access.Mirrors {
				attach.Mirrors[string(r.Kind)] = append(attach.Mirrors[string(r.Kind)], r.Address.String())
			}
			return m.send(ctx, guest.Request{Attach: &attach}, nil)
		}},
	)
}

// newAttach has what sets a VM apart from the other clones of its snapshot.
func newAttach() guest.Attach {
	attach := guest.Attach{Time: time.Now(), Seed: make([]byte, 64), Mirrors: map[string][]string{}}
	_, _ = rand.Read(attach.Seed)
	return attach
}

// startGateway returns the authorities that the guest must trust.
func (m *Machine) startGateway(access Access, sink event.Sink) (authorities string, err error) {
	c, n := m.host.Config, m.network
	gateway := egress.Config{
		Inside:  egress.Inside{Proxy: n.Proxy, DNSStream: n.DNSStream, DNSPackets: n.DNSPackets, Destination: n.Destination, Drops: n},
		Outside: m.host.outside, Pins: c.Egress.Resolve, Grants: c.Egress.Private, Pool: c.Egress.Pool, Sink: sink,
		Policy: access.Egress, Trial: access.Trial, Hold: access.Hold, Requests: access.Requests, Registries: access.Registries, Credentials: access.Credentials,
		Limits: egress.Limits{
			Connections: c.Limits.Connections, Names: c.Limits.Names, Events: cmp.Or(access.MaxEvents, c.Limits.NetworkEvents), Rate: int64(c.Limits.NetworkRate),
			Upload: lowerCap("upload", access.Upload, c.Limits.Upload), UploadPerHost: lowerCap("upload_per_host", access.UploadPerHost, c.Limits.UploadPerHost),
		},
	}
	extra, extraErr := c.Egress.Authorities()
	proxy, proxyErr := c.Egress.ProxyURL()
	if err := errors.Join(extraErr, proxyErr); err != nil {
		return "", err
	}
	authorities = extra.PEM()
	gateway.Outside.Roots, gateway.Outside.Proxy, gateway.Outside.NoProxy = uplink.Roots(authorities), proxy, c.Egress.NoProxy

	given := event.Access{Credentials: access.Credentials.Names()}
	for _, r := range access.Registries {
		mirror := slices.ContainsFunc(access.Mirrors, func(m preset.Registry) bool { return m.Kind == r.Kind })
		given.Registries = append(given.Registries, event.Registry{Preset: string(r.Kind), URL: r.Address.String(), Mirror: mirror})
	}
	if gateway.Inspects() {
		if gateway.Authority, err = egress.NewAuthority(m.Info.ID); err != nil {
			return "", fmt.Errorf("make the job's certificate authority: %w", err)
		}
		authorities, given.Authority = authorities+gateway.Authority.PEM(), gateway.Authority.Fingerprint()
	}
	if given.Authority != "" || given.Credentials != nil {
		if err := sink.Emit(event.Event{Access: &given}); err != nil {
			return "", err
		}
	}
	m.gateway = egress.Start(gateway)
	return authorities, nil
}

// lowerCap returns the job's own cap if it has a lower one than the operator's.
func lowerCap(key string, job, operator units.Size) egress.Cap {
	if job > 0 && job < operator {
		return egress.Cap{Bytes: job, Setting: "egress." + key}
	}
	return egress.Cap{Bytes: operator, Setting: "limits." + key}
}
