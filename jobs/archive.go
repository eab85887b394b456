package jobs

import (
	"context"
	"errors"
	"time"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// flushTime is how long a job's end waits for a fleet's bucket.
const flushTime = 10 * time.Second

func (s *Service) follow(job store.Job) {
	s.archive.Follow(job.ID, job.Attempt, func(err error) {
		s.log.WithField("job", job.ID).WithError(err).Warn("other nodes will see the job's output late")
	})
}

// flush comes before a job is complete, since any node may then write its Check. If it fails, the Check is written again with the seal.
func (s *Service) flush(ctx context.Context, l store.Lease) {
	if !s.archive.Shared() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, flushTime)
	defer cancel()
	if err := s.archive.Flush(ctx, l.Job, l.Attempt); err != nil {
		s.log.WithField("job", l.Job).WithError(err).Warn("other nodes will see the end of the job's record late")
	}
}

// filesForCheck returns a folder with all that a job's Check is made of.
func (s *Service) filesForCheck(ctx context.Context, job store.Job) (joblog.Dir, error) {
	if job.Attempt == 0 && job.State != store.Completed { // there is no record to look for
		return s.archive.Own(job.ID, 0), nil
	}
	dir, err := s.archive.Dir(ctx, job.ID, job.Attempt, record.EventsFile, record.LogFile, joblog.AnnotationsFile, joblog.NewsFile)
	if errors.Is(err, archive.ErrMismatch) { // which lasts, and must not keep the Check from completing
		s.log.WithField("job", job.ID).WithError(err).Error("the job's record cannot be read")
		return dir, nil
	}
	return dir, err
}

func (s *Service) keepArchive(ctx context.Context) {
	s.archive.Keep(ctx, func(err error) { s.log.WithError(err).Warn("what is left of sealed records will be removed later") })
}
