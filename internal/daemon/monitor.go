package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"

	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/health"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/metrics"
	"github.com/firebreak-ci/firebreak/internal/siem"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// scrapers bounds the connections to the metrics listener.
	scrapers = 64
	// ownWorker is the label of the worker in control's own process. No enrolled one can have this name.
	ownWorker = "(own)"
)

func (d *daemon) readiness(kept *records) health.Readiness {
	probe := func(what health.Reason, serves time.Duration, probe func(context.Context) error) func(context.Context) bool {
		return health.Fails(probe, serves, func(err error) {
			if err != nil {
				d.Log.WithError(err).Errorf("not ready: the %s does not answer", what)
			} else {
				d.Log.Infof("the %s answers again", what)
			}
		})
	}
	return health.Readiness{
		health.Starting: func(context.Context) bool { return d.host != nil && !d.booted.Load() },
		health.Draining: func(context.Context) bool { return d.admitting.Err() != nil },
		health.Database: probe(health.Database, time.Second, kept.reader.Ping),
		health.Bucket:   probe(health.Bucket, 10*time.Second, kept.ledger.Archive().Check),
		health.Disk: func(context.Context) bool {
			state, err := d.disk()
			return err != nil || state.Free < state.Floor || d.host != nil && d.host.Full()
		},
	}
}

func (d *daemon) disk() (metrics.Disk, error) {
	space, err := disk.SpaceOf(d.Config.StateDir)
	state := metrics.Disk{Free: space.Free, Floor: d.Config.Limits.RoomForARecord()}
	if u := d.stored.Load(); u != nil {
		state.Stored = *u
	}
	return state, err
}

// listenForMetrics returns what serves them until ctx ends. They have a listener of their own, as they are not for everyone.
func (d *daemon) listenForMetrics(ctx context.Context, kept *records, app *github.App, ready health.Readiness) (serve func() error, err error) {
	if d.metrics == nil {
		return func() error { return nil }, nil
	}
	d.metrics.Watch(metrics.Sources{
		Store: kept.reader, Unready: ready.Unready, Disk: d.disk, RateLimit: app.Holds.Scarcest,
		Workers: func(ctx context.Context) ([]metrics.Worker, error) {
			return d.workers(ctx, kept.reader, kept.queue.Node())
		},
		SIEM: func(ctx context.Context) ([]siem.Status, error) {
			return siem.Statuses(ctx, d.Config, kept.reader, kept.ledger)
		},
		Certificate: func() time.Time {
			if d.Config.TLS.On() {
				if leaf, _ := Certificate(d.Config); leaf != nil { // one that has expired comes with an error
					return leaf.NotAfter
				}
			}
			return time.Time{}
		},
	})
	plain, err := new(net.ListenConfig).Listen(ctx, "tcp", d.Config.Metrics.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; free that address, or change metrics.listen", err)
	}
	context.AfterFunc(ctx, func() { _ = plain.Close() })
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", d.metrics.Handler())
	mux.Handle("GET /readyz", ready)
	d.Log.WithField("address", plain.Addr().String()).Info("serving metrics")
	return func() error {
		if err := (&Listener{Listener: netutil.LimitListener(plain, scrapers)}).Serve(ctx, mux); ctx.Err() == nil {
			return err
		}
		return nil
	}, nil
}

func (d *daemon) workers(ctx context.Context, db *store.Store, node string) (all []metrics.Worker, err error) {
	known, knownErr := db.Workers(ctx)
	placed, placedErr := db.Placements(ctx)
	if err := errors.Join(knownErr, placedErr); err != nil {
		return nil, err
	}
	running := map[string]int{}
	for _, p := range placed {
		if p.Worker != "" || p.Node == node {
			running[p.Worker]++
		}
	}
	for _, w := range known {
		// A worker inside a node has a new name at each start, which would be a new series. Its node reports it.
		if state := link.StateOf(w); state != link.ShutOut && !w.InNode() {
			all = append(all, metrics.Worker{Name: w.Name, Up: state != link.Away, Status: w.Status, Jobs: running[w.Name]})
		}
	}
	if d.host != nil {
		status := d.status()
		status.Stored = disk.Usage{} // it shares the node's budget
		all = append(all, metrics.Worker{Name: ownWorker, Up: true, Status: status, Jobs: running[""]})
	}
	return all, nil
}
