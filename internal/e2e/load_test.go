package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// expectFlatMemory checks the most that the daemon has ever had resident.
func (s *service) expectFlatMemory(when string) {
	peak := must.Get(units.ParseSize(inventory.Process{PID: s.daemon.Process.Pid}.Status("VmHWM")))
	s.t.Logf("the daemon's peak memory %s: %s", when, peak)
	if peak >= 150*units.MiB {
		s.t.Errorf("that is over 150MiB")
	}
}

func TestMemoryWithAGibibyteOfOutput(t *testing.T) {
	full(t)
	s := newService(t, t.TempDir(), "jobs: {test: {timeout: 1h, steps: [{run: make}]}}", "log: 2GiB")
	s.daemon.await("msg=ready")
	s.expectFlatMemory("before the job")
	pr := s.open(1, "test", "{ yes 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcde || true; } | head -c 1M >block; cat $(printf 'block %.0s' {1..1024}); echo the end")
	id := s.await(pr, "in_progress").ExternalID

	unread, pipe, err := os.Pipe()
	must.Do(t, err)
	t.Cleanup(func() { _ = unread.Close() })
	stalled := s.command("jobs logs", "--follow", id)
	stalled.Stdout = pipe
	stalled.Cancel = func() error { return stalled.Process.Kill() } // SIGINT is ignored where the suite runs in a script's background
	stalled.start()
	must.Do(t, pipe.Close())

	s.expectCheck(pr, "success", "abcde\nthe end")
	must.Equal(t, "the whole log is there", must.Get(os.Stat(joblog.Of(s.stateDir, id, 1).Log())).Size() > int64(units.GiB), true)
	must.Equal(t, "the reader's pipe is full", must.Get(unix.IoctlGetInt(int(unread.Fd()), unix.TIOCINQ)) > 32<<10, true)
	s.expectFlatMemory("after 1GiB of output")
}

func TestMemoryWithAHundredUnsignedDeliveries(t *testing.T) {
	full(t)
	s := newService(t, t.TempDir(), "jobs: {test: {steps: [{run: make}]}}", "")
	s.daemon.await("msg=ready")
	body := bytes.Repeat([]byte("x"), 25<<20)
	for _, c := range []struct {
		name, signature string
		length          int64
	}{
		{"no signature", "", int64(len(body))},
		{"a wrong signature", fakegithub.Sign(nil), int64(len(body))},
		{"a wrong signature and no length", fakegithub.Sign(nil), -1},
	} {
		var mu sync.Mutex
		answers := map[string]int{}
		var flood sync.WaitGroup
		for range 100 {
			flood.Go(func() {
				request := must.Get(http.NewRequestWithContext(t.Context(), http.MethodPost, hookURL, bytes.NewReader(body)))
				request.ContentLength, request.Header["X-Hub-Signature-256"] = c.length, []string{c.signature}
				answer := "hung up"
				if resp, err := http.DefaultClient.Do(request); err == nil {
					answer, _ = resp.Status, resp.Body.Close()
				}
				mu.Lock()
				defer mu.Unlock()
				answers[answer]++
			})
		}
		must.Do(t, fakegithub.Deliver(t.Context(), hookURL, "ping", fmt.Appendf(nil, `{"zen":%q}`, c.name)))
		flood.Wait()
		must.Lack(t, fmt.Sprint(answers), "202")
		s.expectFlatMemory(fmt.Sprintf("after 100 of 25MiB with %s (%v)", c.name, answers))
	}
	must.Equal(t, "deliveries stored", strings.Count(s.daemon.stderr.String(), `msg="delivery`), 3)
}

func TestJobThatFillsItsDiskFailsAlone(t *testing.T) {
	s := newService(t, smallDisk(t, "300M"), `jobs:
  filler: {disk: 128MiB, steps: [{run: x}]}
  neighbour: {disk: 48MiB, egress: {allow: [allowed.test]}, steps: [{run: x}]}
  huge: {disk: 290MiB, steps: [{run: x}]}`, "artifacts: 1MiB, log: 2MiB, console: 64KiB, network_events: 1000, processes: 100, free_disk: 16MiB")
	server, gate := web(t), make(chan struct{})
	server.Mux.HandleFunc("/gate", func(http.ResponseWriter, *http.Request) { <-gate })

	neighbour := s.open(1, "neighbour", "curl -fsS allowed.test/gate; head -c 30M /dev/zero >own; sync")
	s.daemon.awaitThat("the neighbour to run", func() bool { return server.Saw("/gate") })
	filler := s.open(2, "filler", "head -c 8M /dev/zero | tr '\\0' x; trap sync EXIT; cat /dev/zero >fill")
	s.expectCheck(filler, "failure", "filled the disk (128MiB)", "the log was cut at 2MiB (limits.log)")
	close(gate)
	s.expectCheck(neighbour, "success")
	s.expectCheck(s.open(3, "huge", "true"), "failure", "not enough room on the host's disk", "limits.free_disk")
	s.expectCheck(s.open(4, "filler", "true"), "success")
	listed := s.jobs("list")
	must.Equal(t, "jobs in the database, and those that a pull request removed", fmt.Sprint(strings.Count(listed, "completed"), strings.Count(listed, "action_required")), "12 8")
}

// smallDisk returns the root of a file system of this size.
func smallDisk(t *testing.T, size string) string {
	if backend == "" {
		t.Skip("boots VMs; run `make test-full`")
	}
	small, file := t.TempDir(), t.TempDir()+"/disk"
	if out, err := exec.CommandContext(t.Context(), "sh", "-ec", `mkfs.ext4 -q -m0 "$0" "$2"; mount -o loop "$0" "$1"`, file, small, size).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Cleanup(func() { must.Do(t, unix.Unmount(small, unix.MNT_DETACH)) })
	return small
}
