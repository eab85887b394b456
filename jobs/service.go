// Package jobs is a job's life: plan, queue, run, result.
//
// Control turns a stored delivery into queued jobs and keeps their Checks up to
// date. It alone has the database, the mirrors and the App's key. A worker
// claims jobs and runs each in a VM. The two meet only in the control
// interface, through which a worker can touch just the jobs that it has leased.
//
// The package serves the firebreak command, and takes types that are internal to it.
package jobs

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/riverqueue/river"
	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/actions/hosts"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/logging"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/metrics"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// redeliveryAge is the longest that any GitHub can redeliver an event, and so how long payloads are kept.
const redeliveryAge = 7 * 24 * time.Hour

// fleetHeadroom is how much more garbage a fleet's node lets gather. It keeps little, and would otherwise collect many times a second.
// Go has no setting for a least heap, so the node holds this much that it never touches.
const fleetHeadroom = 64 << 20

// Service is the control side, and can run a worker beside it.
type Service struct {
	config  *config.Config
	store   *store.Store
	github  *github.App
	mirrors *source.Mirrors
	log     *logrus.Entry
	// metrics is nil unless they are served.
	metrics *metrics.Metrics
	disk    diskState

	// progressEvery is the least time between two updates of a running job's Check.
	progressEvery time.Duration
	// landingTime is how long after it was sent a write can still take effect. GitHub ends a request after ten seconds.
	landingTime  time.Duration
	claimWait    time.Duration
	reportWait   time.Duration
	leaseTime    time.Duration
	orphanAfter  time.Duration
	fitEvery     time.Duration
	repositories sync.Map // id to *repository

	attempts sync.Map // store.Lease to *attempt

	// admitting ends when a drain begins.
	admitting     context.Context
	stopAdmitting func()

	sealer sealer
	// archive is the ledger's, once that is open.
	archive *archive.Archive

	rush rush
	// usedMirrors has the repositories whose mirrors are to be made ready for their next commit.
	usedMirrors chan int64

	expectations chan []machine.Shape
	// backlog says that a job waits for room on the worker in this process.
	backlog atomic.Bool

	// noticed has the jobs of GitHub Actions that deliveries have told of.
	noticed chan github.WorkflowJob
	// hosts has the workers that the pools can use.
	hosts *hosts.Set

	claiming   sync.Mutex
	dispatcher dispatcher
}

// NewService returns a Service for the daemon that holds the state folder's lock.
func NewService(c *config.Config, s *store.Store, app *github.App, log *logrus.Entry) *Service {
	mirrors := source.MirrorsOf(c)
	mirrors.Warn = func(err error) { log.WithError(err).Warn("a mirror is slower than it should be") }
	admitting, stopAdmitting := context.WithCancel(context.Background())
	service := &Service{
		config: c, store: s, archive: archive.In(c.StateDir), github: app, log: log, progressEvery: 10 * time.Second, landingTime: 15 * time.Second,
		admitting: admitting, stopAdmitting: stopAdmitting, leaseTime: store.LeaseTime, orphanAfter: orphanAfter, fitEvery: fitEvery,
		claimWait: claimWait, reportWait: reportWait, mirrors: mirrors, rush: rush{limit: rushTime}, usedMirrors: make(chan int64, 8),
		expectations: make(chan []machine.Shape, 4), noticed: make(chan github.WorkflowJob, maxNoticed), sealer: sealer{woken: make(chan struct{}, 1)},
	}
	if service.dispatcher.init(c); c.Fleet() {
		service.rush.limit = 0 // some job is always starting, and not on this host
	}
	service.hosts = hosts.NewSet(service.poolSecrets)
	return service
}

