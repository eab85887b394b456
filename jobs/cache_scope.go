package jobs

import (
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/cache"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// grantCache keeps of a job's cached paths those that the default branch lists for its key, since a drive is room on the host.
func (f facts) grantCache(plan *store.Planned, key string, c *config.Config) {
	var listed, others []string
	if known := f.trusted.cells(key); len(known) > 0 {
		listed = known[0].Work.Cache
	}
	asked := plan.Work.Cache
	plan.Work.Cache = nil
	for _, path := range asked {
		if slices.Contains(listed, path) {
			plan.Work.Cache = append(plan.Work.Cache, path)
		} else {
			others = append(others, path)
		}
	}
	if others != nil {
		plan.Notes = append(slices.Clip(plan.Notes), "These are not cached until the default branch lists them for this job: "+strings.Join(others, ", "))
	}
	if plan.Work.Cache != nil {
		// A commit that the branch has left behind can be run again, and its cache would be a step back.
		saves := f.CredentialTrust() == config.TrustDefaultBranch && f.HeadSHA == f.tip
		plan.Cache = jobfile.CacheTerms{Size: c.Limits.Cache, Saves: saves && c.Limits.Cache > 0}
	}
}

// cacheScope goes by the repository's id and the host's own verdict on the event. A commit chooses only among its repository's job names.
func cacheScope(job store.Job) *cache.Scope {
	if job.Plan.Cache.Size == 0 {
		return nil
	}
	return &cache.Scope{
		Key:     cache.Key{RepositoryID: job.RepositoryID, Job: job.Name},
		Origin:  cache.Origin{Repository: job.Repository, Commit: job.HeadSHA, Planned: job.Created},
		Trusted: job.Trust == store.Trusted,
		Saves:   job.Plan.Cache.Saves,
	}
}
