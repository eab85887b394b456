package daemon

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/jobs"
)

// serveWorker runs a worker that dials control.
func (d *daemon) serveWorker(ctx context.Context) error {
	client, err := link.NewClient(d.Config, d.Log)
	if err != nil {
		return err
	}
	defer client.Close()
	// The file may name control's secrets too, which are not this role's to look at.
	if err := (&config.Config{Worker: d.Config.Worker}).CheckSecretModes(); err != nil {
		d.Log.Warn(err)
	}
	if err := d.openHost(ctx); err != nil {
		return err
	}
	lock, err := lockState(filepath.Join(d.Config.WorkerDir(), "worker.lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	go d.keepReloading(ctx, nil)
	go d.collect(ctx, disk.Shelf{}, nil)
	d.notify(notifyReady)
	defer d.report(ctx, client)()
	return d.work(ctx, func() { jobs.WorkFor(ctx, d.admitting, client, d.host, d.Log) })
}

func (d *daemon) openHost(ctx context.Context) (err error) {
	if d.host, err = machine.Open(ctx, d.Config, d.progress, func(warning string) { d.Log.Warn(warning) }); err != nil {
		return err
	}
	return CheckEmulation(d.host)
}

// work calls run once a VM has been seen to boot, and keeps VMs ready meanwhile.
func (d *daemon) work(ctx context.Context, run func()) error {
	if err := d.host.Probe(d.admitting); err != nil && d.admitting.Err() == nil {
		return fmt.Errorf("this host cannot boot a VM (see `firebreak doctor`): %w", err)
	} else if err == nil {
		d.booted.Store(true)
		d.Log.WithFields(logrus.Fields{"backend": d.host.Backend.Name, "version": d.host.Backend.Version}).Info("ready")
		defer d.host.Keep(ctx, d.host.Warn)()
		run()
	}
	return nil
}

// CheckEmulation refuses to run strangers' code without hardware isolation, unless the operator has said so.
func CheckEmulation(host *machine.Host) error {
	if host.Backend.Emulated && !host.Config.VM.AllowEmulation {
		return errors.New("this host offers only software emulation, which is no security boundary; use a host with KVM, or for a trial set vm.allow_emulation: true")
	}
	return nil
}
