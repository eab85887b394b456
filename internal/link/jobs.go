package link

import (
	"encoding/json"

	"github.com/firebreak-ci/firebreak/internal/cache"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// The calls about jobs. Each that names a lease answers Stale unless the caller holds it, and each can be repeated.
var (
	// ClaimRoute waits a little for a job.
	ClaimRoute = Route[Claim, Assignment]("claim")
	// RecallRoute gives a claim's assignment again. If there was none, there will be none.
	RecallRoute   = Route[Recall, Assignment]("recall")
	ExpectedRoute = Route[None, []Shape]("expected")
	RenewRoute    = Route[Lease, Renewal]("renew")
	SourceRoute   = Download[Lease]("source")
	EventsRoute   = Route[Batch, None]("events")
	FinishRoute   = Route[Finish, None]("finish")
	ReleaseRoute  = Route[Release, None]("release")
)

// Lease is a store.Lease.
type Lease struct {
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
}

// Capacity is what a worker has for all jobs together.
type Capacity struct {
	CPUs   int        `json:"cpus"`
	Memory units.Size `json:"memory"`
}

// Claim asks for a job.
type Claim struct {
	// ID is random, for a Recall.
	ID       string   `json:"id"`
	Capacity Capacity `json:"capacity"`
	Free     Room     `json:"free"`
}

// Room is what a worker has free. One that is not busy takes a job of any size.
type Room struct {
	Busy   bool       `json:"busy"`
	Slots  int        `json:"slots"`
	CPUs   int        `json:"cpus"`
	Memory units.Size `json:"memory"`
	Disk   units.Size `json:"disk"`
}

// Recall follows a Claim whose answer did not arrive, or that the worker has stopped waiting for.
type Recall struct {
	ID string `json:"id"`
}

// Assignment is all that a worker learns of a job.
type Assignment struct {
	Lease       Lease                `json:"lease"`
	Commit      string               `json:"commit"`
	Spec        jobfile.Spec         `json:"spec"`
	CacheScope  *cache.Scope         `json:"cache_scope,omitempty"`
	Credentials Credentials          `json:"credentials,omitempty"`
	Ceiling     policy.Policy        `json:"ceiling,omitempty"`
	GitHub      string               `json:"github"`
	Limits      jobfile.RecordLimits `json:"limits"`
}

// Shape is a VM that a job will probably need soon.
type Shape struct {
	Image  string     `json:"image"`
	CPUs   int        `json:"cpus"`
	Memory units.Size `json:"memory"`
	Disk   units.Size `json:"disk"`
	Cache  units.Size `json:"cache,omitempty"`
}

// Renewal says whether the job is to be cancelled.
type Renewal struct {
	Cancel bool `json:"cancel,omitempty"`
}

// Batch is some of a job's events. Control skips those that it already has.
type Batch struct {
	Lease Lease `json:"lease"`
	// First counts the job's events before these.
	First  int64             `json:"first"`
	Events []json.RawMessage `json:"events"`
	// Inside says that, by the worker's own egress settings, one of the job's connections leads where the public cannot go.
	Inside bool `json:"inside,omitempty"`
}

// Finish gives a job's outcome.
type Finish struct {
	Lease Lease `json:"lease"`
	// Events counts all that the job has had. If control has fewer, the record is incomplete.
	Events  int64         `json:"events"`
	Outcome event.Outcome `json:"outcome"`
}

// Release says what became of a job's VM.
type Release struct {
	Lease    Lease          `json:"lease"`
	Teardown event.Teardown `json:"teardown"`
}
