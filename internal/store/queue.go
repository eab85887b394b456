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
	WantNeeds Want = "needs"

	// A job that is next lacks one of these.
	WantSlot   Want = "slot"
	WantCPUs   Want = "cpus"
	WantMemory Want = "memory"
	WantDisk   Want = "disk"

	// No worker is connected, none that is has the architecture and the labels, or none of those is large enough.
	WantWorker Want = "worker"
	WantMatch  Want = "match"
	WantLarger Want = "larger"

	// WantPaused is the Kind of those that Paused returns.
	WantPaused Want = "paused"
)

// Paused is the want of every job while control starts none.
func Paused(why string) Want { return WantPaused + ": " + Want(why) }

// Kind is one of the constants, or empty.
func (w Want) Kind() Want {
	kind, _, _ := strings.Cut(string(w), ": ")
	return Want(kind)
}

// IsRoom reports whether running jobs are what is in the way.
func (w Want) IsRoom() bool {
	return w == WantSlot || w == WantCPUs || w == WantMemory || w == WantDisk
}

// Lane is the jobs of one author in one repository.
type Lane struct{ Repository, Author int64 }

// Contender is what scheduling needs of a job. Queued ones of one lane and with the same Demand form a line.
type Contender struct {
	Lane
	ID       string
	Seq      int64
	State    State
	WaitsFor Want
	// Retry says that a queued job has had an attempt, and LostBy on which worker.
	Retry  bool
	LostBy string

	// Placement is the Key of a jobfile.Placement.
	Placement    string
	CPUs         int
	Memory, Disk units.Size
}

// Demand keeps only what the job needs of a worker.
func (c Contender) Demand() Contender {
	return Contender{Placement: c.Placement, CPUs: c.CPUs, Memory: c.Memory, Disk: c.Disk}
}

const (
	contenderColumns = `n.repository_id, n.author_id, n.id, n.seq, n.state, n.waits_for, n.placement, n.cpus, n.memory, n.disk,
		CASE WHEN n.attempt > 0 AND n.state = 'queued' THEN (SELECT worker FROM attempts WHERE job_id = n.id AND number = n.attempt) END`
	// lineColumns and then seq are the order of the index jobs_ready.
	lineColumns = `n.repository_id, n.author_id, n.placement, n.cpus, n.memory, n.disk`
	inLineOrder = ` ORDER BY ` + lineColumns + `, n.seq `
)

func (s *Store) fromReady() string {
	return ` FROM jobs n` + s.indexedBy("jobs_ready") + `WHERE n.state = 'queued' AND n.waits_for != 'needs' `
}

func scanContender(scan scanner) (c Contender, err error) {
	var lostBy sql.NullString
	err = scan(&c.Repository, &c.Author, &c.ID, &c.Seq, &c.State, &c.WaitsFor, &c.Placement, &c.CPUs, &c.Memory, &c.Disk, &lostBy)
	c.Retry, c.LostBy = lostBy.Valid, lostBy.String
	return c, err
}

// QueueChanged delivers after this process, or any of a fleet, has changed a job. It is for one receiver.
func (s *Store) QueueChanged() <-chan struct{} { return s.queueChanged }

// Contenders returns the running native jobs, and the first job of each line.
// It hops from line to line in an index, so the depth of the queue does not matter.
func (s *Store) Contenders(ctx context.Context) ([]Contender, error) {
	// SQLite seeks by a whole row only if that is of expressions, and with ">" would still pass over each job of the line before.
	const beyond = `(j.repository_id + 0, j.author_id + 0, j.placement || '', j.cpus + 0, j.memory + 0, j.disk + 1)`
	next := `(SELECT n.seq` + s.fromReady() + `AND (` + lineColumns + `) >= ` + beyond + inLineOrder + `LIMIT 1)`
	return query(ctx, s.reader, scanContender, `WITH RECURSIVE firsts (seq) AS (
			SELECT (SELECT n.seq`+s.fromReady()+inLineOrder+`LIMIT 1)
			UNION ALL
			SELECT (SELECT `+next+` FROM jobs j WHERE j.seq = firsts.seq) FROM firsts WHERE seq IS NOT NULL)
		SELECT `+contenderColumns+` FROM jobs n WHERE n.state = 'running' AND`+native+`
		UNION ALL SELECT `+contenderColumns+` FROM jobs n WHERE n.seq `+s.among(`SELECT seq FROM firsts`))
}