// Start plans deliveries, asks for missed ones, writes Checks, watches leases and seals records, until stop is called.
func (s *Service) Start(ctx context.Context) (stop func(), err error) {
	// On a single host this daemon has the database to itself, so every lease in it is a dead one's.
	if err := s.expireLeases(ctx, !s.config.Fleet()); err != nil {
		return nil, err
	}
	if err := errors.Join(s.keepHolds(ctx), s.learnWorkers(ctx)); err != nil {
		return nil, err
	}
	if s.sealer.ledger, err = ledger.Open(ctx, s.config); err != nil {
		return nil, err
	}
	s.archive = s.sealer.ledger.Archive()
	if err := errors.Join(s.sealer.ledger.Ready(ctx), s.archive.Check(ctx), s.reclaim(ctx)); err != nil {
		return nil, errors.Join(err, s.sealer.ledger.Close())
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(s.planDelivery))
	river.AddWorker(workers, river.WorkFunc(s.planCommand))
	s.disk.stopping = make(chan struct{})
	s.lookAtDisk()
	stopTasks, err := s.store.StartTasks(ctx, workers, logging.Slog(s.log, slog.LevelError))
	if err != nil {
		_ = s.sealer.ledger.Close()
		return nil, err
	}
	stopMirrors := s.mirrors.Keep()
	ctx, cancel := context.WithCancel(ctx)
	var background sync.WaitGroup
	background.Go(func() {
		s.every(ctx, store.LeaseTime/6, "taking back leases", func(ctx context.Context) error { return s.expireLeases(ctx, false) })
	})
	background.Go(func() { s.keepLeading(ctx) })
	background.Go(func() { s.sealRecords(ctx) })
	background.Go(func() { s.keepArchive(ctx) })
	background.Go(func() { s.prepareMirrors(ctx) })
	background.Go(func() { s.explainQueue(ctx) })
	background.Go(func() { s.watchDisk(ctx) })
	var headroom []byte
	if s.config.Fleet() {
		headroom = make([]byte, fleetHeadroom)
	}
	return func() {
		runtime.KeepAlive(headroom)
		cancel()
		background.Wait()
		stopTasks()
		stopMirrors()
		s.sealLast(ctx)
		_ = s.sealer.ledger.Close()
	}, nil
}

func (s *Service) every(ctx context.Context, d time.Duration, what string, do func(context.Context) error) {
	for ok := true; ok; ok = sleep(ctx, d) {
		if err := do(ctx); err != nil && ctx.Err() == nil {
			s.log.WithError(err).Error(what + " failed")
		}
	}
}

// prepareMirror does nothing while so many repositories are busy that their gits would not be kept.
func (s *Service) prepareMirror(repository int64) {
	select {
	case s.usedMirrors <- repository:
	default:
	}
}

func (s *Service) prepareMirrors(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case repository := <-s.usedMirrors:
			s.rush.giveWay(ctx)
			s.mirrors.Of(repository).Prepare(ctx)
		}
	}
}

// keepHolds makes GitHub's rate limits outlast a restart.
func (s *Service) keepHolds(ctx context.Context) error {
	s.github.Holds.Began = func(installation int64, until time.Time) {
		log := s.log.WithFields(logrus.Fields{"installation": installation, "until": until.Format(time.RFC3339)})
		if err := s.store.SetHold(context.WithoutCancel(ctx), store.Hold{Installation: installation, Until: until}); err != nil {
			log = log.WithError(err)
		}
		log.Warn("GitHub's rate limit is reached")
	}
	return s.restoreHolds(ctx)
}

func (s *Service) restoreHolds(ctx context.Context) error {
	holds, err := s.store.Holds(ctx)
	for _, h := range holds {
		s.github.Holds.Restore(h.Installation, h.Until)
	}
	return err
}

// Work runs queued jobs, and the runners that RunPools wants, on host until ctx ends. The native jobs that this interrupts go back into the queue.
func (s *Service) Work(ctx context.Context, host *machine.Host) {
	programs := program.NewKeeper(s.config, s.github, s.log)
	defer programs.Close()
	s.workWithPools(ctx, realMachines{host}, hosts.Machines{Host: host, Programs: programs})
}

func (s *Service) newWorker(m machines) *worker {
	s.dispatcher.measureOwn(m)
	return &worker{control: s, machines: m, slots: s.config.Jobs.MaxRunning, recordSize: s.config.Limits.RecordSize(), log: s.log}
}

func onGitHub(t store.Trigger) github.Repository {
	return github.Repository{Installation: t.Installation, ID: t.RepositoryID, FullName: t.Repository}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
