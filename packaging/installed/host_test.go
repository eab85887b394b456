package installed

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

const (
	configFile = "/etc/firebreak/firebreak.yml"
	control    = "firebreak-control"
	worker     = "firebreak-worker"
	both       = worker + " " + control
	// listen has a port that takes a capability.
	listen  = "127.0.0.1:80"
	allowed = "packages.example.test"
	// small also keeps the one emulated CPU to one VM at a time.
	small = `jobs: {defaults: {cpus: 1, memory: 256MiB, disk: 512MiB}}
egress: {ceiling: ["` + allowed + `"], resolve: {` + allowed + `: "127.0.0.1:8081"}}
vm: {backend: firecracker, snapshots: false, spare: 0}
`
)

// host is the emulated one, with a GitHub and a server for jobs to reach.
type host struct {
	*testing.T
	hub   *fakegithub.Server
	repo  *fakegithub.Repository
	base  string
	pulls *int
}

func newHost(t *testing.T) host {
	if line, _ := os.ReadFile("/proc/cmdline"); !slices.Contains(strings.Fields(string(line)), "firebreak.lab") {
		t.Skip("this installs a package, and so runs only on the host that `make test-package` boots")
	}
	h := host{T: t, hub: must.Get(fakegithub.Start(t.TempDir())), pulls: new(int)}
	t.Cleanup(h.hub.Close)
	h.sh(`modprobe -a kvm-amd tun; cp /lab/bin/firecracker /lab/bin/jailer /usr/local/bin
		mkdir -p /var/lib/firebreak/images; mount --bind /lab/images /var/lib/firebreak/images`)
	web := outside.NewWeb("a greeting")
	web.Serve(must.Get(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 8081})), nil)
	t.Cleanup(func() { web.Close() })
	h.repo = must.Get(h.hub.AddRepository("acme/app"))
	h.base = must.Get(h.repo.Commit("refs/heads/"+fakegithub.DefaultBranch, "", jobWith("echo")))
	return h
}

// stage runs a part that the later ones build on, and so ends the test if it fails.
func (h host) stage(name string, run func(host)) {
	if !h.check(name, run) {
		h.FailNow()
	}
}

func (h host) check(name string, run func(host)) bool {
	passed := h.Run(name, func(t *testing.T) {
		inner := h
		inner.T = t
		run(inner)
	})
	if !passed {
		out, _ := h.try("journalctl --no-pager -n 30 -o short-monotonic -u 'firebreak*'")
		h.Log(out)
	}
	return passed
}

func (h host) try(script string) (string, error) {
	out, err := exec.CommandContext(h.Context(), "sh", "-ec", script).CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (h host) succeeds(script string) func() bool {
	return func() bool { _, err := h.try(script); return err == nil }
}

func (h host) sh(script string) string {
	h.Helper()
	out, err := h.try(script)
	if err != nil {
		h.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

func (h host) show(unit, property string) string {
	return h.sh("systemctl show --value -p " + property + " " + unit)
}

// await is patient, as a job is emulated twice over.
func (h host) await(what string, done func() bool) {
	h.Helper()
	for deadline := time.Now().Add(4 * time.Minute); !done(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			h.Fatal("gave up waiting for " + what)
		}
	}
}

func jobWith(step string) fakegithub.Files {
	return fakegithub.Files{jobfile.Name: fmt.Sprintf("jobs:\n  test:\n    egress: {allow: [%s]}\n    steps:\n      - run: %s\n      - run: curl -fsS http://%[1]s/\n", allowed, step)}
}

// open delivers a new pull request, and returns its commit.
func (h host) open(step string) string {
	*h.pulls++
	pr := must.Get(h.repo.Push(*h.pulls, h.base, jobWith(fmt.Sprintf("%s && echo pull %d", step, *h.pulls))))
	must.Do(h, fakegithub.Deliver(h.Context(), "http://"+listen+"/webhook", "pull_request", h.repo.Payload(pr)))
	return pr.HeadSHA
}

func (h host) awaitCheck(commit, status string) (check fakegithub.Check) {
	h.Helper()
	h.await("a Check that is "+status, func() bool {
		for _, check = range h.hub.Checks(commit) {
			if check.Status == status || check.Status == "completed" {
				return true
			}
		}
		return false
	})
	return check
}

// passes returns the id of the commit's job.
func (h host) passes(commit string) string {
	h.Helper()
	check := h.awaitCheck(commit, "completed")
	if check.Conclusion != "success" {
		h.Fatalf("the job ended as %s: %s", check.Conclusion, check.Output.Summary)
	}
	must.Contain(h, h.sh("firebreak jobs logs "+check.ExternalID), "a greeting")
	return check.ExternalID
}
