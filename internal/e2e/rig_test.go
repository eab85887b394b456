package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/osthread"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

const isolatedArg = "firebreak-e2e"

var backend = os.Getenv("FIREBREAK_TEST_BACKEND")

func TestMain(m *testing.M) {
	if backend != "" && os.Args[0] != isolatedArg {
		os.Exit(runIsolated())
	}
	if backend != "" {
		if links := must.Get(net.Interfaces()); links[0].Flags&net.FlagUp != 0 {
			panic("this is not a new network namespace")
		}
		// A job's namespace must not take after a parent that forwards.
		err := errors.Join(netlink.LinkSetUp(must.Get(netlink.LinkByName("lo"))),
			os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0), os.WriteFile("/proc/sys/net/ipv6/conf/all/forwarding", []byte("1"), 0))
		if err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func runIsolated() int {
	cmd := &exec.Cmd{
		Path: must.Get(os.Executable()), Args: append([]string{isolatedArg}, os.Args[1:]...), Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL},
	}
	if err := osthread.InNew(osthread.Mount, cmd.Run); err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

// site is one test's configuration and state. When the test ends, the host must be as it was.
type site struct {
	t        *testing.T
	stateDir string
	config   string
	before   []string
}

// newSite takes the lines of the configuration's "egress" section, and any further sections.
func newSite(t *testing.T, egress, more string) *site { return newSiteIn(t, t.TempDir(), egress, more) }

func newSiteIn(t *testing.T, stateDir, egress, more string) *site {
	if backend == "" {
		t.Skip("boots VMs; run `make test`")
	}
	s := &site{t: t, stateDir: stateDir}
	s.config = must.Write(t, t.TempDir()+"/firebreak.yml", fmt.Sprintf(
		"state_dir: %s\nvm: {spare: 0, backend: %s, allow_emulation: true}\njobs: {capacity: {cpus: 2}, defaults: {cpus: 1, memory: 512MiB, disk: 256MiB}}\negress: {ceiling: ['*'], %s}\n%s",
		stateDir, backend, egress, more))
	must.Get(machine.Sweep())
	s.before = inventory.Take(stateDir)
	t.Cleanup(s.expectClean)
	return s
}

// setVM adds to the configuration's "vm" section. A site keeps no VMM waiting unless it is told to.
func (s *site) setVM(setting string) {
	before := string(must.Get(os.ReadFile(s.config)))
	if strings.HasPrefix(setting, "spare:") {
		before = strings.Replace(before, "spare: 0, ", "", 1)
	}
	must.Write(s.t, s.config, strings.Replace(before, "vm: {", "vm: {"+setting+", ", 1))
}

func full(t *testing.T) {
	if testing.Short() {
		t.Skip("slow; run `make test-full`")
	}
}

func (s *site) added() []string { return inventory.Without(inventory.Take(s.stateDir), s.before) }

func (s *site) expectClean() {
	s.t.Helper()
	now := inventory.Take(s.stateDir)
	if left, gone := inventory.Without(now, s.before), inventory.Without(s.before, now); len(left)+len(gone) > 0 {
		s.t.Errorf("left on the host:\n%s\nmissing from it:\n%s", strings.Join(left, "\n"), strings.Join(gone, "\n"))
	}
}

func (s *site) host() *machine.Host {
	h, err := machine.NewHost(s.t.Context(), must.Get(config.Load(s.config)), s.t.Output())
	must.Do(s.t, err)
	return h
}

// web starts a server on loopback's port 80, in the suite's namespace.
func web(t *testing.T) *outside.Web {
	w := outside.NewWeb("web")
	w.Serve(listen("127.0.0.1:80"), nil)
	t.Cleanup(w.Close)
	return w
}

func listen(address string) net.Listener {
	return must.Get(net.ListenTCP("tcp", must.Get(net.ResolveTCPAddr("tcp", address))))
}

// buffer can be read while a process writes it.
type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// process is a running firebreak command.
type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr buffer
	reportFile     string
	done           chan struct{}
}

// command prepares firebreak with the site's configuration after the words of name.
func (s *site) command(name string, args ...string) *process {
	argv := append(append(strings.Fields(name), "--config", s.config), args...)
	p := &process{Cmd: exec.CommandContext(s.t.Context(), "firebreak", argv...), t: s.t, done: make(chan struct{})}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.Cancel = func() error { return p.Process.Signal(syscall.SIGINT) }
	return p
}

func (p *process) start() *process {
	must.Do(p.t, p.Start())
	go func() {
		defer close(p.done)
		_ = p.Wait()
	}()
	p.t.Cleanup(func() {
		if <-p.done; p.t.Failed() {
			p.t.Logf("%v\nstdout:\n%.4000s\nstderr:\n%.8000s", p.Args, p.stdout.String(), p.stderr.String())
		}
	})
	return p
}

// await waits for text on stdout or stderr, while the process runs.
func (p *process) await(text string) *process {
	p.t.Helper()
	p.awaitThat(fmt.Sprintf("%q", text), func() bool { return strings.Contains(p.stdout.String()+p.stderr.String(), text) })
	return p
}

func (p *process) awaitThat(what string, condition func() bool) {
	p.t.Helper()
	must.Eventually(p.t, what, func() bool {
		select {
		case <-p.done:
			if !condition() {
				p.t.Fatalf("the process ended before %s", what)
			}
			return true
		default:
			return condition()
		}
	})
}

func (p *process) expectExit(status int) *process {
	p.t.Helper()
	<-p.done
	must.Equal(p.t, "exit status", p.ProcessState.ExitCode(), status)
	return p
}

// prepareRun prepares `firebreak run` on dir.
func (s *site) prepareRun(dir string, args ...string) *process {
	file := s.t.TempDir() + "/report.json"
	p := s.command("run", append([]string{"-C", dir, "--report", file}, args...)...)
	p.reportFile = file
	return p
}

// runJob starts `firebreak run` on a folder whose only job has this body.
func (s *site) runJob(body string, args ...string) *process {
	dir := s.t.TempDir()
	must.Write(s.t, dir+"/.firebreak.yml", "jobs:\n  test:\n    "+strings.ReplaceAll(strings.TrimSpace(body), "\n", "\n    ")+"\n")
	return s.prepareRun(dir, args...).start()
}

// runScript is runJob with one step.
func (s *site) runScript(script string, args ...string) *process {
	return s.runJob(fmt.Sprintf("steps: [{run: %q}]", script), args...)
}

func (p *process) report() (r report.Report) {
	<-p.done
	must.Do(p.t, json.Unmarshal(must.Get(os.ReadFile(p.reportFile)), &r))
	return r
}

func (p *process) expectEnd(status int, conclusionAndCause string) *process {
	p.t.Helper()
	r := p.expectExit(status).report()
	must.Equal(p.t, "the report", fmt.Sprint(r.ExitCode, " ", r.Conclusion, " ", r.Cause), fmt.Sprint(status, " ", conclusionAndCause))
	return p
}

func hosts(r report.Report) string {
	var lines []string
	for _, e := range r.Egress {
		lines = append(lines, fmt.Sprint(e.Target(), " ", e.Verdict, " ", e.Reason))
	}
	return strings.Join(lines, ", ")
}
