package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/learn"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// runScreen shows a local job as it runs, and keeps its report.
type runScreen struct {
	interrupted    <-chan struct{}
	stdout, stderr io.Writer
	announce       bool
	// stuck is set once a write has been given up on. That write may still be under way.
	stuck    bool
	hadShell bool
	// midLine says that stdout does not end with a line break.
	midLine bool
	// artifacts is nil unless they are to be saved.
	artifacts *joblog.Blob

	mu     sync.Mutex
	report *report.Report
	// learning is nil without --learn.
	learning *learn.Run
}

func newRunScreen(ctx context.Context) *runScreen {
	return &runScreen{interrupted: ctx.Done(), stdout: inertIfTerminal(os.Stdout), stderr: inertIfTerminal(os.Stderr), report: report.New(nil)}
}

// inertIfTerminal leaves a pipe or a file the job's exact bytes.
func inertIfTerminal(f *os.File) io.Writer {
	if term.IsTerminal(int(f.Fd())) {
		return text.NewPlainWriter(f)
	}
	return f
}

func (s *runScreen) begin(r *report.Report, backend string, announceSteps bool) {
	s.report, s.announce = r, announceSteps
	r.VM.Backend = backend
}

func (s *runScreen) sink() event.Sink {
	return func(e event.Event) error {
		switch {
		case e.Output != nil && e.Output.Stderr:
			return s.write(s.stderr, e.Output.Data)
		case e.Output != nil:
			if data := e.Output.Data; len(data) > 0 {
				s.midLine = data[len(data)-1] != '\n'
			}
			return s.write(s.stdout, e.Output.Data)
		case s.artifacts == nil:
		case e.Blob != nil && e.Blob.Kind == event.Artifacts:
			return s.artifacts.Append(e.Blob.Data)
		case e.Collected != nil && e.Collected.Kind == event.Artifacts:
			if err := s.artifacts.End(*e.Collected); err != nil {
				return err
			}
		}
		s.mu.Lock()
		if s.report.Add(e); s.learning != nil {
			s.learning.Add(e)
		}
		s.mu.Unlock()
		if e.StepStarted != nil && s.announce {
			return s.write(s.stderr, fmt.Appendf(nil, "firebreak: step %d of %d: %s\n", e.StepStarted.Index+1, len(s.report.Steps), e.StepStarted.Name))
		}
		return nil
	}
}

// write waits for a slow reader, which holds up the job as it would any command. Only a signal ends the wait.
func (s *runScreen) write(w io.Writer, p []byte) error {
	if s.stuck {
		return nil
	}
	p = bytes.Clone(p)
	done := make(chan error, 1)
	go func() {
		_, err := w.Write(p)
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-s.interrupted:
	}
	select {
	case err := <-done:
		return err
	case <-time.After(time.Second):
		s.stuck = true
		return nil
	}
}

// finish closes the report, and with explain says what went wrong.
func (s *runScreen) finish(outcome event.Outcome, explain bool) *report.Report {
	s.report.Add(event.Event{Time: time.Now(), Finished: &outcome})
	if s.stuck || !explain {
		return s.report
	}
	flushPlain(s.stdout, s.stderr)
	if unseen := s.report.Unseen(); unseen != "" {
		say("%s", unseen)
	}
	for _, line := range slices.Concat(s.report.Used(), s.report.Troubles()) {
		say("%s", line)
	}
	switch {
	case outcome.Conclusion == event.Error:
		say("the runner failed: %s", outcome.Message)
	case outcome.Conclusion != event.Success && (s.announce || outcome.Cause != event.CauseExitStatus):
		say("%s", outcome.Message)
	}
	return s.report
}
