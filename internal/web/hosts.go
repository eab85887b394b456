package web

import (
	"errors"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/siem"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// maxRunning is far more than a host has room for.
const maxRunning = 4096

func (c *call) hosts() (api.Hosts, error) {
	status, statusErr := c.Host()
	depth, depthErr := c.Reader.Depth(c.ctx())
	running, _, listErr := c.Reader.List(c.ctx(), store.Filter{AllVisible: true, State: store.Running}, maxRunning)
	running = slices.DeleteFunc(running, func(j store.Job) bool { return !j.HasVM() })
	destinations, siemErr := c.destinations()
	host := api.Runner{
		Name: status.Name, Backend: status.Backend, Version: status.Version, Emulated: status.Emulated, Ready: status.Ready,
		CPUs: api.Use{Total: int64(status.CPUs)}, Memory: api.Use{Total: int64(status.Memory)},
		Slots: api.Use{Used: int64(len(running)), Total: int64(c.Config.Jobs.MaxRunning)},
		Disk:  api.Use{Used: int64(status.Disk - status.DiskFree), Total: int64(status.Disk)}, RoomBytes: int64(status.Room),
		Running: summaries(running), Pools: []api.Pool{},
	}
	for _, job := range running {
		host.CPUs.Used += int64(job.Plan.Rights.CPUs)
		host.Memory.Used += int64(job.Plan.Rights.Memory)
	}
	for _, p := range status.Pools {
		host.Pools = append(host.Pools, api.Pool{
			Image: text.Line(p.Image), CPUs: p.CPUs, MemoryBytes: int64(p.Memory), DiskBytes: int64(p.Disk), Warm: p.Warm, Spare: p.Spare, Starting: p.Starting,
		})
	}
	return api.Hosts{Hosts: []api.Runner{host}, Queue: api.Queue{Queued: depth.Queued, Blocked: depth.Blocked, OldestAt: depth.Oldest}, SIEM: destinations},
		errors.Join(statusErr, depthErr, listErr, siemErr)
}

func (c *call) destinations() ([]api.Destination, error) {
	statuses, err := siem.Statuses(c.ctx(), c.Config, c.Reader, c.Ledger)
	all := make([]api.Destination, len(statuses))
	for i, s := range statuses {
		all[i] = api.Destination{Name: s.Name, Behind: s.Behind, DeliveredAt: s.Delivered, Error: text.Line(s.Trouble()), Failing: s.Error != ""}
	}
	return all, err
}
