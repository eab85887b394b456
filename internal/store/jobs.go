package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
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

// Code is Trusted if someone with write access put it into the repository itself.
const (
	Untrusted Trust = "untrusted"
	Trusted   Trust = "trusted"
)

// Commit is a commit of one repository.
type Commit struct {
	RepositoryID int64  `json:"repository_id"`
	HeadSHA      string `json:"head_sha"`
}

// Trigger is why a commit has jobs. It is all that planning needs to plan them again.
type Trigger struct {
	Commit
	Event         jobfile.Event `json:"event"`
	Installation  int64         `json:"installation"`
	Repository    string        `json:"repository"`
	DefaultBranch string        `json:"default_branch"`
	PullRequest   int           `json:"pull_request,omitempty"`
	Draft         bool          `json:"draft,omitempty"`
	Branch        string        `json:"branch,omitempty"`
	Tag           string        `json:"tag,omitempty"`
	// For a push, BaseSHA is what the ref was before.
	BaseSHA    string `json:"base_sha,omitempty"`
	BaseBranch string `json:"base_branch,omitempty"`
	// Author is the account whose share of the runner the jobs use.
	Author      int64  `json:"author"`
	AuthorLogin string `json:"author_login,omitempty"`
	// PublicAt is when GitHub last said that the repository is public, in Unix milliseconds. It is 0 if it said otherwise.
	PublicAt int64 `json:"public_at,omitempty"`
	Trust    Trust `json:"trust"`
	// Gated says that nothing runs before someone with write access approves.
	Gated bool `json:"gated,omitempty"`
}

// Like reports whether two triggers would plan the same jobs.
func (t Trigger) Like(other Trigger) bool {
	t.AuthorLogin, t.PublicAt = other.AuthorLogin, other.PublicAt
	return t == other
}

// Planned is what planning decided for a job.
type Planned struct {
	jobfile.Spec
	// Notes tell the author, in plain text, where the job differs from what the commit asked for.
	Notes    []string          `json:"notes,omitempty"`
	Problems yamlfile.Problems `json:"problems,omitempty"`
	Ask      *Ask              `json:"ask,omitempty"`
	// Approver and Grantor are as in event.Job.
	Approver *event.Account `json:"approver,omitempty"`
	Grantor  *event.Account `json:"grantor,omitempty"`
	// Actions is set for a job of GitHub Actions.
	Actions *event.Actions `json:"actions,omitempty"`
}

// Ask is something that a job was not given, and that an approval would give it.
type Ask struct {
	// Hash is the policy that the approval holds for.
	Hash string `json:"hash"`
	// Difference is all that the approval would change, a line each.
	Difference []string `json:"difference,omitempty"`
	// OtherImage says that the job runs on an image that it did not ask for, and so cannot pass.
	OtherImage bool `json:"other_image,omitempty"`
	// OtherServices says the same of its services.
	OtherServices bool `json:"other_services,omitempty"`
	// OtherWorker says that it may run on a worker that lacks the architecture or a label that it asked for.
	OtherWorker bool `json:"other_worker,omitempty"`
}

// Job is one job of one commit.
type Job struct {
	ID string
	// Origin names the delivery or the command that made the job.
	Origin string
	Trigger
	Name       string
	PolicyHash string
	// Needs names the jobs of the same commit and trust that must pass first.
	Needs []string
	Plan  Planned

	State State
	// Current is false once a later job has the same commit, name and trust.
	Current  bool
	WaitsFor Want
	// Attempt counts claims. Each write from a worker carries it, and a stale one is refused.
	Attempt int
	// Faults counts the attempts that the runner failed.
	Faults int
	// Outcome is set once the job is Completed. Cancel is set once a running job has been told to stop.
	Outcome, Cancel            *event.Outcome
	Created, Started, Finished time.Time

	Check Check
}

// EndedBy reports whether the job has ended for this cause, or is about to.
func (j Job) EndedBy(cause event.Cause) bool {
	if j.Outcome != nil {
		return j.Outcome.Cause == cause
	}
	return j.Cancel != nil && j.Cancel.Cause == cause
}

