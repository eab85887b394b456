package machine

import (
	"strings"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/mask"
)

const usageEvery = 10 * time.Second

// Observe has the VM's use of the processor go to sink from now until it is killed, and with
// it the programs that the guest says it starts during each Run. It asks nothing of the guest yet.
func (m *Machine) Observe(masker mask.Masker, sink event.Sink) {
	m.ObserveUpTo(m.host.Config.Limits.Processes, masker, sink)
}

// ObserveUpTo is Observe with another limit on programs than limits.processes.
func (m *Machine) ObserveUpTo(limit int, masker mask.Masker, sink event.Sink) {
	m.meter = startMeter(m.group.CPUTime, usageEvery, sink)
	if limit > 0 {
		m.claims = newClaims(limit, masker, sink)
		m.link.Programs = m.claims.take
	}
}

// ObserveNames is ObserveUpTo for a VM that has secrets which the host does not know, and so cannot mask. It keeps no program's arguments.
func (m *Machine) ObserveNames(limit int, masker mask.Masker, sink event.Sink) {
	m.ObserveUpTo(limit, masker, withoutArguments(sink))
}

func withoutArguments(sink event.Sink) event.Sink {
	return func(e event.Event) error {
		if e.GuestClaim != nil {
			for i, p := range e.GuestClaim.Processes {
				// A program can put its whole command line into its name.
				if line := strings.Fields(strings.Join(p.Command, " ")); len(line) > 1 {
					e.GuestClaim.Processes[i].Command, e.GuestClaim.Processes[i].Cut = line[:1], true
				}
			}
		}
		return sink(e)
	}
}

// meter emits Usage. A nil one does nothing.
type meter struct {
	cpuTime func() (time.Duration, error)
	once    sync.Once
	last    chan reading
	done    chan struct{}
}

// reading is zero if there was nothing to read, as when the VMM has ended by itself.
type reading struct {
	at  time.Time
	cpu time.Duration
}

func startMeter(cpuTime func() (time.Duration, error), every time.Duration, sink event.Sink) *meter {
	m := &meter{cpuTime: cpuTime, last: make(chan reading, 1), done: make(chan struct{})}
	before := m.read()
	go func() {
		defer close(m.done)
		for more := true; more; {
			var now reading
			select {
			case <-time.After(every):
				now = m.read()
			case now = <-m.last:
				more = false
			}
			if !now.at.After(before.at) || now.cpu < before.cpu {
				continue
			}
			if !before.at.IsZero() {
				_ = sink.Emit(event.Event{Usage: &event.Usage{IntervalMS: max(now.at.Sub(before.at).Milliseconds(), 1), CPUMS: (now.cpu - before.cpu).Milliseconds()}})
			}
			before = now
		}
	}()
	return m
}

func (m *meter) read() reading {
	cpu, err := m.cpuTime()
	if err != nil {
		return reading{}
	}
	return reading{time.Now(), cpu}
}

// end takes the last reading, while there is still a VMM to measure. It does not wait for the sink, which must not delay a kill.
func (m *meter) end() {
	if m != nil {
		m.once.Do(func() { m.last <- m.read() })
	}
}

// wait returns once the last event has been emitted.
func (m *meter) wait() {
	if m != nil {
		<-m.done
	}
}
