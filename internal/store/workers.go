package store

import "github.com/firebreak-ci/firebreak/internal/units"

// Worker is who claims a job.
type Worker struct {
	// Name and Labels are the operator's word. The worker inside control's own process has no name.
	Name   string
	Labels []string
	// The rest is the worker's own. CPUs and Memory are what it has for all jobs together.
	Arch   string
	CPUs   int
	Memory units.Size
}
