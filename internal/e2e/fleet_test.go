package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

// gatedJob prints a line, and waits at the test's server.
const gatedJob = `jobs: {test: {egress: {allow: [allowed.test]}, artifacts: [out], steps: [{run: 'echo "job $(cat number) waits"; curl -fsS allowed.test/gate/$(cat number) >out'}]}}`

// trial is a fleet whose jobs wait at gates.
type trial struct {
	*fleet
	mu    sync.Mutex
	gates []*gated
}

type gated struct {
	fakegithub.PullRequest
	open chan struct{}
	// callers has the address of the worker of each attempt that has reached the gate.
	callers []string
}

func newTrial(t *testing.T) *trial {
	f := &trial{fleet: newFleet(t, 2, 3, gatedJob)}
	server := outside.NewWeb("web")
	server.Mux.HandleFunc("/gate/{number}", func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		g := f.gates[must.Get(strconv.Atoi(r.PathValue("number")))-1]
		g.callers = append(g.callers, must.Get(netip.ParseAddrPort(r.RemoteAddr)).Addr().String())
		f.mu.Unlock()
		select {
		case <-g.open:
			_, _ = io.WriteString(w, "through\n")
		case <-r.Context().Done():
		}
	})
	server.Serve(listen(fleetHub.Addr().String()+":80"), nil)
	t.Cleanup(server.Close)
	return f
}

// submit delivers a new pull request to one node.
func (f *trial) submit(to *node) *gated {
	f.mu.Lock()
	g := &gated{open: make(chan struct{})}
	f.gates = append(f.gates, g)
	number := len(f.gates)
	f.mu.Unlock()
	g.PullRequest = must.Get(f.repo.Push(number, f.base, fakegithub.Files{jobfile.Name: gatedJob, "number": fmt.Sprint(number)}))
	must.Equal(f.t, "the answer to a delivery", f.deliver(to, g)/100, 2)
	return g
}

func (f *trial) deliver(to *node, g *gated) (status int) {
	payload := f.repo.Payload(g.PullRequest)
	request := must.Get(http.NewRequestWithContext(f.t.Context(), http.MethodPost, to.url()+"/webhook", bytes.NewReader(payload)))
	for name, value := range map[string]string{
		"Content-Type": "application/json", "X-GitHub-Event": "pull_request", "X-GitHub-Delivery": rand.Text(), "X-Hub-Signature-256": fakegithub.Sign(payload),
	} {
		request.Header.Set(name, value)
	}
	reply, err := f.client.Do(request)
	must.Do(f.t, err)
	defer reply.Body.Close()
	return reply.StatusCode
}

// awaitAttempt returns the worker of an attempt, once that has reached its gate.
func (f *trial) awaitAttempt(g *gated, attempt int) (worker *node) {
	f.t.Helper()
	must.Eventually(f.t, fmt.Sprintf("attempt %d of job %d", attempt, g.Number), func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(g.callers) >= attempt {
			worker = f.workers[slices.IndexFunc(f.workers, func(n *node) bool { return n.address.String() == g.callers[attempt-1] })]
		}
		return worker != nil
	})
	return worker
}

func (f *trial) id(g *gated) string {
	must.Eventually(f.t, "a Check", func() bool { return len(f.hub.Checks(g.HeadSHA)) > 0 })
	return f.hub.Checks(g.HeadSHA)[0].ExternalID
}

// owner returns the control node that writes the record of a job's first attempt, and another.
func (f *trial) owner(g *gated) (owner, other *node) {
	if _, err := os.Stat(filepath.Join(f.controls[0].stateDir, "jobs", f.id(g), "1")); err == nil {
		return f.controls[0], f.controls[1]
	}
	return f.controls[1], f.controls[0]
}

// expectResult lets a job through its gate. It must pass in one Check, with records of these statuses as the node reads them.
func (f *trial) expectResult(g *gated, reader *node, statuses ...record.Status) {
	t := f.t
	t.Helper()
	close(g.open)
	var check fakegithub.Check
	reader.daemon.awaitThat("a Check with a seal", func() bool {
		check = f.hub.Checks(g.HeadSHA)[0]
		return sealInCheck.MatchString(check.Output.Summary)
	})
	must.Equal(t, "the Check: "+check.Output.Summary, check.Status+" "+check.Conclusion, "completed success")
	reader.daemon.awaitThat("a seal for each attempt", func() bool {
		return strings.Count(reader.output("audit log", "--json", "--job", check.ExternalID), `"digest"`) == len(statuses)
	})
	key := reader.output("audit key")
	for i, want := range statuses {
		verdict, _ := verify(t, []byte(reader.output("audit export", check.ExternalID, "--attempt", fmt.Sprint(i+1), "-o", "-")), key)
		must.Equal(t, fmt.Sprintf("job %d, attempt %d: %+v", g.Number, i+1, verdict), verdict.Status, want)
		if i == len(statuses)-1 {
			must.Contain(t, check.Output.Summary, string(verdict.Seal))
		}
	}
	must.Contain(t, reader.output("jobs artifacts", check.ExternalID), "out")
}

// awaitRetry says how long it took until another worker had the job.
func (f *trial) awaitRetry(g *gated, since time.Time, lost *node) {
	f.t.Helper()
	started := "job=" + f.id(g)
	must.Eventually(f.t, "a second attempt", func() bool {
		return slices.ContainsFunc(f.workers, func(n *node) bool {
			return slices.ContainsFunc(strings.Split(n.daemon.stderr.String(), "\n"), func(line string) bool {
				return strings.Contains(line, "job started") && strings.Contains(line, "attempt=2") && strings.Contains(line, started)
			})
		})
	})
	f.t.Logf("job %d was retried after %.0f s", g.Number, time.Since(since).Seconds())
	must.Equal(f.t, "the retry is on the worker that was lost", f.awaitAttempt(g, 2) == lost, false)
}

