package web

import (
	"errors"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/siem"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// maxRunning is far more than a fleet has room for.
const maxRunning = 16384

func (c *call) hosts() (api.Hosts, error) {
	hosts, hostsErr := c.runners()
	depth, depthErr := c.Reader.Depth(c.ctx())
	destinations, siemErr := c.destinations()
	return api.Hosts{Hosts: hosts, Queue: api.Queue{Queued: depth.Queued, Blocked: depth.Blocked, OldestAt: depth.Oldest}, SIEM: destinations},
		errors.Join(hostsErr, depthErr, siemErr)
}

// runners has this process's own host first, if it has one.
func (c *call) runners() ([]api.Runner, error) {
	jobs, _, listErr := c.Reader.List(c.ctx(), store.Filter{AllVisible: true, State: store.Running}, maxRunning)
	placed, placedErr := c.Reader.Placements(c.ctx())
	workers, workersErr := c.Reader.Workers(c.ctx())
	own := store.NodeWorker(c.Queue.Node())
	workerOf := map[string]string{}
	for _, p := range placed {
		if workerOf[p.Job] = p.Listed(); p.Worker == "" && !c.Config.Fleet() {
			workerOf[p.Job] = own
		}
	}
	running := map[string][]store.Job{}
	for _, job := range jobs {
		if job.HasVM() {
			running[workerOf[job.ID]] = append(running[workerOf[job.ID]], job)
		}
	}
	workers = slices.DeleteFunc(workers, func(w store.KnownWorker) bool { return w.Name == own || !w.Revoked.IsZero() })
	var statusErr error
	if c.Host != nil {
		var status machine.Status
		status, statusErr = c.Host()
		workers = slices.Insert(workers, 0, store.KnownWorker{
			Identity: store.Identity{Name: own, Labels: c.Config.Worker.Labels}, Status: link.StatusOf(status, c.Release, c.Config.Jobs.MaxRunning), Seen: time.Now().UTC(),
		})
	}
	all := []api.Runner{}
	for _, w := range workers {
		all = append(all, runnerOf(w, running[w.Name]))
	}
	return all, errors.Join(listErr, placedErr, workersErr, statusErr)
}

func runnerOf(w store.KnownWorker, running []store.Job) api.Runner {
	s, state := w.Status, link.StateOf(w)
	host := api.Runner{
		Name: w.Name, Hostname: s.Host, Labels: append([]string{}, w.Labels...), Arch: s.Arch, Release: s.Release, SeenAt: w.Seen,
		Backend: s.Backend, Version: s.BackendVersion, Emulated: s.Emulated, Ready: state == link.Ready, Away: state == link.Away,
		CPUs: api.Use{Total: int64(s.CPUs)}, Memory: api.Use{Total: int64(s.Memory)}, Slots: api.Use{Used: int64(len(running)), Total: int64(s.Slots)},
		Disk: api.Use{Used: int64(s.Disk - s.DiskFree), Total: int64(s.Disk)}, RoomBytes: int64(s.Room),
		Running: summaries(running), Pools: []api.Pool{},
	}
	if w.InNode() {
		host.Name = s.Host
	}
	for _, job := range running {
		host.CPUs.Used += int64(job.Plan.Rights.CPUs)
		host.Memory.Used += int64(job.Plan.Rights.Memory)
	}
	for _, p := range s.Pools {
		host.Pools = append(host.Pools, api.Pool{
			Image: text.Line(p.Image), CPUs: p.CPUs, MemoryBytes: int64(p.Memory), DiskBytes: int64(p.Disk), Warm: p.Warm, Spare: p.Spare, Starting: p.Starting,
		})
	}
	return host
}

func (c *call) destinations() ([]api.Destination, error) {
	statuses, err := siem.Statuses(c.ctx(), c.Config, c.Reader, c.Ledger)
	all := make([]api.Destination, len(statuses))
	for i, s := range statuses {
		all[i] = api.Destination{Name: s.Name, Behind: s.Behind, DeliveredAt: s.Delivered, Error: text.Line(s.Trouble()), Failing: s.Error != ""}
	}
	return all, err
}