// Behind returns the jobs that follow one in its line, whether or not that is still there.
func (s *Store) Behind(ctx context.Context, c Contender, limit int) ([]Contender, error) {
	return query(ctx, s.reader, scanContender, `SELECT `+contenderColumns+s.fromReady()+`
		AND n.repository_id = ? AND n.author_id = ? AND n.placement = ? AND n.cpus = ? AND n.memory = ? AND n.disk = ? AND n.seq > ?`+inLineOrder+`LIMIT ?`,
		c.Repository, c.Author, c.Placement, c.CPUs, c.Memory, c.Disk, c.Seq, limit)
}

// Ready returns, line by line, the queued jobs that need no other. It goes on after one that it has returned, or begins with the zero value.
func (s *Store) Ready(ctx context.Context, after Contender, limit int) ([]Contender, error) {
	return query(ctx, s.reader, scanContender, `SELECT `+contenderColumns+s.fromReady()+`AND (`+lineColumns+`, n.seq) > (?, ?, ?, ?, ?, ?, ?)`+inLineOrder+`LIMIT ?`,
		after.Repository, after.Author, after.Placement, after.CPUs, after.Memory, after.Disk, after.Seq, limit)
}

// SetWant records what room the job whose turn it is lacks, and has its Check say so. Any other has lost the turn.
func (s *Store) SetWant(ctx context.Context, id string, want Want) error {
	defer s.wake(outboxTopic)
	return s.inTx(ctx, func(tx *sql.Tx) error {
		others, err := query(ctx, tx, column[string], `SELECT id FROM jobs WHERE waits_for NOT IN ('', 'needs') AND waits_for IN (?, ?, ?, ?) AND id != ?`,
			WantSlot, WantCPUs, WantMemory, WantDisk, id)
		for _, other := range others {
			err = errors.Join(err, s.setWant(ctx, tx, other, ""))
		}
		return errors.Join(err, s.setWant(ctx, tx, id, want))
	})
}

// WantChange is passed over if its job no longer waits for From.
type WantChange struct {
	Job      string
	From, To Want
}

// ChangeWants has jobs and their Checks say what they wait for. It waits for no job that is being changed, and not for the disk.
func (s *Store) ChangeWants(ctx context.Context, changes []WantChange) error {
	if len(changes) == 0 {
		return nil
	}
	defer s.wake(outboxTopic)
	return s.inTx(repeatable(ctx, true), func(tx *sql.Tx) error {
		for _, c := range changes {
			changed, err := affected(tx.ExecContext(ctx, `UPDATE jobs SET waits_for = ?
				WHERE seq = (SELECT seq FROM jobs WHERE id = ? AND`+rowState+`= 'queued' AND waits_for = ?`+s.unlessLocked()+`)`, c.To, c.Job, c.From))
			if changed {
				err = s.post(ctx, tx, c.Job, Progress, 0)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// among is IN. PostgreSQL is kept from making a join of it, for which it might read the whole table.
func (s *Store) among(rows string) string {
	return s.either(`IN (`+rows+`)`, `= ANY (ARRAY (`+rows+`))`)
}

// unlessLocked ends a SELECT that locks its rows, and leaves out those that another transaction has.
func (s *Store) unlessLocked() string { return s.forUpdate() + s.either(``, ` SKIP LOCKED`) }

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
		return fmt.Sprintf("it is next, and the runner has too little space for its disk of %s", r.Disk)
	case j.WaitsFor == WantWorker:
		return "no worker is connected"
	case j.WaitsFor == WantMatch:
		return "it needs " + r.Worker() + ", and none is connected"
	case j.WaitsFor == WantLarger:
		return fmt.Sprintf("it needs %d CPUs and %s of memory, and the workers that are large enough are not connected", r.CPUs, r.Memory)
	case j.WaitsFor.Kind() == WantPaused:
		return "no job starts for now" + string(j.WaitsFor[len(WantPaused):])
	default:
		return "its turn has not come; repositories take turns, and so do the authors in each"
	}
}
