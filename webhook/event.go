package webhook

import "time"

// Event is what Firebreak reads of a payload. Fields that the payload lacks are zero.
// At most one of the pointers is set, according to the event's name.
type Event struct {
	Action       string
	Installation int64
	Repository   Repository
	Sender       User

	PullRequest *PullRequest
	Push        *Push
	MergeGroup  *MergeGroup
	// Check is set for "check_run" and "check_suite".
	Check       *Check
	WorkflowJob *WorkflowJob
}

// Repository is the repository that an event is about. For a pull request it is the base.
type Repository struct {
	ID            int64      `json:"id"`
	FullName      string     `json:"full_name"`
	DefaultBranch string     `json:"default_branch"`
	Visibility    Visibility `json:"visibility"`
}

// Visibility says who can see a repository.
type Visibility string

// Public is the one visibility that needs no account. An "internal" repository is its enterprise's alone.
const Public Visibility = "public"

// User is an account. Only the ID identifies it: a login can change hands.
type User struct {
	ID    int64  `json:"id"`
	Login string `json:"login"`
}

// PullRequest describes a pull request. Its author chooses both branch names.
type PullRequest struct {
	Number              int
	HeadSHA, HeadBranch string
	BaseSHA, BaseBranch string
	// Fork is true if the head is in another repository, or in one that has been deleted.
	Fork                  bool
	Author                User
	Draft, Closed, Merged bool
	// BaseChanged tells an "edited" event that matters from one about the title or the text.
	BaseChanged bool
	Updated     time.Time
}

// Push is a change of a branch or a tag.
type Push struct {
	// Ref is the full name, such as refs/heads/main.
	Ref string
	// Before is empty for a new ref, and Commit for a deleted one. Commit is never a tag's own object.
	Before, Commit string
}

// MergeGroup is a commit that the merge queue has made. Both refs are full names.
type MergeGroup struct {
	HeadSHA string `json:"head_sha"`
	HeadRef string `json:"head_ref"`
	BaseSHA string `json:"base_sha"`
	BaseRef string `json:"base_ref"`
}

// Check is a check run, or a suite, which has no ExternalID. The pull requests
// that GitHub lists with it are left out: for a fork's there are none.
type Check struct {
	App        int64
	HeadSHA    string
	ExternalID string
	// Button is the identifier of the action that was requested.
	Button string
}

// WorkflowJob is a job of GitHub Actions. Whoever wrote the workflow chooses its names and labels.
type WorkflowJob struct {
	ID         int64    `json:"id"`
	RunID      int64    `json:"run_id"`
	RunAttempt int      `json:"run_attempt"`
	Name       string   `json:"name"`
	Workflow   string   `json:"workflow_name"`
	HeadSHA    string   `json:"head_sha"`
	Labels     []string `json:"labels"`
	// Status is GitHub's word, such as "queued". It can lag behind the event's action.
	Status     string `json:"status"`
	Conclusion string `json:"conclusion"`
	// RunnerID and RunnerName mean nothing until the job is in progress, and are zero if no runner ever took it.
	RunnerID   int64     `json:"runner_id"`
	RunnerName string    `json:"runner_name"`
	Created    time.Time `json:"created_at"`
}
