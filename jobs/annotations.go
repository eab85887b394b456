package jobs

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/firebreak-ci/firebreak/internal/annotate"
	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// annotationsOf returns the same list each time for a completed job, so that sending it can go on where it stopped.
func (s *Service) annotationsOf(ctx context.Context, job store.Job, dir joblog.Dir, sealed bool) (joblog.Annotations, error) {
	var list []annotate.Annotation
	for _, p := range job.Plan.Problems {
		list = append(list, annotate.Annotation{
			Path: p.File, StartLine: p.Line, EndLine: p.Line, StartColumn: p.Column, EndColumn: p.Column, Level: annotate.Failure, Message: p.Message,
		})
	}
	if job.State != store.Completed || job.Attempt == 0 {
		return joblog.Annotations{List: list}, nil
	}
	// A copy may lack the end of the log until it is sealed, and would then give another list.
	if kept, ok := dir.Annotations(); ok || !sealed && dir != s.archive.Own(job.ID, job.Attempt) {
		return kept, nil
	}
	dir, err := s.archive.Dir(ctx, job.ID, job.Attempt, record.LogFile, record.JUnitFile)
	if errors.Is(err, archive.ErrMismatch) {
		return joblog.Annotations{}, nil
	} else if err != nil {
		return joblog.Annotations{}, err
	}
	return s.findAnnotations(ctx, job, dir), nil
}

// findAnnotations reads an ended attempt's log once. A large one takes seconds, so that is done before the Check's turn in the outbox.
func (s *Service) findAnnotations(ctx context.Context, job store.Job, dir joblog.Dir) (found joblog.Annotations) {
	if kept, ok := dir.Annotations(); ok {
		return kept
	}
	var readers [2]io.Reader
	for i, path := range []string{dir.Log(), dir.JUnit()} {
		if f, err := os.Open(path); err == nil {
			defer f.Close()
			readers[i] = f
		}
	}
	var err error
	found.List, found.LeftOut = annotate.Collect(readers[0], readers[1], func() (files []string) {
		files, err = s.paths(ctx, job)
		return files
	})
	if err != nil {
		s.log.WithField("job", job.ID).WithError(err).Warn("the Check goes without annotations")
		return joblog.Annotations{}
	}
	_ = dir.KeepAnnotations(found) // they can be found again
	return found
}
