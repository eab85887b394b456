package jobs

import (
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/smalldisk"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// transcript is a log that a test can read meanwhile.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (r *rig) awaitSummary(pr pullRequest, text string) {
	r.t.Helper()
	r.awaitThat(pr.HeadSHA, "test", text, func(c fakegithub.Check) bool { return c.Status == "queued" && strings.Contains(c.Output.Summary, text) })
}

// A record needs about 20 MiB above a floor of 8.
func TestAFullDiskStopsJobsAndLosesNothing(t *testing.T) {
	dir := smalldisk.Mount(t, 64*units.MiB)
	if dir == "" {
		return
	}
	r, log, filler := newStoppedRig(t, ""), &transcript{}, dir+"/filler"
	must.Do(t, r.store.Close())
	file := configure(t, r.hub, "  redeliver_every: 1s\nlimits: {free_disk: 8MiB, log: 1MiB, console: 1MiB, artifacts: 1MiB, network_events: 100, processes: 0}")
	r.site = openSite(must.Write(t, dir+"/state/firebreak.yml", string(must.Get(os.ReadFile(file)))), log)
	defer func() { t.Log(log) }()
	hook := httptest.NewServer(r.hook)
	defer hook.Close()
	r.hub.SetHook(hook.URL)
	r.start()
	says := func(text string) {
		t.Helper()
		must.Eventually(t, "the log to say "+text, func() bool { return strings.Contains(log.String(), text) })
	}
	deliver := func(number int) (pullRequest, error) {
		pr := r.push(number, job("make"))
		pr.Action = "opened"
		pr = r.repo.Update(pr)
		return pr, r.hub.Send("pull_request", r.repo.Payload(pr))
	}
	running := r.open(1, "wait")
	r.await(running, "in_progress")

	smalldisk.Fill(t, filler, 16*units.MiB)
	says("too full for a job's record")
	queued := r.open(2, "make")
	r.awaitSummary(queued, "the runner's disk is full")
	r.machines.release <- struct{}{}
	must.Equal(t, "the job that was running", r.await(running, "completed").Conclusion, "success")

	smalldisk.Fill(t, filler, 4*units.MiB)
	unplanned, err := deliver(3)
	must.Do(t, err)
	says("planning waits for room")

	// SQLite's log is reused from its start, so it can take a few more before it has to grow.
	smalldisk.Fill(t, filler, 0)
	must.Equal(t, "free", must.Get(disk.SpaceOf(dir)).Free, 0)
	all := []pullRequest{queued, unplanned}
	for err == nil && len(all) < 200 {
		var pr pullRequest
		pr, err = deliver(len(all) + 2)
		all = append(all, pr)
	}
	must.Fail(t, err, "503")
	must.Equal(t, "jobs that have run", len(r.machines.specs()), 1)

	must.Do(t, os.Remove(filler))
	for _, pr := range all {
		must.Equal(t, fmt.Sprint("pull request ", pr.Number), r.await(pr, "completed").Conclusion, "success")
	}
	r.settle()
	for _, job := range r.jobs() {
		must.Equal(t, "attempts", job.Attempt, 1)
	}
}

// smallMachines has the disk of a real host.
type smallMachines struct {
	*fakeMachines
	host *machine.Host
}

func (m smallMachines) Room() (units.Size, error) { return m.host.Room() }
func (m smallMachines) Full() bool                { return m.host.Full() }

func TestJobsWaitForAWorkerWhoseDiskIsFull(t *testing.T) {
	dir := smalldisk.Mount(t, 128*units.MiB)
	if dir == "" {
		return
	}
	r := newStoppedRig(t, "jobs: {defaults: {disk: 64MiB}}")
	c := config.Default()
	c.StateDir, c.Jobs.Defaults.Disk = dir, 64*units.MiB
	host := &machine.Host{Config: c, KeepFree: 8 * units.MiB}
	drive := must.Write(t, dir+"/vms/1/scratch", "")
	smalldisk.Fill(t, drive, 48*units.MiB)
	must.Equal(t, "full of VMs", host.Full(), false)
	must.Do(t, os.Rename(drive, dir+"/filler"))
	c.Jobs.Defaults.Disk = 128 * units.MiB
	must.Equal(t, "full where waiting cannot help", host.Full(), false)
	c.Jobs.Defaults.Disk = 64 * units.MiB
	r.startWith(smallMachines{r.machines, host})

	const small = "jobs: {test: {disk: 32MiB, cpus: 8, steps: [{run: make}]}}"
	r.setDefault(small)
	r.expect(r.announce(r.push(1, small), "opened").HeadSHA, "test=success")
	r.setDefault(job("make"))
	waiting := r.open(2, "make")
	r.awaitSummary(waiting, "too little space for its disk of 64MiB")
	must.Equal(t, "what it waits for", r.lastJob().WaitsFor, store.WantDisk)
	must.Equal(t, "what it needs", fmt.Sprint(must.Get(r.store.Needs(t.Context()))), fmt.Sprint([]disk.Need{{Repository: r.repo.ID, Job: "test", Image: "default"}}))
	must.Do(t, os.Remove(dir+"/filler"))
	r.expect(waiting.HeadSHA, "test=success")
}
