package event

import "time"

// Job opens a record: which job this is, who caused it, and under what policy. Control writes it.
type Job struct {
	ID string `json:"id"`
	// Attempt counts from 1. It is 0 for a job that ended without running.
	Attempt int       `json:"attempt"`
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	// Delivery is GitHub's GUID of the delivery that made the job, and DeliverySHA256 the hash of its body.
	// Command is set instead where an operator's command made it.
	Delivery       string `json:"delivery,omitempty"`
	DeliverySHA256 string `json:"delivery_sha256,omitempty"`
	Command        string `json:"command,omitempty"`

	Trigger      string `json:"trigger"`
	Repository   string `json:"repository"`
	RepositoryID int64  `json:"repository_id"`
	Commit       string `json:"commit"`
	BaseCommit   string `json:"base_commit,omitempty"`
	// MergedInto is the commit that Commit was merged into for the checkout, if it was.
	MergedInto  string `json:"merged_into,omitempty"`
	PullRequest int    `json:"pull_request,omitempty"`
	Branch      string `json:"branch,omitempty"`
	Tag         string `json:"tag,omitempty"`

	Author Account `json:"author"`
	Trust  string  `json:"trust"`
	// Grantor is who approved that the job differs from the default branch's, as in its rights.
	// Approver is who approved running a fork's commit at all, or where that was not needed, the Grantor.
	Approver *Account `json:"approver,omitempty"`
	Grantor  *Account `json:"grantor,omitempty"`
	// Policy is the digest of what the job was granted, and Rules are the hosts that this allows.
	Policy string   `json:"policy"`
	Rules  []string `json:"rules,omitempty"`
	// Earlier has the digests of the seals of the job's earlier attempts.
	Earlier []string `json:"earlier,omitempty"`
	// Worker names the one that ran the attempt, unless that was inside control's own process.
	// Node is the id of the fleet's control node that wrote the record.
	Worker string `json:"worker,omitempty"`
	Node   string `json:"node,omitempty"`
	// Actions is set for a job of GitHub Actions, which a pool's runner took.
	Actions *Actions `json:"actions,omitempty"`
	// Sandbox is set for a sandbox, which has no repository on GitHub and no author.
	Sandbox *Sandbox `json:"sandbox,omitempty"`
}

// Account is one on GitHub. Only the ID identifies it, and 0 stands for the operator.
type Account struct {
	ID    int64  `json:"id"`
	Login string `json:"login,omitempty"`
}

// Teardown closes a record, after the outcome.
type Teardown struct {
	// Confirmed says that the host saw the VM's process end, and removed all that it had made for the job.
	Confirmed bool   `json:"confirmed"`
	Error     string `json:"error,omitempty"`
}

// Usage is what the host measured of the VM during the IntervalMS before the event.
type Usage struct {
	IntervalMS int64 `json:"interval_ms"`
	// CPUMS is the processor time of all its CPUs and of the VMM's own threads together.
	CPUMS int64 `json:"cpu_ms"`
}

// GuestClaim is what the guest says of itself. The job is root there, so it can forge or hide any of this.
type GuestClaim struct {
	Method    Gathering `json:"method,omitempty"`
	Processes []Process `json:"processes,omitempty"`
	// Missed counts programs that were seen to start, but which there was no time or room to describe. There can have been more.
	Missed int64 `json:"missed,omitempty"`
}

// Gathering is how a guest learns of the programs that start in it.
type Gathering string

const (
	// ByConnector is the kernel's notice of each one.
	ByConnector Gathering = "connector"
	// ByPolling is a look at /proc now and then, which does not see most of the short-lived.
	ByPolling Gathering = "polling"
)

// ProcessesLimit is the Setting of the Limit after which no more programs are recorded.
const ProcessesLimit = "limits.processes"

// Process is a program that was started in the guest.
type Process struct {
	// ID counts the job's programs from 1. Parent is the lower ID of the one that started it, or that it
	// replaced under the same PID. It is 0 for a step's own, and where that is not known.
	ID     int64 `json:"id"`
	Parent int64 `json:"parent,omitempty"`
	PID    int   `json:"pid"`
	UID    int   `json:"uid"`
	// Command is masked, and has control characters and invalid bytes spelled out. Cut says that it is only the start.
	Command []string `json:"command"`
	Cut     bool     `json:"cut,omitempty"`
}
