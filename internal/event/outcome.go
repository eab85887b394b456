package event

// Conclusion is how a job ended.
type Conclusion string

// The conclusions. Failure is the job's doing; Error is the runner's.
const (
	Success   Conclusion = "success"
	Failure   Conclusion = "failure"
	TimedOut  Conclusion = "timed_out"
	Cancelled Conclusion = "cancelled"
	Error     Conclusion = "error"
	// Skipped and ActionRequired are decided by control, never by a VM.
	Skipped        Conclusion = "skipped"
	ActionRequired Conclusion = "action_required"
)

// Cause says what brought a conclusion about. People build retry rules on these, so they are few.
type Cause string

// The causes.
const (
	CauseExitStatus  Cause = "exit_status"
	CauseOutOfMemory Cause = "out_of_memory"
	CauseDiskFull    Cause = "disk_full"
	CauseTimeout     Cause = "timeout"
	CauseCancelled   Cause = "cancelled"
	CauseJobFile     Cause = "job_file"
	CauseLimit       Cause = "limit"
	CauseKernelPanic Cause = "kernel_panic"
	CauseVMLost      Cause = "vm_lost"
	CauseSetup       Cause = "setup"
	CauseSource      Cause = "source"
	CauseRecord      Cause = "record"
	CauseInterrupted Cause = "interrupted"
	CauseImage       Cause = "image"
	CauseCheckout    Cause = "checkout"
	CauseConflict    Cause = "merge_conflict"
	CauseSuperseded  Cause = "superseded"
	CauseNeeds       Cause = "needs"
	CauseFilter      Cause = "filter"
	CauseApproval    Cause = "approval"
	CauseRemoved     Cause = "removed"
	CauseDenied      Cause = "egress_denied"
	CausePreset      Cause = "preset"
	CauseRefused     Cause = "refused"
	CauseUnreported  Cause = "unreported"
	CauseService     Cause = "service"
	CauseIdle        Cause = "idle"
)

// Outcome is a job's final status. Only a Teardown can follow it.
type Outcome struct {
	Conclusion Conclusion `json:"conclusion"`
	Cause      Cause      `json:"cause,omitempty"`
	// ExitCode is that of the step that failed, where one did.
	ExitCode int    `json:"exit_code"`
	Message  string `json:"message,omitempty"`
}

// Fault returns the outcome of a job that the runner failed.
func Fault(cause Cause, message string) Outcome {
	return Outcome{Conclusion: Error, Cause: cause, Message: message}
}

// Stop is a cause for a context's end that gives the outcome of the job that it ends.
type Stop struct{ Outcome Outcome }

func (s Stop) Error() string { return s.Outcome.Message }

// StopWith returns a Stop.
func StopWith(conclusion Conclusion, cause Cause, message string) Stop {
	return Stop{Outcome{Conclusion: conclusion, Cause: cause, Message: message}}
}
