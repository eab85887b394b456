package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/jobs"
)

// observed is what a job's events say of its VM.
type observed struct {
	mu        sync.Mutex
	machine   event.Machine
	step      int
	processes []event.Process
	// stepOf has the step during which each process was told of, counted from 1.
	stepOf  []int
	methods []event.Gathering
	missed  int64
	usage   event.Usage
	output  strings.Builder
}

func (o *observed) add(e event.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case e.Machine != nil:
		o.machine = *e.Machine
	case e.StepStarted != nil:
		o.step = e.StepStarted.Index + 1
	case e.StepFinished != nil:
		o.step = 0
	case e.Output != nil:
		o.output.Write(e.Output.Data)
	case e.Usage != nil:
		o.usage = event.Usage{IntervalMS: o.usage.IntervalMS + e.Usage.IntervalMS, CPUMS: o.usage.CPUMS + e.Usage.CPUMS}
	case e.GuestClaim != nil:
		o.processes, o.stepOf = append(o.processes, e.GuestClaim.Processes...), append(o.stepOf, slices.Repeat([]int{o.step}, len(e.GuestClaim.Processes))...)
		o.methods, o.missed = slices.Compact(append(o.methods, e.GuestClaim.Method)), o.missed+e.GuestClaim.Missed
	}
}

// lineage describes the last program whose command starts so: its step, its user, and the names from its step's own down to it.
func (o *observed) lineage(command string) string {
	for _, p := range slices.Backward(o.processes) {
		if !strings.HasPrefix(strings.Join(p.Command, " "), command) {
			continue
		}
		names := p.Command[0]
		for parent := p.Parent; parent != 0; parent = o.processes[parent-1].Parent {
			names = o.processes[parent-1].Command[0] + " > " + names
		}
		return fmt.Sprintf("step %d, uid %d: %s", o.stepOf[p.ID-1], p.UID, strings.ReplaceAll(names, "/usr/bin/", ""))
	}
	return "none"
}

func observe(ctx context.Context, t testing.TB, host *machine.Host, sink event.Sink, steps ...jobfile.Step) event.Outcome {
	spec := jobfile.Spec{Work: jobfile.Work{Steps: steps}, Rights: host.Config.Jobs.Defaults}
	files := must.Get(source.OpenCheckout(ctx, t.TempDir(), units.MiB)).Files
	return jobs.Execute(ctx, host, spec, machine.Source{Files: files}, sink)
}

func TestProcessTreeAndUsage(t *testing.T) {
	full(t)
	s := newSite(t, "", "")
	host := s.host()
	check := s.leakCheck()
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	var o observed
	began := time.Now()
	outcome := observe(ctx, t, host, func(e event.Event) error {
		if o.add(e); e.GuestClaim != nil && o.lineage("sleep 3600") != "none" {
			kill() // the step never ends, so this came while it ran
		}
		return nil
	},
		// Each cat meets the step at its first pipe, and then waits at the second for good.
		jobfile.Step{Run: `
			export ONLY_IN_ENV=never-recorded
			mkfifo nested hostile go daemon never
			( ( dash -c 'cat nested never; :'; : ); : ) &
			( setsid dash -c 'read _ <go; cat daemon never; :' & )
			dash -c 'cat hostile never; :' $'\e]0;title\a\xff\n{"finished":{}}' '' "$(printf '%9000s' | tr ' ' '<')" &
			: >nested; : >hostile
			for i in {1..20}; do /bin/true short $i; done
			for ((i = 0; i < 10000; i++)); do :; done`},
		jobfile.Step{Run: "echo >go; : >daemon", Timeout: time.Hour},
		jobfile.Step{Run: "sleep 3600; :", User: "65534"})
	took := time.Since(began)
	must.Equal(t, "conclusion: "+outcome.Message+o.output.String(), outcome.Conclusion, event.Cancelled)
	check()

	must.Equal(t, "how", fmt.Sprint(o.methods), "[connector]")
	must.Equal(t, "through forks that never exec", o.lineage("cat nested"), "step 1, uid 0: bash > dash > cat")
	// setsid can become dash before its own command line is read.
	must.Equal(t, "a daemon's child", strings.Replace(o.lineage("cat daemon"), "dash > dash", "setsid > dash", 1), "step 2, uid 0: bash > setsid > dash > cat")
	must.Equal(t, "in a VM that was killed", o.lineage("sleep 3600"), "step 3, uid 65534: bash > sleep")
	short, all := 0, fmt.Sprint(o.processes)
	for _, p := range o.processes {
		if strings.HasSuffix(p.Command[0], "true") {
			short++
		}
	}
	t.Logf("%d of 20 short-lived programs were described, and %d were missed in all", short, o.missed)
	must.Equal(t, "each short-lived program is described or counted", short > 0 && short <= 20 && int64(short)+o.missed >= 20, true)
	must.Contain(t, all, `[dash -c cat hostile never; : \x1b]0;title\x07\xff\n{"finished":{}}  <<<`, "<<<] true}")
	must.Lack(t, all, "never-recorded", strings.Repeat("<", 200))

	t.Logf("usage: %+v in %s", o.usage, took)
	if u := o.usage; u.CPUMS < 10 || u.IntervalMS > took.Milliseconds() || u.CPUMS > u.IntervalMS*3/2 {
		t.Errorf("one CPU used %+v during a job of %s", u, took)
	}
	must.Equal(t, "the agent", o.machine.Agent, fmt.Sprintf("sha256:%x", sha256.Sum256(must.Get(os.ReadFile(must.Get(machine.FindAgent()))))))
	must.Equal(t, "the modules", o.machine.Modules, must.Get(machine.Images(host.Config).Get("default")).Modules.Digest)
}

