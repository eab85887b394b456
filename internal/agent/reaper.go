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
	waiting map[int]chan<- int
}

func newReaper() *reaper {
	r := &reaper{waiting: map[int]chan<- int{}}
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

// start returns a channel for the exit code, which after a signal is 128 plus its number.
func (r *reaper) start(path string, argv []string, attr *syscall.ProcAttr) (<-chan int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(path, argv, attr)
	if err != nil {
		return nil, err
	}
	exited := make(chan int, 1)
	r.waiting[pid] = exited
	return exited, nil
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
		exited, ours := r.waiting[pid]
		delete(r.waiting, pid)
		if ours && status.Signaled() {
			exited <- 128 + int(status.Signal())
		} else if ours {
			exited <- status.ExitStatus()
		}
	}
}
