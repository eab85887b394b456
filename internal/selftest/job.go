package selftest

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/jobs"
)

// maxOutput bounds what is kept of each step.
const maxOutput = 1 << 20

// prelude lets a step go on after a refusal.
const prelude = "set +e +o pipefail\nexec 2>&1\n"

type stepName string

// step is a script, and what the host does while the job waits before and after it.
type step struct {
	name          stepName
	script        string
	before, after func(vmm)
}

// job is the host's record of one.
type job struct {
	name    string
	vmm     vmm
	outcome event.Outcome
	// complete says that the last step finished.
	complete bool

	mu      sync.Mutex
	current stepName
	output  map[stepName]string
	exits   map[stepName]int
	console string
	events  []event.Event
}

func (j *job) run(ctx context.Context, host *machine.Host, spec jobfile.Spec, source machine.Source, steps ...step) {
	j.output, j.exits = map[stepName]string{}, map[stepName]int{}
	for _, s := range steps {
		spec.Work.Steps = append(spec.Work.Steps, jobfile.Step{Name: string(s.name), Run: prelude + s.script, When: jobfile.Always})
	}
	// These three events come from the goroutine that sends the steps, so the job waits for the host.
	j.outcome = jobs.Execute(ctx, host, spec, source, func(e event.Event) error {
		j.record(e, steps)
		switch {
		case e.Machine != nil:
			j.vmm = findVMM(host, e.Machine.ID)
		case e.StepStarted != nil && steps[e.StepStarted.Index].before != nil:
			steps[e.StepStarted.Index].before(j.vmm)
		case e.StepFinished != nil && steps[e.StepFinished.Index].after != nil:
			steps[e.StepFinished.Index].after(j.vmm)
		}
		return nil
	})
	j.complete = j.finished(steps[len(steps)-1].name)
}

func (j *job) record(e event.Event, steps []step) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case e.StepStarted != nil:
		j.current = steps[e.StepStarted.Index].name
	case e.StepFinished != nil:
		j.exits[j.current] = e.StepFinished.ExitCode
	case e.Output != nil:
		if len(j.output[j.current]) < maxOutput {
			j.output[j.current] += string(e.Output.Data)
		}
	case e.Console != nil:
		j.console = string(e.Console.Data)
	default:
		j.events = append(j.events, e)
	}
}

func (j *job) finished(name stepName) bool {
	_, ok := j.exits[name]
	return ok
}

func (j *job) printed(name stepName, word string) bool { return strings.Contains(j.output[name], word) }

// recorded reports whether the host wrote such an event.
func (j *job) recorded(match func(event.Event) bool) bool {
	return slices.ContainsFunc(j.events, match)
}

// everything returns all that the job printed, and its record.
func (j *job) everything() string {
	record, _ := json.Marshal(j.events)
	all := j.console + j.outcome.Message + string(record)
	for _, output := range j.output {
		all += output
	}
	return all
}