// BenchmarkProcessTree runs a job that does nothing but start programs, with and without a watch on them.
// The agent's share is of the step's time, by the guest's own scheduler.
func BenchmarkProcessTree(b *testing.B) {
	if backend == "" {
		b.Skip("boots VMs; run it with scripts/vm-tests.sh")
	}
	const programs = 200
	script := fmt.Sprintf(`
		agent() { sum=0; for task in /proc/1/task/*; do read -r ns _ <$task/schedstat; sum=$((sum + ns / 1000)); done; }
		agent; before=$sum began=${EPOCHREALTIME/./}
		for i in {1..%d}; do /bin/true $i; done
		agent; echo $((sum - before)) $((${EPOCHREALTIME/./} - began))`, programs)
	c := must.Get(config.Parse("firebreak.yml", "/", fmt.Appendf(nil,
		"state_dir: %s\nvm: {backend: %s}\njobs: {defaults: {memory: 512MiB, disk: 256MiB}}", b.TempDir(), backend)))
	host := must.Get(machine.NewHost(b.Context(), c, nil))
	for _, setting := range []struct{ cpus, processes int }{{1, 0}, {1, 10_000}, {2, 0}, {2, 10_000}} {
		d := &c.Jobs.Defaults
		d.CPUs, c.Limits.Processes = setting.cpus, setting.processes
		must.Do(b, host.Snapshot(b.Context(), machine.Shape{Image: d.Image, CPUs: d.CPUs, Memory: d.Memory, Disk: d.Disk}))
		b.Run(fmt.Sprintf("cpus=%d/processes=%d", setting.cpus, setting.processes), func(b *testing.B) {
			var agentMicros, stepMicros, whole float64
			for b.Loop() {
				var o observed
				outcome := observe(b.Context(), b, host, func(e event.Event) error { o.add(e); return nil }, jobfile.Step{Run: script})
				must.Equal(b, outcome.Message, outcome.Conclusion, event.Success)
				var agent, step float64
				must.Get(fmt.Sscan(o.output.String(), &agent, &step))
				agentMicros, stepMicros = agentMicros+agent, stepMicros+step
				whole += float64(strings.Count(fmt.Sprint(o.processes), "[/bin/true "))
			}
			b.ReportMetric(stepMicros/1000/programs/float64(b.N), "ms/program")
			b.ReportMetric(100*agentMicros/stepMicros, "%agent")
			b.ReportMetric(100*whole/programs/float64(b.N), "%described")
		})
	}
}
