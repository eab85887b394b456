package agent

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

const (
	// reportEvery is also the most that is lost with a VM that is killed.
	reportEvery = 250 * time.Millisecond
	// maxUnsent bounds the programs that wait for a host that is slow, or for the next step.
	maxUnsent = 4096
	// lastLook is how long the end of a step waits for /proc, where a process can hold up a read for ever.
	lastLook = 2 * time.Second
)

// tree numbers the programs that start, and keeps them until they are sent.
type tree struct {
	proc procFS
	// running has the ID of what each process runs. After a fork, that is its parent's program.
	running     map[int32]uint32
	count, most uint32

	mu     sync.Mutex
	unsent guest.Programs
}

func (t *tree) full() bool { return t.count >= t.most }

func (t *tree) forked(parent, child int32) { t.running[child] = t.running[parent] }

// started makes do with the name of a program that has ended. If that is gone too, its children count as its parent's.
func (t *tree) started(pid int32, line []byte) {
	uid, ok := t.proc.user(pid)
	cut := len(line) == 0 || len(line) > guest.MaxCommandLine
	if len(line) == 0 {
		line = t.proc.name(pid)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !ok || len(line) == 0 || len(t.unsent.Started) >= maxUnsent {
		t.unsent.Missed++
		return
	}
	t.count++
	t.unsent.Started = append(t.unsent.Started, guest.Program{
		ID: t.count, Parent: t.running[pid], PID: pid, UID: uid, CommandLine: line[:min(len(line), guest.MaxCommandLine)], Cut: cut,
	})
	t.running[pid] = t.count
}

func (t *tree) miss() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unsent.Missed++
}

// send passes on what is unsent.
func (t *tree) send(report func(guest.Programs)) {
	t.mu.Lock()
	all := t.unsent
	t.unsent = guest.Programs{Polled: all.Polled}
	t.mu.Unlock()
	for batch := range slices.Chunk(all.Started, guest.MaxPrograms) {
		report(guest.Programs{Polled: all.Polled, Started: batch, Missed: all.Missed})
		all.Missed = 0
	}
	if all.Missed > 0 {
		report(guest.Programs{Polled: all.Polled, Missed: all.Missed})
	}
}

// lookout is a way to learn of forks and execs.
type lookout interface {
	begin()
	// wait returns when there may be something to gather. gather does not wait.
	wait()
	gather(*tree)
	close()
}

// programWatch fills a tree until that is full, and from then on costs nothing.
type programWatch struct {
	tree    tree
	lookout lookout
	begun   chan struct{}
	// gathering guards all of the tree but what is unsent.
	gathering sync.Mutex
}

// prepareWatch makes a watch that costs nothing until it begins, and so can be in a snapshot.
func (a *agent) prepareWatch() {
	if a.programs != nil {
		return
	}
	w := &programWatch{tree: tree{proc: "/proc", running: map[int32]uint32{}}, begun: make(chan struct{})}
	if c, err := openConnector(); err == nil {
		w.lookout = c
	} else {
		w.lookout, w.tree.unsent.Polled = &poller{}, true
	}
	ready := make(chan struct{})
	go func() {
		// A command line is gone when its program ends, so this thread goes ahead of the job's. It ends
		// with the goroutine, and starts no process that could inherit that.
		runtime.LockOSThread()
		_ = unix.Setpriority(unix.PRIO_PROCESS, 0, -20)
		close(ready)
		for more := true; more; more = w.gather() {
			w.lookout.wait()
			<-w.begun
		}
		w.lookout.close()
	}()
	<-ready
	a.programs = w
}

func (w *programWatch) gather() (more bool) {
	w.gathering.Lock()
	defer w.gathering.Unlock()
	if !w.tree.full() {
		w.lookout.gather(&w.tree)
	}
	return !w.tree.full()
}

// forward reports programs until stop is called, which also passes on those that have started by then.
func (w *programWatch) forward(report func(guest.Programs)) (stop func()) {
	gathered, done := make(chan struct{}), make(chan struct{})
	end := sync.OnceFunc(func() { close(gathered) })
	go func() {
		defer close(done)
		tick := time.NewTicker(reportEvery)
		defer tick.Stop()
		for more := true; more; w.tree.send(report) {
			select {
			case <-tick.C:
			case <-gathered:
				more = false
			}
		}
	}()
	return func() {
		defer time.AfterFunc(lastLook, end).Stop()
		go func() {
			w.gather()
			end()
		}()
		<-done
	}
}

// reportPrograms covers a step. One watch lasts for all of a job's, so that what an earlier one left running has its place.
func (a *agent) reportPrograms(run guest.Run, report func(guest.Programs)) (stop func()) {
	if run.Programs == 0 {
		return func() {}
	}
	a.prepareWatch()
	w := a.programs
	if w.tree.most == 0 {
		w.tree.most = run.Programs
		close(w.begun)
		w.lookout.begin()
	}
	return w.forward(report)
}