// Asks returns what an approval of this job would grant, or nil. One that was answered without running asks no more.
func (j Job) Asks() *Ask {
	if j.Attempt == 0 && j.Outcome != nil && (j.Outcome.Conclusion == event.Success || j.Outcome.Conclusion == event.Skipped) {
		return nil
	}
	return j.Plan.Ask
}

// Notes returns those from planning, and what has happened to the job since.
func (j Job) Notes() []string {
	notes := append([]string{}, j.Plan.Notes...)
	if j.Faults > 0 && j.Plan.Actions == nil {
		notes = append(notes, fmt.Sprintf("The runner itself has failed %d of this job's attempts. It gets %d.", j.Faults, maxFaults))
	}
	return notes
}

// ErrNoJob reports that no job fits the request.
var ErrNoJob = errors.New("no such job")

const jobColumns = `id, origin, trigger_json, name, policy_hash, needs_json, plan_json, state, current, waits_for, attempt, faults,
	outcome_json, cancel_json, created_at, started_at, finished_at, check_id, check_name, check_unsure_at, check_annotated`

func scanJob(scan scanner) (j Job, err error) {
	var created, started, finished, unsure sql.NullInt64
	err = scan(&j.ID, &j.Origin, asJSON(&j.Trigger), &j.Name, &j.PolicyHash, asJSON(&j.Needs), asJSON(&j.Plan), &j.State, &j.Current, &j.WaitsFor, &j.Attempt, &j.Faults,
		asJSON(&j.Outcome), asJSON(&j.Cancel), &created, &started, &finished, &j.Check.ID, &j.Check.Name, &unsure, &j.Check.Annotated)
	if errors.Is(err, sql.ErrNoRows) {
		return j, ErrNoJob
	}
	j.Created, j.Started, j.Finished, j.Check.Unsure = timeOf(created), timeOf(started), timeOf(finished), timeOf(unsure)
	return j, err
}

// Job returns the job with this id.
func (s *Store) Job(ctx context.Context, id string) (Job, error) {
	return scanJob(s.reader.QueryRowContext(ctx, `SELECT `+jobColumns+` FROM jobs WHERE id = ?`, id).Scan)
}

// Jobs returns the newest jobs, newest first. A limit of 0 returns all.
func (s *Store) Jobs(ctx context.Context, limit int) ([]Job, error) {
	if limit <= 0 {
		limit = math.MaxInt
	}
	return query(ctx, s.reader, scanJob, `SELECT `+jobColumns+` FROM jobs ORDER BY seq DESC LIMIT ?`, limit)
}

// CurrentJob returns a commit's latest job of one name and trust.
func (s *Store) CurrentJob(ctx context.Context, c Commit, name string, trust Trust) (Job, error) {
	return scanJob(s.reader.QueryRowContext(ctx, `SELECT `+jobColumns+` FROM jobs WHERE current AND repository_id = ? AND head_sha = ? AND name = ? AND trust = ?`,
		c.RepositoryID, c.HeadSHA, name, trust).Scan)
}

// CurrentJobs returns a commit's latest job of each name and trust, oldest first.
func (s *Store) CurrentJobs(ctx context.Context, c Commit) ([]Job, error) {
	return currentJobs(ctx, s.reader, c, "")
}

func currentJobs(ctx context.Context, q querier, c Commit, locking string) ([]Job, error) {
	return query(ctx, q, scanJob, `SELECT `+jobColumns+` FROM jobs WHERE current AND repository_id = ? AND head_sha = ? ORDER BY seq`+locking, c.RepositoryID, c.HeadSHA)
}

// Busy returns one trigger for each repository of an installation that has unfinished native jobs.
func (s *Store) Busy(ctx context.Context, installation int64) ([]Trigger, error) {
	return query(ctx, s.reader, scanTrigger, `SELECT trigger_json FROM jobs WHERE seq IN (
		SELECT max(seq) FROM jobs WHERE state != 'completed' AND installation_id = ? AND`+native+`GROUP BY repository_id) ORDER BY repository_id`, installation)
}

func scanTrigger(scan scanner) (t Trigger, err error) {
	err = scan(asJSON(&t))
	return t, err
}
