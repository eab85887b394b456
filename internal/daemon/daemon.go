// Package daemon puts the webhook, the pages, control and a worker together in one process.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/retention"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/jobs"
	"github.com/firebreak-ci/firebreak/webhook"
)

// Serve runs the daemon until ctx ends. Whatever is wrong with the configuration shows before it listens.
func Serve(ctx context.Context, c *config.Config, logger *logrus.Entry) error {
	if err := c.CheckServe(); err != nil {
		return err
	}
	secret, secretErr := c.GitHub.WebhookSecret()
	app, appErr := github.NewApp(c.GitHub, c.Egress.Uplink())
	if err := errors.Join(secretErr, appErr); err != nil {
		return err
	}
	if err := c.CheckSecretModes(); err != nil {
		logger.Warn(err)
	}
	for _, p := range c.Actions.Pools {
		for _, warning := range p.Warnings {
			logger.WithField("pool", p.Name).Warn(warning)
		}
	}
	progress := logger.Writer()
	defer progress.Close()
	host, err := machine.Open(ctx, c, progress, func(warning string) { logger.Warn(warning) })
	if err == nil {
		err = CheckEmulation(host)
	}
	if err != nil {
		return err
	}
	host.KeepFree += c.Limits.RecordSize()
	lock, err := filelock.Try(lockFile(c))
	if errors.Is(err, filelock.ErrHeld) {
		return fmt.Errorf("another daemon is using %s; stop it, or give this one its own state_dir", c.StateDir)
	} else if err != nil {
		return err
	}
	defer lock.Close()
	retention.SpendReserve(c.StateDir)
	db, err := store.Create(ctx, c.StateDir)
	if err != nil {
		return err
	}
	defer db.Close()
	kept, err := openRecords(ctx, c, db, logger)
	if err != nil {
		return err
	}
	defer kept.Close()
	group, ctx := errgroup.WithContext(ctx)
	pages, err := kept.pages(ctx, app, host)
	if err != nil {
		return err
	}

	service := jobs.NewService(c, db, app, logger)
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
	if err := kept.logStart(ctx); err != nil {
		return err
	}
	stop, err := service.Start(ctx)
	if err != nil {
		return err
	}
	defer stop()

	group.Go(func() error { return listener.Serve(ctx, routes(hook, pages, kept.reader)) })
	group.Go(func() error {
		kept.follow(ctx)
		return nil
	})
	go listener.keepCertifying(ctx, logger)
	logger.WithField("address", listener.Addr().String()).Info("listening")
	// Deliveries are taken meanwhile: GitHub would not send them again.
	group.Go(func() error {
		if err := host.Probe(ctx); err != nil && ctx.Err() == nil {
			return fmt.Errorf("this host cannot boot a VM (see `firebreak doctor`): %w", err)
		} else if err == nil {
			logger.WithFields(logrus.Fields{"backend": host.Backend.Name, "version": host.Backend.Version}).Info("ready")
			defer host.Keep(ctx, host.Warn)()
			service.Work(ctx, host)
		}
		return nil
	})
	return group.Wait()
}

func lockFile(c *config.Config) string { return filepath.Join(c.StateDir, "daemon.lock") }

// Running reports whether a daemon is using this configuration's state_dir.
func Running(c *config.Config) bool {
	lock, err := filelock.Try(lockFile(c))
	if err == nil {
		_ = lock.Close()
	}
	return errors.Is(err, filelock.ErrHeld)
}

// CheckEmulation refuses to run strangers' code without hardware isolation, unless the operator has said so.
func CheckEmulation(host *machine.Host) error {
	if host.Backend.Emulated && !host.Config.VM.AllowEmulation {
		return errors.New("this host offers only software emulation, which is no security boundary; use a host with KVM, or for a trial set vm.allow_emulation: true")
	}
	return nil
}

func routes(hook, pages http.Handler, db *store.Store) http.Handler {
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
