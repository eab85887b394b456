package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func ownVMMs() []inventory.Process {
	vmms := inventory.VMMs()
	return slices.DeleteFunc(inventory.Descendants(), func(p inventory.Process) bool { return !slices.Contains(vmms, p) })
}

func (s *site) keep(host *machine.Host) (stop func()) {
	stop = host.Keep(s.t.Context(), func(warning string) { s.t.Log(warning) })
	s.t.Cleanup(stop)
	must.Do(s.t, host.Settled(s.t.Context()))
	return stop
}

func TestA3A23AWarmVMHasNoNetworkAndIsUsedOnce(t *testing.T) {
	s, server := newSite(t, pinned, ""), web(t)
	s.setVM("warm: 1")
	host := s.host()
	check := s.leakCheck()
	stop := s.keep(host)
	must.Equal(t, "VMs that wait", len(ownVMMs()), 1)

	first := &job{Machine: must.Get(host.Take(t.Context(), testShape))}
	must.Equal(t, "start", first.Info.Start, event.StartWarm)
	// No job runs before Attach. If one did, this is what it would reach.
	must.Equal(t, "before Attach", first.sh(t, "RES_OPTIONS='timeout:2 attempts:1' get allowed.test/early; touch /left"), "refused")
	must.Equal(t, "seen outside", len(server.Take()), 0)
	first = s.attach(first.Machine, "allowed.test")
	must.Equal(t, "after Attach", first.sh(t, "get allowed.test/late"), "web for allowed.test")
	must.Do(t, first.Destroy())

	must.Do(t, host.Settled(t.Context()))
	second := s.attach(must.Get(host.Take(t.Context(), testShape)), "")
	must.Equal(t, "the next VM", fmt.Sprint(second.Info.Start, second.Info.ID == first.Info.ID), fmt.Sprint(event.StartWarm, false))
	must.Equal(t, "what it finds", second.sh(t, `echo "[$(ls -A . /left 2>/dev/null | xargs)]"; ls /run/firebreak`), "[.:]\nstep-1.sh")
	must.Do(t, second.Destroy())
	stop()
	server.Close()
	check()
}

func TestThePoolReplacesWhatDiesAndFollowsDemand(t *testing.T) {
	full(t)
	s := newSite(t, "", "")
	s.setVM("warm: 1")
	host := s.host()
	s.keep(host)
	take := func(shape machine.Shape) event.Machine {
		t.Helper()
		j := s.attach(must.Get(host.Take(t.Context(), shape)), "")
		must.Equal(t, "the job", j.sh(t, "echo ran"), "ran")
		must.Do(t, j.Destroy())
		must.Do(t, host.Settled(t.Context()))
		return j.Info
	}

	must.Do(t, syscall.Kill(ownVMMs()[0].PID, syscall.SIGKILL))
	must.Eventually(t, "the VM to die", func() bool { return !strings.Contains(fmt.Sprint(s.added()), "process ") })
	must.Equal(t, "start after a death in the pool", take(testShape).Start, quickestStart())

	// The default shape has had one job, and counts as one more.
	other := testShape
	other.Memory = 384 * units.MiB
	for range 3 {
		must.Equal(t, "warm before it is the most common", take(other).Start == event.StartWarm, false)
	}
	must.Equal(t, "start once it is", take(other).Start, event.StartWarm)

	host.Expect(testShape)
	must.Eventually(t, "the VM that is expected", func() bool { return len(ownVMMs()) == 2 })
	waiting := fmt.Sprint(s.added())
	must.Contain(t, waiting, take(testShape).ID)
	must.Equal(t, "VMs that wait", len(ownVMMs()), 1)
}

func TestThePoolGivesItsDiskToAJob(t *testing.T) {
	full(t)
	s := newSiteIn(t, smallDisk(t, "400M"), "", "limits: {free_disk: 16MiB}")
	s.setVM("warm: 1")
	host := s.host()
	host.Config.VM.Snapshots = false
	s.keep(host)
	must.Equal(t, "room, with the pool's 256MiB", must.Get(host.Room()) > 300*units.MiB, true)
	larger := testShape
	larger.Disk = 300 * units.MiB
	must.Equal(t, "the job", s.attach(must.Get(host.Take(t.Context(), larger)), "").sh(t, "echo ran"), "ran")
	must.Fail(t, host.Settled(t.Context()), "no room for all of vm.warm")
}
