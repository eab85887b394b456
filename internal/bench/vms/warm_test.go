package vms

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// service is `firebreak serve` with a pool of one VM. It is stopped between its
// turns, because its timers would slow the other sides on a host with one CPU.
type service struct {
	*rig
	daemon         *os.Process
	stateDir, hook string
	db             *store.Store
	head           string
	jobs           []string
}

const branch = "refs/heads/" + fakegithub.DefaultBranch

var readyAt = regexp.MustCompile(`(?s)msg=listening address="?([\d.:]+).*msg=ready`)

func (r *rig) newService() *service {
	path, c := r.configure(r.images, "warm: 1")
	log := must.Get(os.Create(r.b.TempDir() + "/log"))
	defer log.Close()
	logged := func() []byte { return must.Get(os.ReadFile(log.Name())) }
	cmd := exec.CommandContext(context.Background(), "firebreak", "serve", "--config", path)
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must.Do(r.b, cmd.Start())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Wait()
	}()
	r.b.Cleanup(func() {
		_, _ = cmd.Process.Signal(syscall.SIGINT), cmd.Process.Signal(syscall.SIGCONT)
		if <-ended; r.b.Failed() {
			fmt.Printf("the daemon's log:\n%s", logged())
		}
	})

	s := &service{rig: r, daemon: cmd.Process, stateDir: c.StateDir}
	s.await("the daemon", func() bool { return readyAt.Match(logged()) })
	s.hook = fmt.Sprintf("http://%s/webhook", readyAt.FindSubmatch(logged())[1])
	s.db = must.Get(store.Open(r.b.Context(), c.Place()))
	r.b.Cleanup(func() { _ = s.db.Close() })
	return s
}

// await is for what is not measured.
func (s *service) await(what string, condition func() bool) {
	for start := time.Now(); !condition(); time.Sleep(100 * time.Millisecond) {
		if err := s.daemon.Signal(syscall.Signal(0)); err != nil || time.Since(start) > patience {
			s.b.Fatalf("gave up waiting for %s (%v)", what, err)
		}
	}
}

// measure pushes a commit. The first, which is the warm-up, makes the mirror.
func (s *service) measure() ratio.Sample {
	must.Do(s.b, s.daemon.Signal(syscall.SIGCONT))
	marker, before := fmt.Sprint("push ", len(s.jobs)), s.head
	s.head = s.commit(branch, before, marker)
	payload := s.repo.PushPayload(branch, before, fakegithub.Maintainer)
	watch := s.newWatch()
	defer watch.Close()
	must.Do(s.b, s.repo.Prestart())
	quiet(s.b) // by then the pool is full

	gitBefore, sent := gitTime(), time.Now()
	must.Do(s.b, fakegithub.Deliver(s.b.Context(), s.hook, "push", payload))
	acknowledged := time.Now()
	id, seen := s.firstOutput(watch, marker)
	s.jobs = append(s.jobs, id)

	s.await("the Check", func() bool {
		return slices.ContainsFunc(s.hub.Checks(s.head), func(c fakegithub.Check) bool { return c.Status == "completed" })
	})
	git := gitTime() - gitBefore
	job, t := must.Get(s.db.Job(s.b.Context(), id)), s.trace(id, seen)
	if len(s.jobs) > 1 {
		s.expect(t, event.StartWarm, marker)
	}
	must.Equal(s.b, "conclusion after "+t.outcome.Message, t.outcome.Conclusion, event.Success)
	quiet(s.b)
	must.Do(s.b, s.daemon.Signal(syscall.SIGSTOP))

	// The database keeps milliseconds.
	sample := ratio.Between(sent, slices.Concat([]ratio.Mark{
		{Phase: "acknowledged", At: acknowledged}, {Phase: "fetched and planned", At: job.Created}, {Phase: "claimed", At: job.Started},
	}, t.phases())...)
	sample.Phases = append(sample.Phases, ratio.Phase{Name: "(within those) CPU time of the stand-in GitHub's git", Took: git})
	return sample
}

// gitTime is the CPU time of the stand-in's gits that wait, and of the children that have ended. While a push is served, no others end.
func gitTime() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage) // it fails only for a bad argument
	waiting := slices.DeleteFunc(inventory.Descendants(), func(p inventory.Process) bool { return !strings.Contains(p.Command, "upload-pack") })
	return time.Duration(usage.Utime.Nano()+usage.Stime.Nano()) + time.Duration(ticks(waiting))*tick
}

// trace reads a job's record, in which output has no time. It came before it was seen, and before its step ended.
func (s *service) trace(id string, seen time.Time) trace {
	record := joblog.Of(s.stateDir, id, 1)
	t := trace{firstOutput: seen, output: string(must.Get(os.ReadFile(record.Log())))}
	for line := range bytes.Lines(must.Get(os.ReadFile(record.Events()))) {
		var e event.Event
		must.Do(s.b, json.Unmarshal(line, &e))
		switch t.add(e); {
		case e.StepFinished != nil && e.Time.Before(seen):
			t.firstOutput = e.Time
		case e.Finished != nil:
			t.outcome = *e.Finished
		}
	}
	return t
}

func (s *service) newWatch() *os.File {
	must.Do(s.b, os.MkdirAll(s.records(), 0o700))
	watch := os.NewFile(uintptr(must.Get(unix.InotifyInit1(unix.IN_CLOEXEC|unix.IN_NONBLOCK))), "inotify")
	must.Do(s.b, watch.SetReadDeadline(time.Now().Add(2*patience)))
	return watch
}

// records is the folder that has one for each job.
func (s *service) records() string {
	return filepath.Dir(filepath.Dir(string(joblog.Of(s.stateDir, "job", 1))))
}

// firstOutput returns when a new job's log has the marker in it. It sleeps on inotify, since polling would take the daemon's CPU.
func (s *service) firstOutput(watch *os.File, marker string) (id string, seen time.Time) {
	// A path that is not there yet is added once its folder has reported it.
	add := func(path string, mask uint32) {
		must.Do(s.b, must.Get(watch.SyscallConn()).Control(func(fd uintptr) { _, _ = unix.InotifyAddWatch(int(fd), path, mask) }))
	}
	add(s.records(), unix.IN_CREATE)
	for events := make([]byte, 4096); ; {
		for _, entry := range must.Get(os.ReadDir(s.records())) {
			if id = entry.Name(); slices.Contains(s.jobs, id) {
				continue
			}
			record := joblog.Of(s.stateDir, id, 1)
			add(filepath.Dir(string(record)), unix.IN_CREATE)
			add(string(record), unix.IN_CREATE)
			add(record.Log(), unix.IN_MODIFY)
			if log, _ := os.ReadFile(record.Log()); bytes.Contains(log, []byte(marker)) {
				return id, time.Now()
			}
		}
		if _, err := watch.Read(events); err != nil {
			s.b.Fatalf("no job printed its marker: %v", err)
		}
	}
}
