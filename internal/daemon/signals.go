package daemon

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Signals are those that Options.Signals should deliver.
var Signals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}

// cleanUpTime is how long a stop cannot be cut short. After that a signal ends the process.
const cleanUpTime = 5 * time.Second

// heed acts on signals until the daemon stops.
func (d *daemon) heed(ctx context.Context) {
	defer func() { time.AfterFunc(cleanUpTime, func() { signal.Stop(d.Signals) }) }()
	var overdue <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-overdue:
			d.Log.Warn("jobs are still running after the time that the key drain allows; they are stopped, and go back into the queue")
			d.stop()
			return
		case got := <-d.Signals:
			switch {
			case got == syscall.SIGHUP:
				select {
				case d.reloads <- struct{}{}:
				default: // one is waiting, and will read the latest file
				}
			case got == syscall.SIGTERM && overdue == nil && d.Config.Drain > 0:
				d.Log.WithField("limit", units.Duration(d.Config.Drain)).Info("draining: running jobs may finish, and no other starts; a second signal stops them")
				d.notify(notifyStopping)
				overdue = time.After(d.Config.Drain)
				d.drain()
			default:
				d.stop()
				return
			}
		}
	}
}

// keepReloading puts the file's policy in force after each SIGHUP, until ctx ends. book is nil on a worker, which has no audit log.
func (d *daemon) keepReloading(ctx context.Context, book *ledger.Ledger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.reloads:
		}
		err := d.reload(ctx, book)
		if d.metrics.Reloaded(err); err != nil {
			d.Log.WithError(err).Error("the configuration was not reloaded, and the old policy stays in force")
		}
	}
}

func (d *daemon) reload(ctx context.Context, book *ledger.Ledger) error {
	next, err := d.Load()
	if err != nil {
		return err
	}
	change, err := d.Config.Prepare(next, d.Roles)
	if err != nil {
		return err
	}
	if book != nil {
		if err := book.Act(ctx, ledger.Action{Actor: ledger.LocalActor(), Verb: "daemon.reload", Detail: "configuration " + next.Digest}); err != nil {
			return fmt.Errorf("it cannot be entered in the audit log: %w", err)
		}
	}
	change.Apply()
	log := d.Log.WithField("configuration", next.Digest)
	if change.NeedsRestart {
		log.Warn("policy reloaded; the file also changes keys that take a restart")
	} else {
		log.Info("policy reloaded")
	}
	return nil
}
