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
	err := s.archive.Own(job.ID, job.Attempt).Compare(func() (earlier store.Job, dir joblog.Dir, err error) {
		if earlier, err = s.store.Baseline(ctx, job); err == nil {
			ctx, cancel := context.WithTimeout(ctx, flushTime)
			defer cancel()
			dir, err = s.archive.Dir(ctx, earlier.ID, earlier.Attempt, record.EventsFile)
		}
		return earlier, dir, err
	})
	if err != nil && !errors.Is(err, store.ErrNoJob) {
		s.log.WithField("job", job.ID).WithError(err).Warn("the Check will not say what is new")
	}
}
