package daemon

import (
	"context"
	"net"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/jobs"
)

// workerDoor is where workers come in to control.
type workerDoor struct {
	*link.Server
	watch func(context.Context)
	// socket is nil without workers.socket.
	socket net.Listener
}

func (d *daemon) openDoor(ctx context.Context, db *store.Store, service *jobs.Service) (*workerDoor, error) {
	local, err := link.LocalName(d.Config)
	if err != nil {
		return nil, err
	}
	door := &workerDoor{Server: link.NewServer(link.ServerOptions{Store: db, Log: d.Log, Local: local})}
	door.watch = service.ServeWorkers(door.Server)
	if path := d.Config.Workers.Socket; path != "" {
		door.socket, err = link.ListenOnSocket(ctx, path)
	}
	return door, err
}

func (door *workerDoor) serve(ctx context.Context, group *errgroup.Group) {
	for _, run := range []func(context.Context){door.Run, door.watch} {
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
