package github

import (
	"errors"
	"time"
)

// Scope is where runners are registered: an organisation, or one repository.
type Scope struct {
	Installation int64
	// Name is "org" or "owner/name". RepositoryID is 0 for an organisation.
	Name         string
	RepositoryID int64
}

// Group is a runner group. A repository has only one, which is for itself.
type Group struct {
	ID   int64
	Name string
	// AllowsPublic says that a public repository can use it, if that is among those that it is for.
	AllowsPublic bool
	// Selected says that it is only for Repositories, and not for all of the organisation's.
	Selected     bool
	Repositories []Listed
}

// Runner is a registration.
type Runner struct {
	ID           int64
	Name         string
	Online, Busy bool
}

// JIT is a just-in-time configuration: it lets one runner take one job.
type JIT struct {
	RunnerID int64
	// Encoded holds the runner's private key. It goes to one VM, and never into a log, a record or the database.
	Encoded string
}

// ErrBusy reports a runner that GitHub will not remove, because it has a job.
var ErrBusy = errors.New("the runner has a job")

// JobStatus is where a workflow job is in its life.
type JobStatus string

// Only a JobQueued job wants a runner. GitHub has further kinds of waiting, which are all taken as JobWaiting.
const (
	JobWaiting    JobStatus = "waiting"
	JobQueued     JobStatus = "queued"
	JobInProgress JobStatus = "in_progress"
	JobCompleted  JobStatus = "completed"
)

// WorkflowJob is one job of a workflow run. Its names and labels are a stranger's text.
type WorkflowJob struct {
	Repository Repository
	ID, RunID  int64
	RunAttempt int
	Name       string
	Workflow   string
	HeadSHA    string
	Labels     []string
	Status     JobStatus
	// Conclusion is GitHub's word, such as "success", once the job is completed.
	Conclusion string
	// RunnerID is 0 until a runner has the job.
	RunnerID   int64
	RunnerName string
	Created    time.Time
}

// Actor is an account. Only the ID identifies it.
type Actor struct {
	ID    int64  `json:"id"`
	Login string `json:"login"`
}

// WorkflowRun is one attempt at a run.
type WorkflowRun struct {
	ID      int64
	Attempt int
	// Name is the workflow's, and Path its file.
	Name, Path string
	// Event is what triggered it, such as "pull_request".
	Event               string
	HeadSHA, HeadBranch string
	// PullRequest is 0 where GitHub names none, as for a fork's.
	PullRequest            int
	Actor, TriggeringActor Actor
	// Fork says that the head is in another repository, or in one that has been deleted.
	Fork           bool
	HeadRepository string
	// Public says that the repository in which it runs may be.
	Public bool
}

// Download is a release of GitHub's runner.
type Download struct {
	Version, URL string
	// SHA256 is in hex, and empty where GitHub gives none.
	SHA256 string
	// Token, which GitHub Enterprise Server may give, is to be sent to URL.
	Token string
}

// Deprecation says when a version of the runner stops working. A zero time is not known yet.
type Deprecation struct{ Registration, Runtime time.Time }

// Domains are the names that GitHub lists for Actions. Any of them can be a wildcard.
type Domains struct{ Actions, Inbound []string }
