package cgroup

import (
	"crypto/rand"
	"errors"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func newGroup(t *testing.T) Group {
	must.BeRoot(t)
	g := must.Get(Locate("test-" + rand.Text()[:8]))
	t.Cleanup(func() { must.Do(t, g.Remove()) })
	must.Do(t, g.Create(Limits{CPUPercent: 100, Memory: 16 << 20, Tasks: 8}))
	return g
}

func TestB11RemoveKillsItsMembersAndNoOthers(t *testing.T) {
	g := newGroup(t)
	member, bystander := exec.CommandContext(t.Context(), "sleep", "600"), exec.CommandContext(t.Context(), "sleep", "600")
	must.Do(t, errors.Join(member.Start(), bystander.Start(), g.Add(member.Process.Pid)))
	must.Do(t, g.Remove())
	must.Fail(t, member.Wait(), "killed")
	must.Do(t, bystander.Process.Signal(syscall.SIGTERM))
	must.Fail(t, bystander.Wait(), "terminated")
	must.Fail(t, g.Add(0), "no such file")
	must.Fail(t, Group{root + "/not-ours"}.Remove(), "not a cgroup of Firebreak's")
}

func TestMemoryLimitIsEnforcedAndReported(t *testing.T) {
	g := newGroup(t)
	hog := exec.CommandContext(t.Context(), "sh", "-c", "read -r go; exec dd if=/dev/zero of=/dev/null bs=256M count=1")
	gate := must.Get(hog.StdinPipe())
	must.Do(t, errors.Join(hog.Start(), g.Add(hog.Process.Pid)))
	must.Equal(t, "before", g.OutOfMemory(), false)
	must.Do(t, gate.Close())
	must.Fail(t, hog.Wait(), "killed")
	must.Equal(t, "after", g.OutOfMemory(), true)
}

func TestCPUTimeIsWhatTheMembersHad(t *testing.T) {
	g := newGroup(t)
	spinner := exec.CommandContext(t.Context(), "sh", "-c", "while :; do :; done")
	must.Do(t, errors.Join(spinner.Start(), g.Add(spinner.Process.Pid)))
	var used time.Duration
	must.Eventually(t, "some time", func() bool { used = must.Get(g.CPUTime()); return used > 50*time.Millisecond })
	must.Do(t, g.Remove())
	must.Fail(t, spinner.Wait(), "killed")
	if whole := spinner.ProcessState.UserTime() + spinner.ProcessState.SystemTime(); used > whole+time.Millisecond {
		t.Errorf("the cgroup had %s, and its one process %s", used, whole)
	}
	_, err := g.CPUTime()
	must.Equal(t, "an error once it is gone", err != nil, true)
}
