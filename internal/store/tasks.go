package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"log/slog"
	"sync"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/firebreak-ci/firebreak/internal/database"
	"github.com/firebreak-ci/firebreak/internal/event"
)

const (
	planQueue = "plan"
	// planners is how many repositories can be fetching at once.
	planners = 4
	// planAttempts has planning tried for about eight minutes.
	planAttempts = 10
)

// Backoff returns how long to wait after a number of failures in a row.
func Backoff(failures int) time.Duration { return min(time.Second<<min(failures, 10), 5*time.Minute) }

// PlanTask turns a delivery into jobs.
type PlanTask struct {
	Delivery int64 `json:"delivery"`
}

// Kind names the task in the database.
func (PlanTask) Kind() string { return "plan" }

// InsertOpts says where the task goes, and how often it is tried.
func (PlanTask) InsertOpts() river.InsertOpts {
	return river.InsertOpts{Queue: planQueue, MaxAttempts: planAttempts}
}

// Verb is something that a person can ask of a job.
type Verb string

// The verbs.
const (
	Retry   Verb = "retry"
	Approve Verb = "approve"
)

// CommandTask is a person's command, which the daemon carries out because it alone has the mirrors and the App's key.
type CommandTask struct {
	// ID tells one command from another like it.
	ID   string `json:"id"`
	Verb Verb   `json:"verb"`
	Job  string `json:"job"`
	// By is zero for the operator.
	By event.Account `json:"by,omitzero"`
}

// Kind names the task in the database.
func (CommandTask) Kind() string { return "command" }

// InsertOpts says where the task goes, and how often it is tried.
func (CommandTask) InsertOpts() river.InsertOpts { return PlanTask{}.InsertOpts() }

// Command leaves a command of the operator's for the daemon.
func (s *Store) Command(ctx context.Context, verb Verb, job string) error {
	return s.CommandBy(ctx, verb, job, event.Account{})
}

// CommandBy is Command for an account whose right to give it has been checked.
func (s *Store) CommandBy(ctx context.Context, verb Verb, job string, by event.Account) error {
	_, err := s.tasks.Insert(ctx, CommandTask{rand.Text(), verb, database.Storable(job), by}, nil)
	s.wake(taskTopic)
	return err
}

// Pending counts the tasks, the jobs and the letters that are not done with. A job is once it has been sealed.
func (s *Store) Pending(ctx context.Context) (tasks, jobs, letters int, err error) {
	err = s.reader.QueryRowContext(ctx, `SELECT (SELECT count(*) FROM river_job WHERE finalized_at IS NULL),
		(SELECT count(*) FROM jobs WHERE state != 'completed')
			+ (SELECT count(*) FROM attempts JOIN jobs ON id = job_id WHERE seal = '' AND state = 'completed'),
		 (SELECT count(*) FROM outbox WHERE installation_id > 0)`).Scan(&tasks, &jobs, &letters)
	return tasks, jobs, letters, err
}

type backoff struct{}

func (backoff) NextRetry(task *rivertype.JobRow) time.Time {
	return time.Now().Add(Backoff(len(task.Errors)))
}

// storableError is a task's error in words that River can keep in PostgreSQL. Otherwise the task would never be marked as ended.
type storableError struct{ error }

func (e storableError) Error() string { return database.Storable(e.error.Error()) }
func (e storableError) Unwrap() error { return e.error }

// StartTasks runs tasks until stop is called. On SQLite, only the daemon that holds the state folder's lock may call it.
func (s *Store) StartTasks(ctx context.Context, workers *river.Workers, log *slog.Logger) (stop func(), err error) {
	if !s.postgres {
		// Whatever is marked as running was the last daemon's. River alone would wait an hour to be sure.
		_, err = s.db.ExecContext(ctx, `UPDATE river_job SET state = 'available', attempt = max(attempt - 1, 0) WHERE state = 'running'`)
		if err != nil {
			return nil, err
		}
	}
	var working sync.Map
	client, err := river.NewClient[*sql.Tx](s.riverDriver(), &river.Config{
		ID: s.node, Workers: workers, Logger: log, RetryPolicy: backoff{},
		Queues:        map[string]river.QueueConfig{planQueue: {MaxWorkers: planners}},
		FetchCooldown: 10 * time.Millisecond, FetchPollInterval: s.taskPoll, JobTimeout: 30 * time.Minute,
		Middleware: []rivertype.Middleware{river.WorkerMiddlewareFunc(func(ctx context.Context, task *rivertype.JobRow, work func(context.Context) error) error {
			working.Store(task.ID, task)
			defer working.CompareAndDelete(task.ID, task)
			// River's notes of which task has begun and ended are repeatable. What the task itself writes is not.
			if err := work(repeatable(ctx, false)); err != nil {
				return storableError{err}
			}
			return nil
		})},
	})
	if err == nil {
		err = client.Start(repeatable(context.WithoutCancel(ctx), true))
	}
	if err != nil {
		return nil, err
	}
	rescuing, stopRescuing := context.WithCancel(context.WithoutCancel(ctx))
	var rescuer sync.WaitGroup
	if s.postgres {
		rescuer.Go(func() { s.rescueTasks(rescuing, &working, log) })
	}
	return func() {
		stopRescuing()
		rescuer.Wait()
		// What is cut short here is still in the database at the next start.
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		if client.Stop(grace) != nil {
			_ = client.StopAndCancel(context.WithoutCancel(ctx))
		}
	}, nil
}
