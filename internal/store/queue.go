package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// Want is what keeps a queued job from starting. It is empty for one that waits only for its turn.
type Want string

// The wants.
const (
	WantNeeds  Want = "needs"
	WantSlot   Want = "slot"
	WantCPUs   Want = "cpus"
	WantMemory Want = "memory"
	WantDisk   Want = "disk"
)

// Lane is the jobs of one author in one repository.
type Lane struct{ Repository, Author int64 }

// Contender is a job that runs, or one that is first in its lane.
type Contender struct {
	Lane
	ID           string
	Seq          int64
	State        State
	WaitsFor     Want
	CPUs         int
	Memory, Disk units.Size
}

// QueueChanged delivers after this process has changed a job. It is for one receiver.
func (s *Store) QueueChanged() <-chan struct{} { return s.queueChanged }

// Contenders returns the running native jobs, and the oldest job of each lane that could start.
// It hops from lane to lane in an index, so the depth of the queue does not matter.
func (s *Store) Contenders(ctx context.Context) ([]Contender, error) {
	const ready, first = `FROM jobs n WHERE n.state = 'queued' AND n.waits_for != 'needs'`, ` ORDER BY n.repository_id, n.author_id, n.seq LIMIT 1`
	return query(ctx, s.reader, func(scan scanner) (c Contender, err error) {
		err = scan(&c.Repository, &c.Author, &c.ID, &c.Seq, &c.State, &c.WaitsFor, &c.CPUs, &c.Memory, &c.Disk)
		return c, err
	}, `WITH RECURSIVE firsts (seq) AS (
			SELECT (SELECT n.seq `+ready+first+`)
			UNION ALL
			SELECT coalesce(
				(SELECT n.seq `+ready+` AND n.repository_id = j.repository_id AND n.author_id > j.author_id`+first+`),
				(SELECT n.seq `+ready+` AND n.repository_id > j.repository_id`+first+`))
			FROM firsts JOIN jobs j USING (seq))
		SELECT repository_id, author_id, id, seq, state, waits_for, cpus, memory, disk FROM jobs
		WHERE seq IN (SELECT seq FROM firsts UNION ALL SELECT seq FROM jobs WHERE state = 'running' AND`+native+`)`)
}

// SetWant records what the job whose turn it is lacks, and has its Check say so. Any other has lost the turn.
func (s *Store) SetWant(ctx context.Context, id string, want Want) error {
	return s.change(ctx, func(tx *sql.Tx) error {
		others, err := query(ctx, tx, column[string], `SELECT id FROM jobs WHERE waits_for NOT IN ('', 'needs') AND id != ?`, id)
		for _, other := range others {
			err = errors.Join(err, s.setWant(ctx, tx, other, ""))
		}
		return errors.Join(err, s.setWant(ctx, tx, id, want))
	})
}

func (s *Store) setWant(ctx context.Context, tx *sql.Tx, id string, want Want) error {
	queued, err := query(ctx, tx, column[string], `UPDATE jobs SET waits_for = ? WHERE id = ? AND`+rowState+`= 'queued' RETURNING id`, want, id)
	if len(queued) == 0 {
		return err
	}
	return s.post(ctx, tx, id, Progress, 0)
}

// Waiting says in a sentence why a queued job has not started. For any other it returns "".
func (j Job) Waiting() string {
	const busy = "it is next, and running jobs leave "
	switch r := j.Plan.Rights; {
	case j.State != Queued:
		return ""
	case j.WaitsFor == WantNeeds:
		return "it needs " + strings.Join(j.Needs, ", ") + " to pass first"
	case j.WaitsFor == WantSlot:
		return busy + "no place for another (jobs.max_running)"
	case j.WaitsFor == WantCPUs:
		return fmt.Sprintf("%sfewer than its %d CPUs free (jobs.capacity.cpus)", busy, r.CPUs)
	case j.WaitsFor == WantMemory:
		return fmt.Sprintf("%stoo little memory for its %s (jobs.capacity.memory)", busy, r.Memory)
	case j.WaitsFor == WantDisk:
		return fmt.Sprintf("%stoo little space for its disk of %s", busy, r.Disk)
	default:
		return "its turn has not come; repositories take turns, and so do the authors in each"
	}
}
