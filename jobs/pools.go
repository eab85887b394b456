package jobs

import (
	"context"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/webhook"
)

// maxNoticed bounds the jobs that wait for the pools to start. Polling finds any beyond that.
const maxNoticed = 1024

type bootRunner func(context.Context, runner.Terms, event.Sink) (actions.Machine, error)

func bootOn(host *machine.Host) bootRunner {
	return func(ctx context.Context, terms runner.Terms, sink event.Sink) (actions.Machine, error) {
		vm, err := runner.Boot(ctx, host, terms, sink)
		if err != nil {
			return nil, err
		}
		return vm, nil
	}
}

// workWithPools runs the pools' controller even with no pool: it then removes the registrations that earlier ones have left.
func (s *Service) workWithPools(ctx context.Context, m machines, policy actions.Policy, boot bootRunner) {
	w := s.newWorker(m)
	pools := actions.New(actions.Options{
		Config: s.config, GitHub: s.github, Store: s.store, Log: s.log,
		Policy: policy, Room: s.share(w), Machines: countedMachines{w, boot}, Records: runnerRecords{s},
	})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { w.work(ctx) })
	running.Go(func() { pools.Run(ctx) })
	for {
		select {
		case job := <-s.noticed:
			pools.Notice(job)
		case <-ctx.Done():
			return
		}
	}
}

// notice tells the pools of a job. Of a repository that is not served they hear only which job a runner has taken, which makes no demand.
func (s *Service) notice(e webhook.Event) {
	if e.WorkflowJob == nil || e.Installation == 0 || len(s.config.Actions.Pools) == 0 {
		return
	}
	job := github.DeliveredJob(e)
	if taken := job.RunnerID != 0 && job.Status != github.JobQueued; !taken && !s.config.Repositories.Match(e.Repository.FullName) {
		return
	}
	select {
	case s.noticed <- job:
	default:
	}
}