// leader returns the control node that last said that it writes the Checks, and the other.
func (f *trial) leader() (leader, other *node) {
	since := func(n *node) (last string) {
		for line := range strings.Lines(n.daemon.stderr.String()) {
			if strings.Contains(line, "now writes the Checks") {
				last = line // which begins with its time
			}
		}
		return last
	}
	if since(f.controls[0]) > since(f.controls[1]) {
		return f.controls[0], f.controls[1]
	}
	return f.controls[1], f.controls[0]
}

// lines asks a node's API for a job's log.
func (f *trial) lines(n *node, g *gated, token string) string {
	request := must.Get(http.NewRequestWithContext(f.t.Context(), http.MethodGet, n.url()+"/api/v1/jobs/"+f.id(g)+"/lines", nil))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	reply, err := f.client.Do(request)
	must.Do(f.t, err)
	defer reply.Body.Close()
	return string(must.Get(io.ReadAll(reply.Body)))
}

func (f *trial) vms(n *node) int { return len(must.Get(filepath.Glob(n.stateDir + "/vms/*"))) }

func TestAFleetOutlivesTheLossOfEachOfItsParts(t *testing.T) {
	full(t)
	f := newTrial(t)
	first, second := f.controls[0], f.controls[1]

	t.Log("a live log is followed from the node that does not write it")
	g := f.submit(first)
	worker := f.awaitAttempt(g, 1)
	_, other := f.owner(g)
	follower := other.command("jobs logs", "--follow", f.id(g)).start().await("job 1 waits")
	token := strings.TrimSpace(other.output("token create", "--name", "reader", "--role", "auditor"))
	must.Contain(t, f.lines(other, g, token), "job 1 waits")
	must.Lack(t, f.lines(other, g, ""), "waits") // only its worker knows that it has reached a pinned name
	for _, table := range []string{"tcp", "tcp6"} {
		must.Lack(t, string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", worker.daemon.Process.Pid, table)))), " 0A ") // no socket listens
	}

	t.Log("a worker is killed")
	bystander := f.submit(second)
	f.awaitAttempt(bystander, 1)
	worker.kill()
	f.awaitRetry(g, time.Now(), worker)
	f.expectResult(g, second, record.Incomplete, record.Valid)
	f.expectResult(bystander, first, record.Valid)
	follower.expectExit(0)
	worker.start()
	worker.daemon.await("msg=ready")
	must.Equal(t, "VMs that its next start has left", f.vms(worker), 0)

	t.Log("a worker is cut off, and comes back")
	g = f.submit(second)
	worker = f.awaitAttempt(g, 1)
	mend := f.cutOff(worker)
	f.awaitRetry(g, time.Now(), worker)
	worker.daemon.awaitThat("its VM to be gone", func() bool { return f.vms(worker) == 0 })
	mend()
	f.expectResult(g, first, record.Incomplete, record.Valid)

	t.Log("PostgreSQL restarts, with a job on each worker")
	running := []*gated{f.submit(first), f.submit(second), f.submit(first)}
	for _, g := range running {
		f.awaitAttempt(g, 1)
	}
	f.postgres.Stop(t)
	unheard := &gated{PullRequest: must.Get(f.repo.Push(99, f.base, fakegithub.Files{"other": ""}))}
	must.Equal(t, "the answer to a delivery that cannot be stored", f.deliver(first, unheard)/100, 5)
	time.Sleep(5 * time.Second)
	f.postgres.Start(t)
	for _, g := range running {
		f.expectResult(g, second, record.Valid)
	}

	t.Log("the control node that writes the Checks is killed, with a job of its own")
	leader, other := f.leader()
	for g = f.submit(first); ; g = f.submit(first) {
		f.awaitAttempt(g, 1)
		if owner, _ := f.owner(g); owner == leader {
			break
		}
		f.expectResult(g, leader, record.Valid)
	}
	other.command("jobs logs", "--follow", f.id(g)).start().await("waits")
	leader.kill()
	since, meanwhile := time.Now(), f.submit(other)
	f.awaitRetry(g, since, nil)
	f.expectResult(g, other, record.Incomplete, record.Valid)
	f.expectResult(meanwhile, other, record.Valid)
	must.Contain(t, other.output("jobs logs", f.id(g)), "waits")
	leader.start()
	leader.daemon.await("msg=ready")

	for _, n := range slices.Concat(f.workers, f.controls) {
		must.Do(t, n.daemon.Process.Signal(syscall.SIGTERM))
		n.daemon.expectExit(0)
		must.Equal(t, "VMs left on "+n.name, f.vms(n), 0)
	}
	var listed []struct{ State, Conclusion string }
	must.Do(t, json.Unmarshal([]byte(first.output("jobs list", "--json")), &listed))
	must.Equal(t, "the jobs", fmt.Sprint(listed), fmt.Sprint(slices.Repeat([]struct{ State, Conclusion string }{{"completed", "success"}}, len(f.gates))))
	for _, g := range f.gates {
		checks := f.hub.Checks(g.HeadSHA)
		must.Equal(t, fmt.Sprint("the Checks of job ", g.Number), fmt.Sprint(len(checks), " ", checks[0].Status), "1 completed")
	}
	second.output("audit check")
}
