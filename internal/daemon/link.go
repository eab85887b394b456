package daemon

import (
	"context"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/jobs"
)

// workerDoor is where workers come in to control.
type workerDoor struct {
	*link.Server
	// chores run for as long as control does.
	chores []func(context.Context)
	// socket is nil without workers.socket.
	socket net.Listener
}

func (d *daemon) openDoor(ctx context.Context, db *store.Store, service *jobs.Service) (*workerDoor, error) {
	local, err := link.LocalName(d.Config)
	if err != nil {
		return nil, err
	}
	door := &workerDoor{Server: link.NewServer(link.ServerOptions{Store: db, Log: d.Log, Local: local})}
	door.chores = append(door.chores, door.Run, service.ServeWorkers(door.Server))
	if d.Config.Fleet() && d.host != nil {
		door.chores = append(door.chores, func(ctx context.Context) { d.listOwnWorker(ctx, db) })
	}
	if path := d.Config.Workers.Socket; path != "" {
		door.socket, err = link.ListenOnSocket(ctx, path)
	}
	return door, err
}

func (door *workerDoor) serve(ctx context.Context, group *errgroup.Group) {
	for _, run := range door.chores {
		group.Go(func() error {
			run(ctx)
			return nil
		})
	}
	if door.socket != nil {
		group.Go(func() error { return door.ServeSocket(ctx, door.socket) })
	}
}

func (door *workerDoor) close() {
	if door.socket != nil {
		_ = door.socket.Close()
	}
}

// status has what could be measured. A claim reports what could not.
func (d *daemon) status() store.WorkerStatus {
	host, _ := d.host.Status()
	return link.StatusOf(host, d.Release, d.Config.Jobs.MaxRunning)
}

// report tells control of this worker until stop is called.
func (d *daemon) report(ctx context.Context, client *link.Client) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var reporting sync.WaitGroup
	reporting.Go(func() { client.Report(ctx, d.status) })
	return func() {
		cancel()
		reporting.Wait()
	}
}

// listOwnWorker shows the worker inside this process to the fleet's other nodes, until ctx ends.
func (d *daemon) listOwnWorker(ctx context.Context, db *store.Store) {
	for {
		// It is only for show, and much else tells of a database that is away.
		_ = db.SetNodeStatus(ctx, d.Config.Worker.Labels, d.status())
		select {
		case <-ctx.Done():
			return
		case <-time.After(link.StatusEvery):
		}
	}
}
