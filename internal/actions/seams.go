// Package actions keeps pools of GitHub Actions runners, each in a VM of its own and for one job.
//
// GitHub chooses which job a runner gets. So a runner has its pool's terms, whichever job caused
// its boot, and its record names the job that GitHub reports for it.
package actions

import (
	"context"
	"errors"

	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
)

// Target is a pool with what GitHub says of its scope and group at present.
type Target struct {
	config.Pool
	Scope github.Scope
	Group github.Group
}

// Policy says what a pool's runners get.
type Policy interface {
	// Terms can ask GitHub or download the program, but is quick when it has lately. An error is why the pool may start no runner.
	Terms(context.Context, Target) (runner.Terms, error)
	// Admit returns why a job may not run on a runner that has these terms, or nil.
	Admit(Target, runner.Terms, Job) error
	// Outdated tells it that GitHub has refused a version, so that Terms looks for a newer one.
	Outdated(version string)
}

// Room shares the workers' hosts between pools and native jobs.
type Room interface {
	// Reserve does not wait for room. Without any, it returns nil, and lacks says in a sentence what is short.
	// spare marks a runner that no queued job is waiting for, which goes after all else.
	Reserve(t runner.Terms, spare bool) (_ Place, lacks string)
	// Wanted reports whether native jobs are waiting for room on every host.
	Wanted() bool
}

// Place is one runner's room on one host. Only Boot and Release can wait.
type Place interface {
	// Worker is empty for the one in this process.
	Worker() string
	// Terms are the pool's, with the program and the registries that this host has.
	Terms() runner.Terms
	// Boot returns a VM that has the program, and neither a network nor a configuration. After an error nothing is left.
	Boot(context.Context, event.Sink) (Machine, error)
	// Wanted reports whether a native job is waiting for room on this host.
	Wanted() bool
	// Leaving reports whether the host takes no more jobs.
	Leaving() bool
	// Gone reports whether the worker has left. It can be asked after Release.
	Gone() bool
	// Condemn has hosts with this version of the program go last, on this worker's word and until it leaves.
	Condemn(version string)
	Release()
}

// ErrLost is what Destroy returns for a VM whose worker went before it had sent the last event.
var ErrLost = errors.New("the runner's worker was lost")

// Machine is one runner's VM. It lives until Destroy, whatever becomes of the contexts that it was given.
type Machine interface {
	// Start returns once the program has been handed its configuration.
	Start(context.Context, github.JIT) error
	// Signals never has to be read, and is closed after Ended.
	Signals() <-chan runner.Signal
	// Admit opens the pool's network and lets the job begin. It does not wait, and may come before Took.
	Admit()
	// Destroy is safe to repeat. When it returns, the VM's last event has been emitted.
	Destroy() error
}

// Job is what GitHub reports for a runner.
type Job struct {
	github.WorkflowJob
	Run github.WorkflowRun
}

// Records keeps what runners' VMs did.
type Records interface {
	// Begin is called before a boot, and does no I/O.
	Begin(_ Target, _ runner.Terms, worker string) Record
}

// Record is one runner's. It holds events in memory, up to a bound, until it knows the job.
type Record interface {
	// Add is the VM's event.Sink.
	Add(event.Event) error
	// Name makes the record durable under its job. After an error it can be called again, and the job must not be admitted.
	Name(context.Context, github.Runner, Job) error
	// Job returns the id of its job, once it has one.
	Job() string
	// Stops delivers an outcome if the job is to be ended: an operator has cancelled it, or its record is lost.
	Stops() <-chan event.Outcome
	// Close is called once, after the VM is destroyed. It can take minutes: it waits for GitHub's conclusion, and fetches
	// the log. When ctx ends it does without both. It keeps nothing of a runner that was neither named nor Used.
	Close(context.Context, Ending) error
}

// Ending is how a runner's life ended.
type Ending struct {
	Runner github.Runner
	// Used says that the runner had a job, or may have, even if GitHub never said which.
	Used bool
	// Outcome is set where the host ended the job, or saw its VM die. Otherwise GitHub's conclusion counts.
	Outcome  *event.Outcome
	Teardown event.Teardown
	// Lost says that some of the VM's events may never have come.
	Lost bool
}
