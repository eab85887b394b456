// Package osthread is the one place where Firebreak changes namespace.
//
// Namespaces belong to threads, and goroutines wander between threads. So work
// in another namespace happens on a thread that runs nothing else, and that
// ends with the work instead of trying to return.
package osthread

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// Namespace is a kind of namespace.
type Namespace int

// The namespaces that Firebreak makes for a thread.
const (
	Network Namespace = unix.CLONE_NEWNET
	// Mount starts as a private copy, so nothing mounted in it shows on the host or outlives its last process.
	Mount Namespace = unix.CLONE_NEWNS
)

// InNew runs fn in a new namespace and waits for it. Sockets and processes that
// fn itself makes belong to that namespace; goroutines that it starts do not.
func InNew(ns Namespace, fn func() error) error {
	return disposable(func() error {
		if err := unix.Unshare(int(ns)); err != nil {
			return fmt.Errorf("make a namespace (this needs root): %w", err)
		}
		if ns == Mount {
			if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
				return fmt.Errorf("make mounts private: %w", err)
			}
		}
		return fn()
	})
}

func disposable(fn func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, which makes the runtime end the thread
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and /proc/self shows its namespaces.
			// While this goroutine holds it, the next one gets another.
			defer runtime.UnlockOSThread()
			done <- disposable(fn)
			return
		}
		done <- fn()
	}()
	return <-done
}
