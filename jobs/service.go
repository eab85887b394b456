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
	"log/slog"
	"path/filepath"
	"sync"

	"github.com/riverqueue/river"
	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/webhook"
)

// Service is the control side, and can run a worker beside it.
type Service struct {
	config  *config.Config
	store   *store.Store
	github  *github.App
	mirrors *source.Mirrors
	log     *logrus.Entry

	// queued tells a waiting claim to look again.
	queued chan struct{}
	// checkLocks keeps two tasks from writing one job's Check at once.
	checkLocks [64]sync.Mutex

	mu      sync.Mutex
	records map[store.Lease]*joblog.Writer
}

// NewService returns a Service for the daemon that holds the state folder's lock.
func NewService(c *config.Config, s *store.Store, app *github.App, log *logrus.Entry) *Service {
	return &Service{
		config: c, store: s, github: app, log: log,
		mirrors: &source.Mirrors{Dir: filepath.Join(c.StateDir, "mirrors"), UID: c.VM.FirstUID, Limit: c.Limits.Source, KeepFree: c.Limits.FreeDisk},
		queued:  make(chan struct{}, 1), records: map[store.Lease]*joblog.Writer{},
	}
}

// Accept stores a delivery, along with the task of planning it if it can start jobs.
func (s *Service) Accept(ctx context.Context, d webhook.Delivery) error {
	handling, why := s.triage(d.Event)
	isNew, err := s.store.AddDelivery(ctx, store.Delivery{GUID: d.GUID, Event: d.Name, Payload: d.Payload}, handling)
	log := s.log.WithFields(logrus.Fields{"delivery": d.GUID, "event": d.Name, "action": d.Event.Action, "repository": d.Event.Repository.FullName})
	switch {
	case err != nil:
		log.WithError(err).Error("delivery not stored")
	case !isNew:
		log.Info("delivery repeated")
	case handling != store.Plan:
		log.Info("delivery starts no job: " + why)
	default:
		log.Info("delivery accepted")
	}
	return err
}

func (s *Service) triage(e webhook.Event) (handling store.Handling, why string) {
	switch {
	case e.Repository.FullName != "" && !s.config.Repositories.Match(e.Repository.FullName):
		return store.Note, "its repository is not among those served"
	case e.PullRequest == nil:
		return store.Keep, "it is not about a pull request"
	case e.Action != "opened" && e.Action != "reopened" && e.Action != "synchronize" && e.Action != "ready_for_review":
		return store.Keep, "it brings no commit"
	case e.Installation == 0:
		return store.Keep, "it is from a repository's own webhook, not from the App's"
	default:
		return store.Plan, ""
	}
}

// Start plans deliveries, writes Checks and watches leases, until stop is called.
func (s *Service) Start(ctx context.Context) (stop func(), err error) {
	// This daemon has the state folder to itself, so every lease in it is a dead one's.
	if err := s.expireLeases(ctx, true); err != nil {
		return nil, err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(s.plan))
	river.AddWorker(workers, river.WorkFunc(s.syncCheck))
	riverLog := s.log.WriterLevel(logrus.WarnLevel)
	stopTasks, err := s.store.StartTasks(ctx, workers, slog.New(slog.NewTextHandler(riverLog, &slog.HandlerOptions{Level: slog.LevelError})))
	if err != nil {
		_ = riverLog.Close()
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var upkeep sync.WaitGroup
	upkeep.Go(func() { s.keepUp(ctx) })
	return func() {
		cancel()
		upkeep.Wait()
		stopTasks()
		_ = riverLog.Close()
	}, nil
}

// Work runs queued jobs on host until ctx ends. The jobs that this interrupts go back into the queue.
func (s *Service) Work(ctx context.Context, host *machine.Host) {
	w := &worker{control: s, machines: realMachines{host}, slots: s.config.Jobs.MaxRunning, recordSize: s.config.Limits.RecordSize(), log: s.log}
	w.work(ctx)
}
