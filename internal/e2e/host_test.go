package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/firebreak-ci/firebreak/internal/cgroup"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/jobs"
)

func TestA29EachVMMIsConfined(t *testing.T) {
	s := newSite(t, "", "")
	first, _ := s.boot(""), s.boot("")
	vmms := inventory.VMMs()
	if len(vmms) != 2 || vmms[0].UID == vmms[1].UID {
		t.Fatalf("want two VMMs with a uid each, got %v", vmms)
	}
	// This shows that the inventory sees each kind of thing that it later finds none of.
	must.Contain(t, strings.Join(s.added(), "\n"), "process ", "namespace ", "tap ", "cgroup ", "file "+s.stateDir, "file "+machine.IntentDir)

	for _, p := range vmms {
		must.Equal(t, "seccomp, no new privileges, capabilities", p.Status("Seccomp")+" "+p.Status("NoNewPrivs")+" "+p.Status("CapEff"), "2 1 0000000000000000")
		must.Equal(t, "gid", strings.Fields(p.Status("Gid"))[0], fmt.Sprint(p.UID))
		for _, kind := range []string{"net", "pid", "mnt", "ipc"} {
			must.Equal(t, "shares the "+kind+" namespace", must.Get(os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", p.PID, kind))) == must.Get(os.Readlink("/proc/self/ns/"+kind)), false)
		}
		must.Contain(t, string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", p.PID)))), "/"+cgroup.Prefix)
		if backend == "firecracker" {
			var names []string
			for _, entry := range must.Get(os.ReadDir(fmt.Sprintf("/proc/%d/root", p.PID))) {
				names = append(names, entry.Name())
			}
			must.Equal(t, "its root", strings.Join(names, " "), "api.sock dev firecracker firecracker.pid image initramfs kernel run scratch vsock.sock")
			must.Lack(t, p.Command, "seccomp", "--enable-pci")
		}
	}

	var limits []string
	for _, dir := range must.Get(cgroup.Locate(first.Info.ID)) {
		for _, name := range []string{"cpu.max", "cpu.cfs_quota_us", "memory.max", "memory.limit_in_bytes", "pids.max"} {
			if value, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
				limits = append(limits, strings.Fields(string(value))[0])
			}
		}
	}
	memory := map[string]units.Size{"firecracker": 648 * units.MiB, "qemu": 1032 * units.MiB}[backend]
	must.Equal(t, "limits", fmt.Sprint(limits), fmt.Sprintf("[125000 %d 129]", memory))
	expectRateLimits(t, vmms[0])
}

func TestA29PreflightRefusesALinkedJailFolder(t *testing.T) {
	s, elsewhere := newSite(t, "", ""), t.TempDir()
	must.Do(t, os.Symlink(elsewhere, s.stateDir+"/vms"))
	must.Contain(t, s.command("doctor").start().expectExit(1).stdout.String(), "FAIL  back end", "only root can write")
	must.Equal(t, "files made through the link", len(must.Get(os.ReadDir(elsewhere))), 0)
}

// expectRateLimits reads back what the VMM was told. How well it keeps to that is a matter for a benchmark.
func expectRateLimits(t *testing.T, vmm inventory.Process) {
	if backend == "qemu" {
		must.Equal(t, "throttled drives", strings.Count(vmm.Command, "throttling.bps-total=524288000,throttling.iops-total=20000"), 2)
		return
	}
	config := string(must.Get(exec.CommandContext(t.Context(), "curl", "-fsS", "--unix-socket", fmt.Sprintf("/proc/%d/root/api.sock", vmm.PID), "localhost/vm/config").Output()))
	for _, size := range []int{500 << 20, 20000, 125 << 20} {
		must.Equal(t, fmt.Sprint("buckets of ", size), strings.Count(config, fmt.Sprintf(`{"size":%d,`, size)), 2)
	}
	must.Contain(t, config, `"balloon":null`, `"mmds-config":null`)
}

func (s *site) execute(host *machine.Host, script string, sink event.Sink) event.Outcome {
	spec := jobfile.Spec{Work: jobfile.Work{Steps: []jobfile.Step{{Run: script}}}, Rights: host.Config.Jobs.Defaults}
	files := must.Get(source.OpenCheckout(s.t.Context(), s.t.TempDir(), units.MiB)).Files
	return jobs.Execute(s.t.Context(), host, spec, machine.Source{Files: files}, sink)
}

func discard(event.Event) error { return nil }

// leakCheck returns a check that this process has as many descriptors and goroutines as it has now.
func (s *site) leakCheck() func() {
	http.DefaultClient.CloseIdleConnections()
	descriptors := func() int { return len(must.Get(os.ReadDir("/proc/self/fd"))) }
	goroutines, before := goleak.IgnoreCurrent(), descriptors()
	return func() {
		s.t.Helper()
		s.expectClean()
		must.Do(s.t, goleak.Find(goroutines))
		if now := descriptors(); now > before {
			s.t.Errorf("%d descriptors are open, up from %d", now, before)
		}
	}
}

func TestB11FailureAfterEachStepLeavesNothing(t *testing.T) {
	s := newSite(t, "", "")
	host := s.host()
	check := s.leakCheck()
	var steps []machine.Step
	host.AfterStep = func(step machine.Step) error {
		steps = append(steps, step)
		return nil
	}
	must.Equal(t, "a whole run", s.execute(host, "true", discard).Conclusion, event.Success)
	check()
	t.Log("steps:", steps)
	for _, failing := range steps {
		host.AfterStep = func(step machine.Step) error {
			if step != failing {
				return nil
			}
			must.Equal(t, "something to clean up after "+string(step), len(s.added()) > 0, true)
			return errors.New("injected")
		}
		outcome := s.execute(host, "true", discard)
		must.Equal(t, "conclusion after "+string(failing), outcome.Conclusion, event.Error)
		must.Contain(t, outcome.Message, "injected")
		check()
	}
}

func TestA15JobWhoseRecordFailsIsStopped(t *testing.T) {
	s := newSite(t, "", "")
	outcome := s.execute(s.host(), "getent hosts denied.test || true", func(e event.Event) error {
		if e.Lookup != nil {
			return io.ErrShortWrite
		}
		return nil
	})
	must.Equal(t, "outcome", fmt.Sprint(outcome.Conclusion, " ", outcome.Cause), "error record")
}

func TestB11FiftyJobsInARow(t *testing.T) {
	full(t)
	s := newSite(t, "", "")
	host := s.host()
	check := s.leakCheck()
	for i := range 50 {
		if outcome := s.execute(host, fmt.Sprintf("test ! -e /left; touch /left; exit %d", i%2*9), discard); outcome.ExitCode != i%2*9 || outcome.Conclusion == event.Error {
			t.Fatalf("job %d: %+v", i, outcome)
		}
	}
	check()
}

func TestB11CtrlC(t *testing.T) {
	s := newSite(t, "", "")
	interrupt := func(p *process) {
		// A terminal signals the whole process group, and people press twice.
		must.Do(t, syscall.Kill(-p.Process.Pid, syscall.SIGINT))
		_ = p.Process.Signal(syscall.SIGINT)
		p.expectEnd(130, "cancelled cancelled")
		s.expectClean()
	}
	booting := s.runScript("true")
	booting.awaitThat("a VMM", func() bool { return len(inventory.VMMs()) > 0 })
	interrupt(booting)
	interrupt(s.runScript("printf 'job %s' running; sleep 999").await("job running"))
}

func TestB11ReaderThatGoesAway(t *testing.T) {
	s := newSite(t, "", "")
	reader, writer, err := os.Pipe()
	must.Do(t, errors.Join(err, reader.Close()))
	defer writer.Close()
	p := s.prepareRun(t.TempDir(), "--", "yes")
	p.Stdout = writer
	p.start().expectEnd(125, "error record")
}

func TestB11KillThenStartSweepsOnlyTheAbandoned(t *testing.T) {
	s := newSite(t, "", "")
	unrelated := exec.CommandContext(t.Context(), "sleep", "999")
	unrelated.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	must.Do(t, unrelated.Start())
	living := s.boot("")
	withLiving := s.added()

	killed := s.runScript("printf 'job %s' running; sleep 999").await("job running")
	must.Do(t, killed.Process.Kill())
	must.Eventually(t, "the VM to die with its owner", func() bool { return len(inventory.VMMs()) == 1 })
	must.Contain(t, fmt.Sprint(inventory.Without(s.added(), withLiving)), "cgroup ", "file ")

	// The sweep must not depend on the VM's folder, which an operator may have deleted.
	for _, dir := range must.Get(filepath.Glob(s.stateDir + "/vms/*")) {
		if filepath.Base(dir) != living.Info.ID {
			must.Do(t, os.RemoveAll(dir))
		}
	}
	must.Contain(t, s.runScript("true").expectExit(0).stderr.String(), "whose process had died")
	must.Equal(t, "the host is as it was", slices.Equal(s.added(), withLiving), true)
	must.Equal(t, "the other VM", living.sh(t, "echo alive"), "alive")
	must.Do(t, unrelated.Process.Signal(syscall.SIGTERM))
	must.Fail(t, unrelated.Wait(), "terminated")
}

func TestA30JobPastEveryLimit(t *testing.T) {
	s, server := newSite(t, pinned, "limits: {console: 4KiB, connections: 3, names: 2, network_events: 40}"), web(t)
	greedy := s.boot("allowed.test *.cdn.test")
	greedy.sh(t, `head -c 30000 /dev/zero | tr '\0' x >/dev/ttyS0
		for fd in 3 4 5 6 7; do eval "exec $fd<>/dev/tcp/allowed.test/80" || true; done
		for name in a b c; do getent ahostsv4 $name.cdn.test || true; done
		for i in $(seq 700); do echo >/dev/udp/198.18.0.1/9; done`)
	must.Equal(t, "a second job beside it", s.runScript("curl -fsS allowed.test", "--allow", "allowed.test").expectExit(0).stdout.String(), "web for allowed.test")
	must.Equal(t, "seen outside", fmt.Sprint(server.Take()), "[connection GET allowed.test /]")

	must.Do(t, greedy.Destroy())
	for _, setting := range []string{"limits.connections", "limits.names", "limits.network_events"} {
		greedy.expect(t, setting, 1, outside.Limit(setting))
	}
	var dropped int64
	for _, e := range greedy.events.All() {
		if e.Drop != nil && (e.Drop.Port == 9 || e.Drop.Protocol == "") {
			dropped += e.Drop.Packets
		}
	}
	must.Equal(t, "every drop is still counted", dropped >= 700, true)
	must.Equal(t, "events: 40, three limits and the count of drops", len(greedy.events.All()), 44)
	console, cut := greedy.Console()
	must.Equal(t, "the console is cut", cut && len(console) < 4200, true)
}
