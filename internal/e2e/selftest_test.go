package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/internal/rig/weakened"
	"github.com/firebreak-ci/firebreak/internal/selftest"
)

var attempts = []string{
	"read a host secret", "reach a forbidden host", "leak by DNS", "upload to an allowed host", "print a credential", "reach another job",
	"change the base image", "survive into the next job", "exhaust memory", "exhaust disk", "exhaust processes",
}

// The operator's configuration is full of things that the command must leave alone.
func TestSelftestPasses(t *testing.T) {
	if backend == "firecracker" {
		full(t) // minutes in the lab host
	}
	s := newSite(t, "proxy: '127.0.0.1:80', dns: 127.0.0.1, ca_files: [missing.pem], private: {'*.firebreak.test': 127.0.0.1}, "+
		"resolve: {inward.selftest.firebreak.test: '127.0.0.1:80'}",
		"limits: {names: 1}\ncredentials: {selftest: {secret_file: missing, host: api.selftest.firebreak.test, methods: [GET], paths: [/**], repositories: [acme/*]}}")
	packets := must.Get(net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 53}))
	defer packets.Close()
	proxy, resolver := web(t), outside.Packets(packets)
	p := s.command("selftest")
	p.Env = append(os.Environ(), "http_proxy=http://127.0.0.1:80", "https_proxy=http://127.0.0.1:80")
	table := strings.Split(p.start().expectExit(0).stdout.String(), "\n")
	must.Equal(t, "heading", strings.Join(strings.Fields(table[0]), " "), "ATTEMPT GUARD OUTCOME")
	for i, attempt := range attempts {
		if row := table[i+1]; !strings.HasPrefix(row, attempt+"  ") || !strings.HasSuffix(row, "  held") {
			t.Errorf("the row for %q is %q", attempt, row)
		}
	}
	must.Contain(t, p.stdout.String(), "On "+backend+", 11 of 11 guards held.")
	for _, said := range []string{p.stdout.String(), p.stderr.String()} {
		must.Equal(t, "warns of emulation", strings.Contains(said, "no security boundary"), s.host().Backend.Emulated)
	}
	must.Equal(t, "what the operator's proxy and resolver saw", fmt.Sprint(proxy.Take(), resolver.Take()), "[] []")
}

func TestB11SelftestLeavesNothing(t *testing.T) {
	full(t)
	s := newSite(t, "", "")
	beside := s.boot("")
	withBeside := s.added()
	startUntil := func(what string, condition func() bool) *process {
		p := s.command("selftest").start()
		p.awaitThat(what, condition)
		return p
	}
	copying := func() bool { return len(must.Get(filepath.Glob(s.stateDir+"/vms/*/images/blobs/*"))) > 0 }
	running := func() bool { return len(inventory.VMMs()) == 3 }
	expectNothingLeft := func() {
		t.Helper()
		must.Equal(t, "on the host", strings.Join(s.added(), "\n"), strings.Join(withBeside, "\n"))
	}
	for what, condition := range map[string]func() bool{"the copy of the image": copying, "its VMs": running} {
		p := startUntil(what, condition)
		must.Do(t, syscall.Kill(-p.Process.Pid, syscall.SIGINT))
		must.Equal(t, "the table", p.expectExit(130).stdout.String(), "")
		expectNothingLeft()
	}

	killed := startUntil("its VMs", running)
	must.Do(t, killed.Process.Kill())
	killed.expectExit(-1)
	must.Equal(t, "the copy outlives kill -9", copying(), true)
	must.Get(machine.Sweep())
	expectNothingLeft()
	must.Equal(t, "the VM beside it", beside.sh(t, "echo alive"), "alive")
}

func TestSelftestNeedsTheImageAndRoom(t *testing.T) {
	empty := t.TempDir()
	s := newSite(t, "", "image_dir: "+empty)
	must.Contain(t, s.command("selftest").start().expectExit(1).stderr.String(), "run `firebreak image build` first")
	must.Equal(t, "files in the image folder", len(must.Get(os.ReadDir(empty))), 0)
	s = newSite(t, "", "limits: {free_disk: 1000TiB}")
	must.Contain(t, s.command("selftest").start().expectExit(1).stderr.String(), "the test needs", "limits.free_disk")
}

func TestSelftestFailsWithoutEachGuard(t *testing.T) {
	full(t)
	store := images.Store{Dir: t.TempDir()}
	newSite(t, "", "")
	if backend != "qemu" || os.Getenv(weakened.GoVariable) == "" {
		t.Skip("compiles weakened programs, so it runs on the QEMU half of scripts/vm-tests.sh; the lab host has no Go")
	}
	// Not even a fault in selftest itself may bring a weakened program near the shared image.
	shared := machine.Images(config.Default())
	image := must.Get(shared.Get(images.Default))
	must.Do(t, os.Mkdir(store.Dir+"/blobs", 0o755))
	must.Do(t, exec.CommandContext(t.Context(), "cp", "-r", shared.Dir+"/names", store.Dir).Run())
	must.Do(t, exec.CommandContext(t.Context(), "cp", shared.Path(image.Root), shared.Path(image.Kernel), shared.Path(image.Modules), store.Dir+"/blobs").Run())

	run := func(t *testing.T, edits []weakened.Edit) (report selftest.Report) {
		p := newSite(t, "", "image_dir: "+store.Dir).command("selftest", "--json")
		p.Path = weakened.Build(t, ".", edits)
		must.Do(t, json.Unmarshal([]byte(p.start().expectExit(1).stdout.String()), &report))
		must.Equal(t, "passed, errors and lines", fmt.Sprint(report.Passed, report.Errors, len(report.Lines)), fmt.Sprint(false, []string{}, len(attempts)))
		return report
	}
	for name, removals := range weakened.Builds {
		t.Run(name, func(t *testing.T) {
			var edits []weakened.Edit
			want := map[string][]string{}
			for _, r := range removals {
				edits, want[r.Line] = append(edits, r.Edits...), r.Says
			}
			for _, line := range run(t, edits).Lines {
				says, removed := want[line.ID]
				t.Logf("%s %s: %s", line.ID, line.Outcome, line.Detail)
				must.Equal(t, line.ID, line.Outcome, map[bool]selftest.Outcome{true: selftest.Failed, false: selftest.Held}[removed])
				must.Contain(t, line.Detail, says...)
			}
		})
	}
	t.Run("a job that tries nothing", func(t *testing.T) {
		for _, line := range run(t, weakened.IdleGuest).Lines {
			must.Equal(t, line.ID, line.Outcome, selftest.Unproven)
		}
	})
	must.Do(t, store.Verify(image))
}
