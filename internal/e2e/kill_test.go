package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// killPoint is a while after something that the daemon logs, or after a step has called the test's server.
type killPoint struct {
	after  string
	within time.Duration
	// needsVM has a job queued that runs in one.
	needsVM bool
}

const inStep = "in a step"

var killPoints = []killPoint{
	{"", 300 * time.Millisecond, false},
	{"msg=listening", 50 * time.Millisecond, false},
	{"msg=listening", 2 * time.Second, false}, // the VM that tries the host
	{"delivery accepted", 5 * time.Millisecond, false},
	{"delivery accepted", 300 * time.Millisecond, false},
	{"job planned", 100 * time.Millisecond, false},
	{"job started", 300 * time.Millisecond, true},
	{"job started", 3 * time.Second, true},
	{inStep, 200 * time.Millisecond, true},
	{"job ended", 50 * time.Millisecond, true},
}

// FIREBREAK_SEED chooses other points, and FIREBREAK_KILLS another number of them.
func TestB11KillAtAHundredSeededPoints(t *testing.T) {
	full(t)
	seed := must.Get(strconv.ParseUint(cmp.Or(os.Getenv("FIREBREAK_SEED"), "1"), 10, 64))
	kills := must.Get(strconv.Atoi(cmp.Or(os.Getenv("FIREBREAK_KILLS"), "100")))
	random := rand.New(rand.NewPCG(seed, 0))
	const runs = "jobs: {test: {egress: {allow: [allowed.test]}, artifacts: [a], steps: [{run: 'curl -fsS allowed.test/step >a'}]}}"
	s := newService(t, t.TempDir(), runs, "")
	var steps atomic.Int64
	web(t).Mux.HandleFunc("/step", func(http.ResponseWriter, *http.Request) { steps.Add(1) })
	must.Do(t, s.daemon.Process.Kill())
	<-s.daemon.done

	var acknowledged []fakegithub.PullRequest
	var abandoned []string
	number, sent, withLeftovers := 0, 0, 0
	for range kills {
		point := killPoints[random.IntN(len(killPoints))]
		delay := time.Duration(random.Int64N(int64(point.within)))
		// A job file that is no YAML gets its Check without a VM.
		files := []string{"jobs: [", "jobs: [", "jobs: ["}
		if point.needsVM {
			files[0] = runs
		}
		var prs []fakegithub.PullRequest
		for _, file := range files {
			number++
			prs = append(prs, must.Get(s.repo.Push(number, s.base, fakegithub.Files{jobfile.Name: file, "number": fmt.Sprint(number)})))
		}
		pause, stepsBefore := time.Duration(random.Int64N(int64(100*time.Millisecond))), steps.Load()

		s.daemon = s.command("serve").start()
		alive, killed := context.WithCancel(t.Context())
		var sending sync.WaitGroup
		sending.Go(func() {
			for !strings.Contains(s.daemon.stderr.String(), "msg=listening") && alive.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			for _, pr := range prs {
				if sent++; fakegithub.Deliver(t.Context(), hookURL, "pull_request", s.repo.Payload(pr)) == nil {
					acknowledged = append(acknowledged, pr)
				}
				time.Sleep(pause)
			}
		})
		s.awaitPoint(point, func() bool { return steps.Load() > stepsBefore })
		time.Sleep(delay)
		must.Do(t, s.daemon.Process.Kill())
		<-s.daemon.done
		killed()
		sending.Wait()

		if strings.Contains(s.daemon.stderr.String(), "msg=listening") {
			s.expectSwept(abandoned)
		}
		if abandoned = s.added(); len(abandoned) > 0 {
			withLeftovers++
		}
	}

	s.start()
	s.expectSwept(abandoned)
	for _, pr := range acknowledged {
		s.await(pr, "completed")
		s.awaitSeal(pr.HeadSHA)
	}
	s.daemon.awaitThat("every job to have completed", func() bool {
		var listed []struct{ State string }
		must.Do(t, json.Unmarshal([]byte(s.jobs("list", "--json")), &listed))
		return !strings.Contains(fmt.Sprint(listed), "queued") && !strings.Contains(fmt.Sprint(listed), "running")
	})
	must.Do(t, s.daemon.Process.Signal(syscall.SIGTERM))
	s.daemon.expectExit(0)
	s.output("audit check")
	must.Lack(t, fmt.Sprint(inventory.Processes()), s.stateDir)
	must.Equal(t, "files that were never finished", fmt.Sprint(partialFiles(s.stateDir)), "[]")
	must.Equal(t, "some kills left something to remove, and some cut off a delivery", withLeftovers > 0 && len(acknowledged) < sent, true)
	t.Logf("seed %d: %d kills, of which %d left something; %d of %d deliveries were acknowledged", seed, kills, withLeftovers, len(acknowledged), sent)
}

// awaitPoint looks more often than awaitThat, or the narrow points would be missed.
func (s *service) awaitPoint(p killPoint, stepped func() bool) {
	s.t.Helper()
	reached := func() bool { return strings.Contains(s.daemon.stderr.String(), p.after) }
	if p.after == inStep {
		reached = stepped
	}
	s.daemon.awaitThat(p.after, func() bool {
		for i := 0; i < 2000 && !reached(); i++ {
			time.Sleep(time.Millisecond)
		}
		return reached()
	})
}

// expectSwept leaves out what a new VM may have too: its uid, and the number of its namespace.
func (s *service) expectSwept(abandoned []string) {
	s.t.Helper()
	now := fmt.Sprint(s.added())
	for _, item := range abandoned {
		if strings.HasPrefix(item, "cgroup") || strings.HasPrefix(item, "process") || strings.Contains(item, s.stateDir) {
			must.Lack(s.t, now, item)
		}
	}
}

func partialFiles(dir string) (found []string) {
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && strings.Contains(d.Name(), "partial") {
			found = append(found, path)
		}
		return nil
	})
	return found
}
