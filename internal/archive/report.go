package archive

import (
	"context"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// Report sums up a job's last attempt.
func (a *Archive) Report(ctx context.Context, job store.Job) (*report.Report, error) {
	dir, err := a.Dir(ctx, job.ID, job.Attempt, record.EventsFile, joblog.NewsFile)
	if err != nil {
		return nil, err
	}
	return dir.Report(job)
}
