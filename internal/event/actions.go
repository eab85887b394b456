package event

// Actions is what GitHub reported of the workflow job that it gave to a pool's runner.
type Actions struct {
	Pool     string `json:"pool"`
	Runner   string `json:"runner"`
	RunnerID int64  `json:"runner_id"`
	// Program is the version of GitHub's runner, and ProgramDigest the digest of its archive.
	Program       string `json:"program"`
	ProgramDigest string `json:"program_digest"`
	// Service has the hosts of GitHub's that the runner could reach, beside the job's Rules.
	Service []string `json:"service,omitempty"`
	// Observing says that the pool let the job reach every public host.
	Observing bool `json:"observing,omitempty"`

	// The rest is left out where GitHub never said which job the runner took.
	JobID        int64    `json:"job_id,omitempty"`
	RunID        int64    `json:"run_id,omitempty"`
	RunAttempt   int      `json:"run_attempt,omitempty"`
	Workflow     string   `json:"workflow,omitempty"`
	WorkflowPath string   `json:"workflow_path,omitempty"`
	Labels       []string `json:"labels,omitempty"`
	// Actor caused the run, and TriggeringActor this attempt at it.
	Actor           Account `json:"actor,omitzero"`
	TriggeringActor Account `json:"triggering_actor,omitzero"`
	// Fork says that the commit is in another repository, or in one that has been deleted.
	Fork           bool   `json:"fork"`
	HeadRepository string `json:"head_repository,omitempty"`
}

// Fetched follows the log of an Actions job, which the host gets from GitHub once the job has ended.
type Fetched struct {
	// Size and SHA256 are those of all that GitHub sent, of which limits.log may have kept less.
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256,omitempty"`
	// Error says why the log is missing, or not whole.
	Error string `json:"error,omitempty"`
}

// Lack says in a sentence what is missing of the log, or returns "". f may be nil.
func (f *Fetched) Lack() string {
	switch {
	case f == nil || f.Error == "":
		return ""
	case f.Size == 0:
		return "the job's log could not be had from GitHub: " + f.Error
	default:
		return "only the start of the job's log could be had from GitHub: " + f.Error
	}
}
