package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/retention"
	"github.com/firebreak-ci/firebreak/internal/siem"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web"
)

// records is what reads the records that control seals: the index, delivery to SIEMs, retention and the pages.
type records struct {
	config *config.Config
	log    *logrus.Entry
	ledger *ledger.Ledger
	index  *audit.Index
	// queue is control's store. reader has connections of its own, so that no visitor can hold up a delivery or a claim.
	queue, reader *store.Store
}

func openRecords(ctx context.Context, c *config.Config, queue *store.Store, log *logrus.Entry) (_ *records, err error) {
	r := &records{config: c, log: log, queue: queue}
	if r.ledger, err = ledger.Open(ctx, c); err != nil {
		return nil, err
	}
	if r.index, err = audit.Open(ctx, c, r.ledger); err != nil {
		return nil, errors.Join(err, r.ledger.Close())
	}
	if r.reader, err = store.Open(ctx, c.Place()); err != nil {
		return nil, errors.Join(err, r.index.Close(), r.ledger.Close())
	}
	return r, nil
}

func (r *records) Close() error {
	return errors.Join(r.reader.Close(), r.index.Close(), r.ledger.Close())
}

// logStart shows an auditor which configuration was in force from when.
func (r *records) logStart(ctx context.Context) error {
	detail := "configuration " + r.config.Digest
	if r.config.Fleet() {
		host, _ := os.Hostname()
		detail += ", node " + r.queue.Node() + " on " + host
	}
	err := r.ledger.Act(ctx, ledger.Action{Actor: ledger.LocalActor(), Verb: "daemon.start", Detail: detail})
	if err != nil {
		return fmt.Errorf("the start cannot be entered in the audit log: %w", err)
	}
	return nil
}

// follow returns when ctx has ended.
func (r *records) follow(ctx context.Context) {
	var followers sync.WaitGroup
	followers.Go(func() {
		r.index.Follow(ctx, func(err error) { r.log.WithError(err).Error("the audit index is behind") })
	})
	followers.Go(func() {
		r.queue.Alone(ctx, "siem", func(ctx context.Context) {
			siem.Run(ctx, siem.Options{Config: r.config, DB: r.queue, Ledger: r.ledger, Index: r.index, Log: r.log})
		})
	})
	followers.Go(func() {
		r.queue.Alone(ctx, "retention", func(ctx context.Context) { retention.Run(ctx, r.config, r.queue, r.ledger, r.log) })
	})
	followers.Wait()
}

// pages returns the handler of the pages and the API, whose streams end with ctx.
func (r *records) pages(ctx context.Context, app *github.App, host *machine.Host, release string) (http.Handler, error) {
	gate, err := access.New(r.config, r.reader, app, r.ledger, r.log)
	if err != nil {
		return nil, err
	}
	options := web.Options{
		Config: r.config, Queue: r.queue, Reader: r.reader, Gate: gate, Ledger: r.ledger, Index: r.index,
		Log: r.log, Stopping: ctx.Done(), Connections: connections(r.config), Release: release,
	}
	if host != nil {
		options.Host = host.Status
	}
	return web.New(options), nil
}
