package store

import (
	"context"
	"database/sql"
	"time"

	"github.com/firebreak-ci/firebreak/internal/disk"
)

// Backlog is some things that wait, and the age of the oldest.
type Backlog struct {
	Count  int
	Oldest time.Duration
}

// Figures is how much work there is, in the whole fleet.
type Figures struct {
	Queued map[Want]Backlog
	// Tasks are deliveries and commands that are yet to be planned.
	Running, Tasks int
	// Checks are the updates that are due or have failed.
	Checks, FailingChecks int
	// Unsealed are the records of jobs that have ended.
	Unsealed Backlog
}

// Figures reads only what is unfinished.
func (s *Store) Figures(ctx context.Context) (Figures, error) {
	f, now := Figures{Queued: map[Want]Backlog{}}, s.now()
	age := func(since sql.NullInt64) time.Duration {
		if !since.Valid {
			return 0
		}
		return max(now.Sub(timeOf(since)), 0)
	}
	var queued, ended sql.NullInt64
	_, err := query(ctx, s.reader, func(scan scanner) (want Want, err error) {
		var count int
		err = scan(&want, &count, &queued)
		f.Queued[want] = Backlog{count, age(queued)}
		return want, err
	}, `SELECT waits_for, count(*), min(created_at) FROM jobs WHERE state = 'queued' GROUP BY waits_for`)
	if err != nil {
		return f, err
	}
	err = s.reader.QueryRowContext(ctx, `
		SELECT (SELECT count(*) FROM jobs WHERE state = 'running'), (SELECT count(*) FROM river_job WHERE finalized_at IS NULL), c.n, c.failing, u.n, u.since
		FROM (SELECT count(*) AS n, count(*) FILTER (WHERE failures > 0) AS failing FROM outbox WHERE installation_id > 0 AND (due_at <= ? OR failures > 0)) c,
			(SELECT count(*) AS n, min(j.finished_at) AS since FROM attempts a, jobs j WHERE j.id = a.job_id AND a.seal = '' AND j.state = 'completed') u`,
		now.UnixMilli()).Scan(&f.Running, &f.Tasks, &f.Checks, &f.FailingChecks, &f.Unsealed.Count, &ended)
	f.Unsealed.Oldest = age(ended)
	return f, err
}

// Needs returns what the queued and running jobs will ask of the disk.
func (s *Store) Needs(ctx context.Context) ([]disk.Need, error) {
	return query(ctx, s.reader, func(scan scanner) (n disk.Need, err error) {
		err = scan(&n.Repository, &n.Job, &n.Image)
		return n, err
	}, `SELECT DISTINCT repository_id, name, coalesce(plan_json ->> 'rights' ->> 'image', '') FROM jobs WHERE state != 'completed'`)
}
