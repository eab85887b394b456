package jobfile

import (
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Handed is what control gives a job that runs in another process, in place of what that one's configuration says.
type Handed struct {
	Credentials credential.Set
	// Ceiling is control's egress.ceiling, and GitHub its github.url, where the preset git leads.
	Ceiling policy.Policy
	GitHub  string
	// Limits hold beside the worker's own.
	Limits RecordLimits
}

// RecordLimits are those of the operator's limits that bound what a worker adds to a job's record.
type RecordLimits struct {
	Artifacts     units.Size `json:"artifacts"`
	Console       units.Size `json:"console"`
	NetworkEvents int        `json:"network_events"`
	Processes     int        `json:"processes"`
}

// Under returns the lower of each.
func (l RecordLimits) Under(o RecordLimits) RecordLimits {
	return RecordLimits{min(l.Artifacts, o.Artifacts), min(l.Console, o.Console), min(l.NetworkEvents, o.NetworkEvents), min(l.Processes, o.Processes)}
}
