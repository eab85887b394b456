package vms

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/jobs"
)

const checkedOut = "checked out"

// runner runs jobs as a worker does once it has taken them.
type runner struct {
	*rig
	host   *machine.Host
	start  event.Start
	app    *github.App
	mirror source.Mirror
	source machine.Source
}

// newRunner returns one all of whose jobs must start in this way.
func (r *rig) newRunner(store images.Store, image, vm string, start event.Start) *runner {
	ctx := r.b.Context()
	_, c := r.configure(store, vm)
	c.Jobs.Defaults.Image = image
	host, err := machine.Open(ctx, c, nil, func(string) {})
	must.Do(r.b, err)
	if start != event.StartCold {
		r.b.Cleanup(host.Keep(ctx, func(warning string) { fmt.Println(warning) }))
		must.Do(r.b, host.Settled(ctx))
	}

	mirrors := source.MirrorsOf(c)
	r.b.Cleanup(mirrors.Keep())
	app := must.Get(github.NewApp(c.GitHub, c.Egress.Uplink()))
	run := &runner{rig: r, host: host, start: start, app: app, mirror: mirrors.Of(r.repo.ID)}
	run.fetchNew()
	return run
}

// fetchNew puts a new commit into the mirror for the next jobs, so that no pack is ready for them.
func (r *runner) fetchNew() {
	commit := r.commit("refs/heads/other", "", checkedOut)
	url, token, err := r.app.Source(r.b.Context(), github.Repository{Installation: r.repo.Installation, ID: r.repo.ID, FullName: r.repo.FullName})
	must.Do(r.b, err)
	must.Do(r.b, r.mirror.FetchCommit(r.b.Context(), source.Remote{URL: url, Token: token}, commit, source.Head))
	r.source = machine.Source{Commit: commit, Pack: func(ctx context.Context, w io.Writer) error {
		return r.mirror.Pack(ctx, source.Want{Commit: commit}, w)
	}}
}

func (r *rig) cold(store images.Store, image string) *runner {
	return r.newRunner(store, image, "snapshots: false, spare: 0", event.StartCold)
}

func (r *rig) restored(image string) *runner {
	return r.newRunner(r.images, image, "", event.StartRestored)
}

func (r *runner) settle() {
	if r.start != event.StartCold {
		must.Do(r.b, r.host.Settled(r.b.Context()))
	}
}

// trace is what a job's events showed.
type trace struct {
	machine event.Machine
	// marks are the ends of the phases before the first step.
	marks       []ratio.Mark
	firstOutput time.Time
	output      string
	outcome     event.Outcome
}

func (t *trace) add(e event.Event) {
	switch {
	case e.Machine != nil:
		t.machine = *e.Machine
		t.marks = append(t.marks, ratio.Mark{Phase: "VM taken", At: e.Time})
	case e.Phase != nil && (e.Phase.Name == event.PhaseAttach || e.Phase.Name == event.PhaseCheckout):
		t.marks = append(t.marks, ratio.Mark{Phase: string(e.Phase.Name), At: e.Time})
	case e.Output != nil:
		if t.output == "" {
			t.firstOutput = e.Time
		}
		t.output += string(e.Output.Data)
	}
}

func (t *trace) phases() []ratio.Mark {
	return append(t.marks, ratio.Mark{Phase: "first output", At: t.firstOutput})
}

// execute runs a job of one step. Its VM lives on until afterStep returns.
func (r *runner) execute(script string, afterStep func(trace)) trace {
	var mu sync.Mutex
	var t trace
	spec := jobfile.Spec{Work: jobfile.Work{Steps: []jobfile.Step{{Name: "first", Run: script}}}, Rights: r.host.Config.Jobs.Defaults}
	outcome := jobs.Execute(r.b.Context(), r.host, spec, r.source, func(e event.Event) error {
		mu.Lock()
		t.add(e)
		seen := t
		mu.Unlock()
		if e.StepFinished != nil {
			afterStep(seen)
		}
		return nil
	})
	t.outcome = outcome
	return t
}

// expect ends the benchmark if a job was not the one that its row is about.
func (r *rig) expect(t trace, start event.Start, marker string) {
	r.b.Helper()
	if t.machine.Start != start || !strings.HasSuffix(t.output, marker+"\n") {
		r.b.Fatalf("want a %s start and the output %q, got a %q start and %q: %+v", start, marker, t.machine.Start, t.output, t.outcome)
	}
}

// measure returns the time from a job taken to its first output.
func (r *runner) measure() ratio.Sample {
	r.fetchNew()
	quiet(r.b)
	taken := time.Now()
	t := r.execute(firstCommand, func(trace) {})
	r.expect(t, r.start, checkedOut)
	must.Equal(r.b, "conclusion after "+t.outcome.Message, t.outcome.Conclusion, event.Success)
	r.settle()
	return ratio.Between(taken, t.phases()...)
}
