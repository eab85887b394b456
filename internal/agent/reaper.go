package agent

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// reaper starts processes and collects every one that ends, orphans included.
// os/exec cannot be used beside it, since the two would race for exit statuses.
type reaper struct {
	mu      sync.Mutex
	waiting map[int]*child
}

func newReaper() *reaper {
	r := &reaper{waiting: map[int]*child{}}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	// The kernel lets through to PID 1 any signal that has a handler, as all do in Go.
	// Catching these keeps a script's "kill -TERM 1" or "killall" from ending the VM.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	go func() {
		for range ended {
			r.collect()
		}
	}()
	return r
}

// child is a process that the reaper started.
type child struct {
	pid    int
	exited chan struct{}
	code   int // set before exited closes
}

// wait returns the exit code, which after a signal is 128 plus its number.
func (c *child) wait() int {
	<-c.exited
	return c.code
}

func (r *reaper) start(path string, argv []string, attr *syscall.ProcAttr) (*child, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(path, argv, attr)
	if err != nil {
		return nil, err
	}
	r.waiting[pid] = &child{pid: pid, exited: make(chan struct{})}
	return r.waiting[pid], nil
}

func (r *reaper) collect() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if c, ours := r.waiting[pid]; ours {
			if c.code = status.ExitStatus(); status.Signaled() {
				c.code = 128 + int(status.Signal())
			}
			delete(r.waiting, pid)
			close(c.exited)
		}
	}
}
