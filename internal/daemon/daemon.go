// Package daemon runs control, a worker, or both in one process.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/metrics"
	"github.com/firebreak-ci/firebreak/internal/owner"
)

// Options says what a daemon is.
type Options struct {
	Config *config.Config
	Roles  config.Roles
	Log    *logrus.Entry
	// Signals delivers the process's signals, and Load reads the configuration again after a SIGHUP.
	Signals chan os.Signal
	Load    func() (*config.Config, error)
	// Release is the program's version.
	Release string
}

// daemon is what the roles of one process share.
type daemon struct {
	Options
	// host is nil without the worker role.
	host *machine.Host
	// progress takes lines for the log.
	progress io.Writer
	// admitting ends, and draining is closed, once no new job may start.
	admitting context.Context
	draining  <-chan struct{}
	drain     func()
	reloads   chan struct{}
	// stop interrupts what still runs, and ends the daemon.
	stop func()
	// metrics is nil unless they are served. stored is the collector's last measure, and booted says that the trial VM has.
	metrics *metrics.Metrics
	stored  atomic.Pointer[disk.Usage]
	booted  atomic.Bool
}

// Serve runs the daemon until ctx ends or a signal stops it. Whatever is wrong with the configuration shows before it listens.
func Serve(ctx context.Context, o Options) error {
	progress := o.Log.Writer()
	defer progress.Close()
	o.Config.AllowReloads()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	admitting, drain := context.WithCancel(ctx)
	defer drain()
	d := &daemon{Options: o, progress: progress, admitting: admitting, draining: admitting.Done(), drain: drain, stop: stop, reloads: make(chan struct{}, 1)}
	go d.heed(ctx)
	if !o.Roles.Control {
		return d.serveWorker(ctx)
	}
	return d.serveControl(ctx, group)
}

// lockState keeps a second daemon from a folder.
func lockState(path string) (io.Closer, error) {
	lock, err := filelock.Try(path)
	if errors.Is(err, filelock.ErrHeld) {
		return nil, fmt.Errorf("another daemon is using %s; stop it, or give this one its own state_dir", filepath.Dir(path))
	}
	return lock, err
}

func lockFile(c *config.Config) string { return filepath.Join(c.StateDir, "daemon.lock") }

// Running reports whether a daemon with the control role is using this configuration's state_dir.
func Running(c *config.Config) bool {
	err := owner.Do(c, func() error {
		lock, err := filelock.Try(lockFile(c))
		if err != nil {
			return err
		}
		return lock.Close()
	})
	return errors.Is(err, filelock.ErrHeld)
}
