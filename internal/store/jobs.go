package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// State is where a job is in its life.
type State string

// The states.
const (
	Queued    State = "queued"
	Running   State = "running"
	Completed State = "completed"
)

// Trust says whose code a job runs.
type Trust string

// Code from a fork is Untrusted. Code on a branch of the repository itself is Trusted.
const (
	Untrusted Trust = "untrusted"
	Trusted   Trust = "trusted"
)

// CheckState is the last thing that GitHub is known to have been told.
type CheckState string

// CheckCreating means that a request to create the Check may or may not have arrived.
const (
	CheckNone       CheckState = ""
	CheckCreating   CheckState = "creating"
	CheckQueued     CheckState = "queued"
	CheckInProgress CheckState = "in_progress"
	CheckCompleted  CheckState = "completed"
)

// Planned is what planning decided for a job.
type Planned struct {
	jobfile.Spec
	// Notes tell the author, in plain text, where the job differs from what the pull request asked for.
	Notes    []string          `json:"notes,omitempty"`
	Problems yamlfile.Problems `json:"problems,omitempty"`
}

// Job is one job of one commit.
type Job struct {
	ID           string
	Delivery     int64
	Installation int64
	RepositoryID int64
	Repository   string
	PullRequest  int
	HeadSHA      string
	Name         string
	Trust        Trust
	PolicyHash   string
	Plan         Planned

	State State
	// Attempt counts claims. Each write from a worker carries it, and a stale one is refused.
	Attempt int
	// Outcome is set once the job is Completed.
	Outcome                    *event.Outcome
	Created, Started, Finished time.Time

	CheckID    int64
	CheckState CheckState
}

// ErrNoJob reports that no job fits the request.
var ErrNoJob = errors.New("no such job")

// AddJobs queues jobs, and records as completed those that have an Outcome. A
// job that is already known, by repository, commit, name, trust and policy, is
// left out. It returns those that were new.
func (s *Store) AddJobs(ctx context.Context, jobs []Job, maxQueued int) (added []Job, err error) {
	err = s.inTx(ctx, func(tx *sql.Tx) error {
		for _, j := range jobs {
			var queued int
			if err := tx.QueryRowContext(ctx, `SELECT count(*) FROM jobs WHERE repository_id = ? AND state = 'queued'`, j.RepositoryID).Scan(&queued); err != nil {
				return err
			}
			if j.Outcome == nil && queued >= maxQueued {
				j.Outcome = new(event.Fault(event.CauseLimit,
					fmt.Sprintf("the repository already has %d jobs waiting (limits.queued_per_repository); push again once they have run", queued)))
			}
			j.ID = strings.ToLower(rand.Text()[:12])
			isNew, err := s.insertJob(ctx, tx, j)
			if err != nil {
				return err
			} else if isNew {
				added = append(added, j)
			}
		}
		return nil
	})
	return added, err
}

func (s *Store) insertJob(ctx context.Context, tx *sql.Tx, j Job) (isNew bool, err error) {
	plan, err := json.Marshal(j.Plan)
	if err != nil {
		return false, err
	}
	isNew, err = changed(tx.ExecContext(ctx, `
		INSERT INTO jobs (id, delivery_id, installation_id, repository_id, repository, pull_request, head_sha, name, trust, policy_hash, plan_json, disk, state, created_at)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued', ?)
		ON CONFLICT (repository_id, head_sha, name, trust, policy_hash) DO NOTHING`,
		j.ID, j.Delivery, j.Installation, j.RepositoryID, j.Repository, j.PullRequest, j.HeadSHA, j.Name, j.Trust, j.PolicyHash,
		string(plan), j.Plan.Rights.Disk, s.now().UnixMilli()))
	switch {
	case !isNew:
		return false, err
	case j.Outcome != nil:
		return true, s.complete(ctx, tx, j.ID, *j.Outcome)
	default:
		return true, s.syncCheck(ctx, tx, j.ID)
	}
}

func changed(result sql.Result, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n > 0, err
}

const jobColumns = `id, delivery_id, installation_id, repository_id, repository, pull_request, head_sha, name, trust, policy_hash,
	plan_json, state, attempt, outcome_json, created_at, started_at, finished_at, check_id, check_state`

func scanJob(scan func(...any) error) (Job, error) {
	var j Job
	var plan, outcome []byte
	var created, started, finished sql.NullInt64
	err := scan(&j.ID, &j.Delivery, &j.Installation, &j.RepositoryID, &j.Repository, &j.PullRequest, &j.HeadSHA, &j.Name, &j.Trust, &j.PolicyHash,
		&plan, &j.State, &j.Attempt, &outcome, &created, &started, &finished, &j.CheckID, &j.CheckState)
	if errors.Is(err, sql.ErrNoRows) {
		return j, ErrNoJob
	} else if err != nil {
		return j, err
	}
	for to, from := range map[*time.Time]sql.NullInt64{&j.Created: created, &j.Started: started, &j.Finished: finished} {
		if from.Valid {
			*to = time.UnixMilli(from.Int64).UTC()
		}
	}
	if outcome != nil {
		err = json.Unmarshal(outcome, &j.Outcome)
	}
	return j, errors.Join(err, json.Unmarshal(plan, &j.Plan))
}

// Job returns the job with this id.
func (s *Store) Job(ctx context.Context, id string) (Job, error) {
	return scanJob(s.db.QueryRowContext(ctx, `SELECT `+jobColumns+` FROM jobs WHERE id = ?`, id).Scan)
}

// Jobs returns the newest jobs, newest first. A limit of 0 returns all.
func (s *Store) Jobs(ctx context.Context, limit int) ([]Job, error) {
	if limit == 0 {
		limit = -1
	}
	rows, err := s.db.QueryContext(ctx, `SELECT `+jobColumns+` FROM jobs ORDER BY seq DESC LIMIT ?`, limit)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var jobs []Job
	for rows.Next() {
		j, err := scanJob(rows.Scan)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, j)
	}
	return jobs, rows.Err()
}

// SetCheck records what GitHub has been told.
func (s *Store) SetCheck(ctx context.Context, id string, checkID int64, state CheckState) error {
	_, err := s.db.ExecContext(ctx, `UPDATE jobs SET check_id = ?, check_state = ? WHERE id = ?`, checkID, state, id)
	return err
}
