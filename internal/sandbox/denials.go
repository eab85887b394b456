package sandbox

import (
	"slices"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// maxDenials bounds what is said after one command.
const maxDenials = 5

// denials tell an agent why the network failed it, which inside the VM looks like any other fault.
type denials struct {
	mu    sync.Mutex
	lines []string
}

func (d *denials) watch(sink event.Sink) event.Sink {
	return func(e event.Event) error {
		if reason := e.Denial(); reason != "" {
			d.add(text.Line(e.Attempt()) + " was denied: " + reason.Explain())
		}
		return sink(e)
	}
}

func (d *denials) add(line string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.lines) < maxDenials && !slices.Contains(d.lines, line) {
		d.lines = append(d.lines, line)
	}
}

// forget returns those since it was last called.
func (d *denials) forget() (lines []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	lines, d.lines = d.lines, nil
	return lines
}
