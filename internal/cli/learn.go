package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/learn"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// maxLearningRuns bounds how often a job runs that inspection keeps getting in the way of.
const maxLearningRuns = 3

// startLearning opens the network to a job that is ready to start.
func (f *runFlags) startLearning(ctx context.Context, job *localJob) {
	ceiling := job.host.Config.Egress.Ceiling
	if f.config.path == "" {
		say("learning: this run may reach every public host, and send anything there; use it only on code that you trust")
	} else {
		say("learning: this run may reach every public host under egress.ceiling (%s), and send anything there; use it only on code that you trust", ceiling)
	}
	job.learning = learn.New(job.spec.Rights.Network, ceiling, func(want preset.Want) []preset.Registry {
		registries, _, err := job.host.Registries(ctx, job.spec.Rights.Image, []preset.Want{want})
		if err != nil && !errors.As(err, &preset.NoAddress{}) {
			say("learning: %v", err)
		}
		return registries
	})
}

// learnFrom runs a job until it passes, or fails with no help from the learning itself.
func learnFrom(job localJob, screen *runScreen, run func(localJob) event.Outcome) event.Outcome {
	screen.learning = job.learning
	for runs := 1; ; runs++ {
		job.spec.Rights.Network = screen.learning.Network()
		outcome := run(job)
		next, hosts := screen.learning.Again()
		if outcome.Conclusion != event.Failure || next == nil || runs == maxLearningRuns || screen.hadShell || screen.stuck {
			return outcome
		}
		say("learning: the job failed where it was being inspected, so it runs again with these passed through: %s", hosts)
		screen.learning = next
	}
}

// printLearned writes the block after the job's own output. A job that never came to its steps has taught nothing.
func (s *runScreen) printLearned() error {
	if _, ran := s.report.TimingsMS[event.PhaseSteps]; s.learning == nil || !ran || s.stuck {
		return nil
	}
	network, notes := s.learning.Result()
	block := network.Block()
	if s.report.Conclusion != event.Success {
		notes = append(notes, "the job did not pass, so it may need more than this")
	}
	file := "jobs:\n learned:\n  steps: [{run: x}]\n  " + strings.ReplaceAll(block, "\n", "\n  ")
	if _, err := jobfile.Parse("the block", []byte(file), jobfile.Limits{Size: units.GiB, Jobs: 1}); err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		notes = append(notes, "this is too much for one job: "+first)
	}
	for _, note := range notes {
		say("learning: %s", note)
	}
	say("learning: put this under the job in %s, in place of its egress:", jobfile.Name)
	if s.midLine {
		block = "\n" + block
	}
	if _, err := os.Stdout.WriteString(block); err != nil {
		return fmt.Errorf("print the egress block: %w", err)
	}
	return nil
}
