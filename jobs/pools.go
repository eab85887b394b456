package jobs

import (
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/webhook"
)

// maxNoticed bounds the jobs that wait for the pools to start. Polling finds any beyond that.
const maxNoticed = 1024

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
