package recipe

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const maxHostLines = 20

// traffic is what the gateway says of a build.
type traffic struct {
	failOnDenied bool
	stop         context.CancelCauseFunc

	mu     sync.Mutex
	report *report.Report
}

func newTraffic(failOnDenied bool, stop context.CancelCauseFunc) *traffic {
	return &traffic{failOnDenied: failOnDenied, stop: stop, report: report.New(nil)}
}

func (t *traffic) add(e event.Event) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.report.Add(e)
	if reason := e.Denial(); reason != "" && t.failOnDenied {
		t.stop(fmt.Errorf(`the recipe has "on_denied: fail", and some of its traffic was denied: %s`, reason.Explain()))
	}
	return nil
}

// troubles returns, a line each, what the build did not reach, with the rule that would allow it.
func (t *traffic) troubles() (lines []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.report.Egress {
		if (e.Verdict == event.Allowed && e.Error == "") || len(lines) == maxHostLines {
			continue
		}
		line := text.Line(e.Target() + " was " + e.Outcome())
		if e.Allow != "" {
			line += fmt.Sprintf(`; to allow it, add "- %s" under egress.allow in the recipe`, e.Allow)
		}
		lines = append(lines, line)
	}
	return slices.Concat(lines, t.report.RefusedLines(), t.report.Remarks())
}
