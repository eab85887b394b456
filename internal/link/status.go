package link

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	// StatusEvery is how often a worker reports.
	StatusEvery = 5 * time.Second
	// Silence is how long after its last status a worker counts as away.
	Silence = 4 * StatusEvery
	// maxPools and maxWord bound a status.
	maxPools, maxWord = 64, 256
)

var statusRoute = Route[store.WorkerStatus, None]("status")

// StatusOf describes this process, which is of a release and has slots for jobs on a host.
func StatusOf(host machine.Status, release string, slots int) store.WorkerStatus {
	s := store.WorkerStatus{
		Host: host.Name, Arch: runtime.GOARCH, Release: release, Backend: host.Backend, BackendVersion: host.Version, Emulated: host.Emulated, Ready: host.Ready,
		Slots: slots, CPUs: host.CPUs, Memory: host.Memory, Disk: host.Disk, DiskFree: host.DiskFree, Room: host.Room,
		Full: host.Full, Stored: host.Stored,
	}
	for _, p := range host.Pools {
		s.Pools = append(s.Pools, store.WaitingVMs{Image: p.Image, CPUs: p.CPUs, Memory: p.Memory, Disk: p.Disk, Warm: p.Warm, Spare: p.Spare, Starting: p.Starting})
	}
	return s
}

// Report tells control of the worker every few seconds, until ctx ends. One node is enough, as they share the database.
func (c *Client) Report(ctx context.Context, status func() store.WorkerStatus) {
	// It does not use Next, which would have claims skip a node each time.
	for turn := 0; ctx.Err() == nil; turn++ {
		n, pause := c.nodes[turn%len(c.nodes)], time.Second/time.Duration(len(c.nodes))
		if n.connected() {
			patient, cancel := context.WithTimeout(ctx, StatusEvery)
			if _, err := statusRoute.Call(patient, n, status()); !Passing(err) {
				if pause = StatusEvery; err != nil && ctx.Err() == nil {
					c.log.WithError(err).Warn("control did not take this worker's status")
				}
			}
			cancel()
		}
		sleep(ctx, pause)
	}
}

func (n *Node) connected() bool {
	n.client.mu.Lock()
	defer n.client.mu.Unlock()
	return n.conn != nil
}

func (s *Server) takeStatus(ctx context.Context, who store.Worker, status store.WorkerStatus) (None, error) {
	if !s.roster.mayReport(who.Name) {
		return None{}, nil
	}
	status.Arch = who.Arch
	return None{}, s.Store.SetWorkerStatus(ctx, who.Name, inert(status))
}

func inert(s store.WorkerStatus) store.WorkerStatus {
	s.Pools = s.Pools[:min(len(s.Pools), maxPools)]
	s.Stored.Stores = slices.DeleteFunc(s.Stored.Stores[:min(len(s.Stored.Stores), len(disk.Kinds))], func(s disk.Store) bool { return !slices.Contains(disk.Kinds, s.Kind) })
	words := []*string{&s.Host, &s.Release, &s.Backend, &s.BackendVersion}
	for i := range s.Pools {
		words = append(words, &s.Pools[i].Image)
	}
	for _, word := range words {
		*word = text.Head(text.Line(text.Head(*word, maxWord)), maxWord)
	}
	return s
}

// State says whether a worker takes jobs.
type State string

// A worker is Starting until it has booted a VM, and Away if it has never reported, or not for a while.
const (
	Ready    State = "ready"
	Starting State = "starting"
	Away     State = "away"
	ShutOut  State = "revoked"
)

// StateOf returns a worker's.
func StateOf(w store.KnownWorker) State {
	switch {
	case !w.Revoked.IsZero():
		return ShutOut
	case time.Since(w.Seen) > Silence:
		return Away
	case w.Status.Ready:
		return Ready
	default:
		return Starting
	}
}
