package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestUsageCoversTheJobAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		born := time.Now()
		var gone atomic.Bool
		twoCPUs := func() (time.Duration, error) {
			if gone.Load() {
				return 0, fs.ErrNotExist
			}
			return 2 * time.Since(born), nil
		}
		time.Sleep(time.Hour) // in the pool
		var got []event.Usage
		slow := make(chan struct{})
		m := startMeter(twoCPUs, usageEvery, func(e event.Event) error {
			if got = append(got, *e.Usage); len(got) == 2 {
				<-slow
			}
			return nil
		})
		time.Sleep(23 * time.Second)
		m.end() // while the sink is stuck
		gone.Store(true)
		m.end()
		time.Sleep(time.Minute)
		close(slow)
		m.wait()
		must.Equal(t, "usage", fmt.Sprint(got), "[{10000 20000} {10000 20000} {3000 6000}]")
	})
}

func TestB11DestroyOwnsUpToWhatIsLeft(t *testing.T) {
	undone := 0
	undo := func(err error) func() error { return func() error { undone++; return err } }
	m := &Machine{started: func() {}, undo: []func() error{undo(nil), undo(fs.ErrPermission), undo(nil)}}
	for range 2 {
		err := m.Destroy()
		must.Equal(t, "not removed, and why", errors.Is(err, ErrNotRemoved) && errors.Is(err, fs.ErrPermission), true)
	}
	must.Equal(t, "steps undone", undone, 3)
	must.Do(t, (&Machine{started: func() {}, undo: []func() error{undo(nil)}}).Destroy())
}
