package jobs

import (
	"context"
	"runtime"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	poolterms "github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/webhook"
)

// maxNoticed bounds the jobs that wait for the pools to start. Polling finds any beyond that.
const maxNoticed = 1024

func (s *Service) poolConfig() *config.Config { return s.config.Now() }

func (s *Service) poolSecrets(names []string) (credential.Set, error) {
	return s.poolConfig().Credentials.Load(names)
}

// RunPools runs the pools' controller, even with no pool: it then removes the registrations that earlier ones have left.
// Once draining has ended it starts no runner, and it returns when none is left. The end of ctx destroys them.
func (s *Service) RunPools(draining, ctx context.Context) {
	s.runPools(draining, ctx, poolterms.New(s.poolConfig, s.github, s.hosts, s.log))
}

func (s *Service) runPools(draining, ctx context.Context, policy actions.Policy) {
	if s.config.Fleet() {
		s.runPoolsInTurn(draining, ctx, policy)
		return
	}
	pools := s.newPools(policy)
	defer context.AfterFunc(draining, pools.Drain)()
	s.runController(ctx, pools, func(ctx context.Context) {
		for {
			select {
			case job := <-s.noticed:
				pools.Notice(job)
			case <-ctx.Done():
				return
			}
		}
	})
}

func (s *Service) newPools(policy actions.Policy) *actions.Pools {
	return actions.New(actions.Options{
		Config: s.config, Served: func(name string) bool { return s.poolConfig().Repositories.Match(name) },
		GitHub: s.github, Store: s.store, Log: s.log, Policy: policy, Room: recordableRoom{s.hosts, &s.dispatcher}, Records: runnerRecords{s},
	})
}

// recordableRoom has none while this node could not keep another record.
type recordableRoom struct {
	actions.Room
	dispatcher *dispatcher
}

func (r recordableRoom) Reserve(t runner.Terms, spare bool) (_ actions.Place, lacks string) {
	r.dispatcher.mu.Lock()
	full := r.dispatcher.refusals[diskBar] != ""
	r.dispatcher.mu.Unlock()
	if full {
		return nil, "control's disk is full, so a job could not be recorded (limits.free_disk)"
	}
	return r.Room.Reserve(t, spare)
}

// runController runs one, and for as long has listen tell it of deliveries.
func (s *Service) runController(ctx context.Context, pools *actions.Pools, listen func(context.Context)) {
	var beside sync.WaitGroup
	defer beside.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	beside.Go(func() { listen(ctx) })
	joined := s.hosts.Joined()
	beside.Go(func() {
		for {
			select {
			case <-joined:
				joined = s.hosts.Joined()
				pools.Recheck()
			case <-ctx.Done():
				return
			}
		}
	})
	pools.Run(ctx)
}

// workWithPools runs native jobs, and offers the same host to the pools. It returns once their runners have left it too.
func (s *Service) workWithPools(ctx context.Context, m machines, vms runnerMachines) {
	w := s.newWorker(m)
	admitting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.admitting, cancel)()
	host := newPoolHost(admitting, sharedRoom{w}, vms)
	own := store.Worker{Arch: runtime.GOARCH, Labels: s.config.Worker.Labels}
	defer s.hosts.Add(func() store.Worker { return own }, host)()
	w.workUntil(ctx, admitting)
	host.awaitEmpty()
}

// notice tells a single host's pools of a job. In a fleet they read the stored deliveries.
func (s *Service) notice(e webhook.Event) {
	if job, matters := s.forPools(e); matters && !s.config.Fleet() {
		select {
		case s.noticed <- job:
		default:
		}
	}
}

// forPools returns what a delivery says of a job. Of a repository that is not served the pools hear only which job a runner has taken, which makes no demand.
func (s *Service) forPools(e webhook.Event) (job github.WorkflowJob, matters bool) {
	if e.WorkflowJob == nil || e.Installation == 0 || len(s.config.Actions.Pools) == 0 {
		return job, false
	}
	job = github.DeliveredJob(e)
	taken := job.RunnerID != 0 && job.Status != github.JobQueued
	return job, taken || s.poolConfig().Repositories.Match(e.Repository.FullName)
}
