package store

import (
	"context"
	"database/sql"
	"log/slog"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivertype"
)

// Planning can wait on a long fetch, which must not hold up Checks.
const (
	planQueue  = "plan"
	checkQueue = "check"
	maxBackoff = 5 * time.Minute
)

// PlanTask turns a delivery into jobs.
type PlanTask struct {
	Delivery int64 `json:"delivery"`
}

// Kind names the task in the database.
func (PlanTask) Kind() string { return "plan" }

// InsertOpts has planning tried for about eight minutes.
func (PlanTask) InsertOpts() river.InsertOpts {
	return river.InsertOpts{Queue: planQueue, MaxAttempts: 10}
}

// CheckTask brings a job's Check up to date with the job.
type CheckTask struct {
	Job string `json:"job"`
}

// Kind names the task in the database.
func (CheckTask) Kind() string { return "check" }

// InsertOpts has a Check tried for 14 days, after which GitHub marks it stale.
func (CheckTask) InsertOpts() river.InsertOpts {
	return river.InsertOpts{Queue: checkQueue, MaxAttempts: int(14 * 24 * time.Hour / maxBackoff)}
}

type backoff struct{}

func (backoff) NextRetry(task *rivertype.JobRow) time.Time {
	return time.Now().Add(min(time.Second<<min(len(task.Errors), 10), maxBackoff))
}

// StartTasks runs tasks until stop is called. Only the daemon that holds the state folder's lock may call it.
func (s *Store) StartTasks(ctx context.Context, workers *river.Workers, log *slog.Logger) (stop func(), err error) {
	// Whatever is marked as running was the last daemon's. River alone would wait an hour to be sure.
	_, err = s.db.ExecContext(ctx, `UPDATE river_job SET state = 'available', attempt = max(attempt - 1, 0) WHERE state = 'running'`)
	if err != nil {
		return nil, err
	}
	client, err := river.NewClient[*sql.Tx](riversqlite.New(s.db), &river.Config{
		Workers: workers, Logger: log, RetryPolicy: backoff{},
		Queues:        map[string]river.QueueConfig{planQueue: {MaxWorkers: 4}, checkQueue: {MaxWorkers: 4}},
		FetchCooldown: 10 * time.Millisecond, JobTimeout: 30 * time.Minute,
	})
	if err == nil {
		err = client.Start(context.WithoutCancel(ctx))
	}
	if err != nil {
		return nil, err
	}
	return func() {
		// What is cut short here is still in the database at the next start.
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		if client.Stop(grace) != nil {
			_ = client.StopAndCancel(context.WithoutCancel(ctx))
		}
	}, nil
}

func (s *Store) syncCheck(ctx context.Context, tx *sql.Tx, id string) error {
	_, err := s.tasks.InsertTx(ctx, tx, CheckTask{id}, nil)
	return err
}
