package store

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"
)

// taking is one node's attempt at a task.
type taking struct {
	task int64
	node string
	// at is in Unix microseconds.
	at int64
}

const takenAt = `(extract(epoch FROM attempted_at) * 1000000)::bigint`

// rescueTasks frees the tasks that are marked as running and are not, until ctx ends. River alone would wait an hour to be sure.
// Those are the tasks of dead nodes, and this node's own whose start or end was lost while PostgreSQL was away.
func (s *Store) rescueTasks(ctx context.Context, working *sync.Map, log *slog.Logger) {
	tick := time.NewTicker(s.rescuePoll)
	defer tick.Stop()
	var suspects map[taking]bool
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		var err error
		if suspects, err = s.rescue(ctx, working, suspects); err != nil && ctx.Err() == nil {
			log.WarnContext(ctx, "the tasks of dead nodes cannot be looked for", "error", err)
		}
	}
}

// rescue frees only what the pass before suspected too, since a task may be just about to begin or end.
func (s *Store) rescue(ctx context.Context, working *sync.Map, before map[taking]bool) (suspects map[taking]bool, err error) {
	running, err := query(ctx, s.db, func(scan scanner) (t taking, err error) {
		err = scan(&t.task, &t.node, &t.at)
		return t, err
	}, `SELECT id, coalesce(attempted_by[cardinality(attempted_by)], ''), coalesce(`+takenAt+`, 0) FROM river_job WHERE state = 'running'`)
	suspects = map[taking]bool{}
	for _, t := range running {
		_, runs := working.Load(t.task)
		var failed error
		if t.node != s.node {
			runs, failed = s.NodeAlive(ctx, t.node)
		}
		if suspects[t] = !runs && failed == nil; suspects[t] && before[t] {
			_, failed = s.db.ExecContext(ctx, `UPDATE river_job SET state = 'available', attempt = greatest(attempt - 1, 0)
				WHERE id = ? AND state = 'running' AND coalesce(`+takenAt+`, 0) = ?`, t.task, t.at)
			s.wake(taskTopic)
		}
		err = errors.Join(err, failed)
	}
	return suspects, err
}
