package jobs

import (
	"context"
	"errors"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// findNews compares an ended attempt with the default branch's run. It comes before the job is complete, and never after.
func (s *Service) findNews(ctx context.Context, job store.Job) {
	earlier, err := s.store.Baseline(ctx, job)
	if err == nil {
		err = s.archive.Own(job.ID, job.Attempt).Compare(earlier, func() (joblog.Dir, error) {
			ctx, cancel := context.WithTimeout(ctx, flushTime)
			defer cancel()
			return s.archive.Dir(ctx, earlier.ID, earlier.Attempt, record.EventsFile)
		})
	}
	if err != nil && !errors.Is(err, store.ErrNoJob) {
		s.log.WithField("job", job.ID).WithError(err).Warn("the Check will not say what is new")
	}
}
