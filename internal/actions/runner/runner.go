// Package runner runs GitHub's runner program in a VM, for one job.
//
// The job is root beside that program. So whatever a VM says is a hint, and GitHub's API is the authority.
package runner

import (
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

// Terms are what every job of a pool gets. They are fixed before GitHub chooses the job.
type Terms struct {
	Pool string
	// Rights has the image, the size and the network. Its Timeout is for the caller to keep.
	Rights jobfile.Rights
	// Service has the hosts of GitHub's that the runner needs. Before Admit the VM reaches only those, and afterwards those and its Rights.
	Service     policy.Policy
	Credentials []string
	// Registries are where the presets led when Private was worked out.
	Registries []preset.Registry
	// Private names what the pool has that a public repository must not get, in phrases such as "the credential deploy".
	Private []string
	// Observing says that Rights allow every public host, for now.
	Observing bool
	Program   program.Program
	// Limits, if set, are control's on a record. They hold beside the host's own.
	Limits jobfile.RecordLimits
}

// Signal is something that a VM has said, or its end. Exactly one field is set, and each comes at most once.
type Signal struct {
	// Listening says that the runner has reached GitHub and waits for a job.
	Listening bool
	// Took says that the runner has a job, and holds it back until Admit.
	Took *Hint
	// Ended is the last signal.
	Ended *End
}

// Hint says where to ask GitHub about a runner's job. It is the guest's word, checked only for its form, and may be empty.
type Hint struct {
	Repository string
	RunID      int64
	RunAttempt int
}

// Exit says why a runner is no more.
type Exit string

const (
	// Done is an exit without an error, which does not show that there was a job.
	Done Exit = "done"
	// Outdated is a runner that GitHub refuses, or tells to update itself, for its version.
	Outdated Exit = "outdated"
	// Failed is any other end of the program.
	Failed Exit = "failed"
	// Stopped is an end that the host saw or brought about: the VM died, a denial or a limit ended it, or its events could not be recorded.
	Stopped Exit = "stopped"
	// Lost is a runner whose worker has gone silent. It is control's word, and never a VM's.
	Lost Exit = "lost"
)

// End is how a runner ended.
type End struct {
	Exit Exit
	// Message says why, for the operator, in bounded and inert text. It can quote the guest.
	Message string
	// Outcome is set for Stopped and Lost. It is the job's, whatever GitHub concludes.
	Outcome *event.Outcome
}
