package api

import (
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// JobList is a page of jobs, newest first.
type JobList struct {
	Jobs []JobSummary `json:"jobs"`
	// Next is the cursor of the next page, if there is one.
	Next string `json:"next,omitempty"`
}

// JobSummary is a job as it is now, whichever attempt was asked for.
type JobSummary struct {
	ID    string      `json:"id"`
	Name  string      `json:"name"`
	State store.State `json:"state"`
	// Conclusion and Cause are absent until the job has completed.
	Conclusion event.Conclusion `json:"conclusion,omitempty"`
	Cause      event.Cause      `json:"cause,omitempty"`
	// Waiting says why a queued job has not started.
	Waiting string `json:"waiting,omitempty"`
	// Cancelling says that a running job has been told to stop.
	Cancelling  bool          `json:"cancelling,omitempty"`
	Event       jobfile.Event `json:"event"`
	Repository  string        `json:"repository"`
	PullRequest int           `json:"pull_request,omitempty"`
	Branch      string        `json:"branch,omitempty"`
	Tag         string        `json:"tag,omitempty"`
	HeadSHA     string        `json:"head_sha"`
	Author      event.Account `json:"author"`
	Trust       store.Trust   `json:"trust"`
	// Attempt is the latest. It is 0 for a job that has not run.
	Attempt    int       `json:"attempt"`
	CreatedAt  time.Time `json:"created_at"`
	StartedAt  time.Time `json:"started_at,omitzero"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
	// Actions is set for a job of GitHub Actions. Such a job has a FinishedAt once its VM is gone, and is running until GitHub concludes it.
	Actions *event.Actions `json:"actions,omitempty"`
}

// Job is one job, with one of its attempts in full.
type Job struct {
	JobSummary
	// Now is the host's clock, by which a page measures what is still running.
	Now        time.Time `json:"now"`
	BaseSHA    string    `json:"base_sha,omitempty"`
	BaseBranch string    `json:"base_branch,omitempty"`
	PolicyHash string    `json:"policy_hash"`
	Needs      []string  `json:"needs"`
	// ReplacedBy is the job that has since run for the same commit and name.
	ReplacedBy string   `json:"replaced_by,omitempty"`
	Notes      []string `json:"notes"`
	Rights     *Rights  `json:"rights,omitempty"`
	// Asks is what an approval would grant.
	Asks  *Ask  `json:"asks,omitempty"`
	Links Links `json:"links"`
	May   May   `json:"may"`
	// Attempts has the numbers of those that have a record, oldest first.
	Attempts []int `json:"attempts"`
	// Shown is the attempt that was asked for, or else the latest.
	Shown Attempt `json:"shown"`
}

// Rights is what a job was granted. An anonymous caller gets neither Image nor Egress, which can name the operator's own hosts.
type Rights struct {
	Image       string `json:"image,omitempty"`
	CPUs        int    `json:"cpus"`
	MemoryBytes int64  `json:"memory_bytes"`
	DiskBytes   int64  `json:"disk_bytes"`
	TimeoutMS   int64  `json:"timeout_ms"`
	// Egress sums up its rules and presets in a line.
	Egress string `json:"egress,omitempty"`
}

// Ask is what an approval would grant, for this commit alone.
type Ask struct {
	// PolicyHash is what a request to approve must name.
	PolicyHash string   `json:"policy_hash"`
	Difference []string `json:"difference"`
}

// Links lead to GitHub. They are empty for a record that belongs to no repository.
type Links struct {
	Repository  string `json:"repository"`
	Commit      string `json:"commit"`
	PullRequest string `json:"pull_request,omitempty"`
	Check       string `json:"check,omitempty"`
	// Actions is the job's own page, if it is one of GitHub Actions.
	Actions string `json:"actions,omitempty"`
}

// May is what the caller may do with the job, as it is now.
type May struct {
	// Inspect covers the console, artifacts, events, processes, record and findings.
	Inspect bool `json:"inspect"`
	Cancel  bool `json:"cancel"`
	Retry   bool `json:"retry"`
	Approve bool `json:"approve"`
}

// Attempt is one run of a job.
type Attempt struct {
	Number int `json:"number"`
	// Outcome is absent until the attempt has ended. Headline says it in a line.
	Outcome  *event.Outcome `json:"outcome,omitempty"`
	Headline string         `json:"headline"`
	Approver *event.Account `json:"approver,omitempty"`
	Machine  *Machine       `json:"machine,omitempty"`
	// Phases begins with "queued". The steps lie within the phase "steps".
	Phases []Phase `json:"phases"`
	Steps  []Step  `json:"steps"`
	// Remarks tell, a line each, of the cache, dropped packets and the limits that were reached.
	Remarks []string      `json:"remarks"`
	Network NetworkTotals `json:"network"`
	// Artifacts is absent unless some were kept.
	Artifacts *ArtifactTotals `json:"artifacts,omitempty"`
	// LogLack says why the log of an Actions job is missing, or not whole.
	LogLack string `json:"log_lack,omitempty"`
	// TornDown says that the host confirmed the VM's removal. It is absent until that is known.
	TornDown *bool `json:"torn_down,omitempty"`
	// Seal is the digest of the record's seal, once it has one.
	Seal string `json:"seal,omitempty"`
	// Removed has the parts of the record that retention has taken.
	Removed []ledger.Part `json:"removed"`
}

// Machine is the VM that an attempt got. An anonymous caller gets its size and start alone.
type Machine struct {
	CPUs      int         `json:"cpus"`
	MemoryMiB int64       `json:"memory_mib"`
	Start     event.Start `json:"start,omitempty"`
	ID        string      `json:"id,omitempty"`
	Backend   string      `json:"backend,omitempty"`
	Version   string      `json:"version,omitempty"`
	Emulated  bool        `json:"emulated,omitempty"`
	Kernel    string      `json:"kernel,omitempty"`
	Image     string      `json:"image,omitempty"`
}

// PhaseQueued is the wait before an attempt.
const PhaseQueued event.PhaseName = "queued"

// Phase is a stretch of an attempt. One that is Running has the length that it has so far.
type Phase struct {
	Name       event.PhaseName `json:"name"`
	StartedAt  time.Time       `json:"started_at"`
	DurationMS int64           `json:"duration_ms"`
	Running    bool            `json:"running,omitempty"`
}

// Step is one step. Its State is pending, running, skipped or a conclusion.
type Step struct {
	// Index counts from 0.
	Index      int              `json:"index"`
	Name       string           `json:"name"`
	State      report.StepState `json:"state"`
	ExitCode   *int             `json:"exit_code,omitempty"`
	StartedAt  time.Time        `json:"started_at,omitzero"`
	DurationMS int64            `json:"duration_ms"`
	// FirstLine is the line of the step's heading, by the host's word. It is absent if the
	// step has not begun, the log was cut before it, or the record is from before this was kept.
	FirstLine int64 `json:"first_line,omitempty"`
}

// ArtifactTotals describes the archive. Files is the guest's count.
type ArtifactTotals struct {
	Files  int    `json:"files"`
	Bytes  int64  `json:"bytes"`
	SHA256 string `json:"sha256"`
}

// Approval is the body of a request to approve.
type Approval struct {
	// PolicyHash is that of the Ask that the person saw.
	PolicyHash string `json:"policy_hash"`
}

// Done answers a request to cancel, retry or approve.
type Done struct {
	Message string     `json:"message"`
	Job     JobSummary `json:"job"`
}
