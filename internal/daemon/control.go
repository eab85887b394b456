package daemon

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/backup"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/metrics"
	"github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/retention"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/jobs"
	"github.com/firebreak-ci/firebreak/webhook"
)

// serveControl runs the control role, and beside it the process's own worker if it has one.
func (d *daemon) serveControl(ctx context.Context, group *errgroup.Group) error {
	c, logger := d.Config, d.Log
	if err := c.CheckServe(); err != nil {
		return err
	}
	if err := errors.Join(owner.CheckControl(c), source.Guard(c, func(err error) { logger.Warn(err) })); err != nil {
		return err
	}
	secret, secretErr := c.GitHub.WebhookSecret()
	app, appErr := github.NewApp(c.GitHub, c.Egress.Uplink())
	if err := errors.Join(secretErr, appErr); err != nil {
		return err
	}
	d.warnOfConfig()
	if d.Roles.Worker {
		if err := d.openHost(ctx); err != nil {
			return err
		}
		if c.WorkerDir() == c.StateDir {
			d.host.KeepFree += c.Limits.RecordSize()
		}
	}
	if err := os.MkdirAll(c.StateDir, 0o700); err != nil {
		return err
	}
	lock, err := lockState(lockFile(c))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := errors.Join(backup.CheckWhole(c), ledger.CheckNotMoved(c)); err != nil {
		return err
	}
	retention.SpendReserve(c.StateDir)
	db, err := store.Create(ctx, c.Place())
	if err != nil {
		return err
	}
	defer db.Close()
	kept, err := openRecords(ctx, c, db, logger)
	if err != nil {
		return err
	}
	defer kept.Close()
	pages, err := kept.pages(ctx, app, d.host, d.Release)
	if err != nil {
		return err
	}
	service := jobs.NewService(c, db, app, logger)
	if c.Metrics.Listen != "" {
		d.metrics = metrics.New(d.Release)
	}
	service.Observe(d.metrics)
	hook, err := webhook.New(webhook.Options{
		Secret: secret, MaxBody: int64(c.Limits.Delivery), Memory: int64(c.Limits.DeliveryMemory), Store: service.Accept,
	})
	if err != nil {
		return err
	}
	listener, err := Listen(ctx, c, logger)
	if err != nil {
		return err
	}
	defer listener.Close()
	door, err := d.openDoor(ctx, db, service)
	if err != nil {
		return err
	}
	defer door.close()
	ready := d.readiness(kept)
	serveMetrics, err := d.listenForMetrics(ctx, kept, app, ready)
	if err != nil {
		return err
	}
	if err := kept.logStart(ctx); err != nil {
		return err
	}
	stop, err := service.Start(ctx)
	if err != nil {
		return err
	}
	defer stop()

	mux := routes(d.metrics.Deliveries(hook), pages, kept.reader)
	mux.Handle(link.Root, door)
	door.serve(ctx, group)
	mux.Handle("GET /readyz", ready)
	group.Go(serveMetrics)
	group.Go(func() error {
		d.collect(ctx, service.MirrorShelf(), kept.reader)
		return nil
	})
	group.Go(func() error { return listener.Serve(ctx, mux) })
	group.Go(func() error {
		kept.follow(ctx)
		return nil
	})
	group.Go(func() error {
		d.keepReloading(ctx, kept.ledger)
		return nil
	})
	go listener.keepCertifying(ctx, logger)
	d.notify(notifyReady)
	logger.WithField("address", listener.Addr().String()).Info("listening")
	// Deliveries are taken while a VM is tried, and during a drain: GitHub would not send them again.
	group.Go(func() error { return d.runJobs(ctx, service) })
	return group.Wait()
}

// runJobs returns once a drain is over, and then stops the daemon.
func (d *daemon) runJobs(ctx context.Context, service *jobs.Service) error {
	defer d.stop()
	run := func() {
		var running sync.WaitGroup
		running.Go(func() { service.RunPools(d.admitting, ctx) })
		if d.host != nil {
			running.Go(func() { service.Work(ctx, d.host) })
		}
		<-d.draining
		service.Drain(ctx)
		running.Wait()
		service.Drain(ctx) // a runner can take a job up to the moment that it is deregistered
	}
	if d.host != nil {
		return d.work(ctx, run)
	}
	d.Log.Info("ready")
	run()
	return nil
}

func (d *daemon) warnOfConfig() {
	if err := d.Config.CheckSecretModes(); err != nil {
		d.Log.Warn(err)
	}
	for _, p := range d.Config.Actions.Pools {
		for _, warning := range p.Warnings {
			d.Log.WithField("pool", p.Name).Warn(warning)
		}
	}
}

func routes(hook, pages http.Handler, db *store.Store) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("/", pages)
	mux.Handle("/webhook", hook)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		if db.Ping(r.Context()) != nil {
			http.Error(w, "the database does not answer", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	return mux
}
