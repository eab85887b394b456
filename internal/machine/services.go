package machine

import (
	"context"
	"io"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// StartServices returns once the guest says that they are healthy.
func (m *Machine) StartServices(ctx context.Context, services guest.Services, progress io.Writer) error {
	m.started() // the rest may take minutes, and other VMs must not wait for it
	_, err := m.Steer(ctx, guest.Request{Services: &services}, nil, progress, progress)
	return err
}

// ServiceLogs writes the end of each service's log.
func (m *Machine) ServiceLogs(ctx context.Context, names []string, w io.Writer) error {
	_, err := m.Steer(ctx, guest.Request{ServiceLogs: names}, nil, w, w)
	return err
}
