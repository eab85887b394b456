package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// A mirror lacks a job's commit if another node planned the job, or if the mirror has been collected or left out of a backup.

// pack writes a job's source, and fetches that first if need be.
func (s *Service) pack(ctx context.Context, job store.Job, w io.Writer) error {
	mirror, want := s.mirrors.Of(job.RepositoryID), source.WantOf(job.HeadSHA, job.Plan.Spec)
	// A history that is cut short would make a pack all the same, so that is asked beforehand.
	if history := want.History(); history == nil || mirror.HasHistory(ctx, history) {
		out := &begunWriter{w: w}
		if err := mirror.Pack(ctx, want, out); err == nil || out.begun || ctx.Err() != nil || mirror.Has(ctx, job.HeadSHA) {
			return err
		}
	}
	if err := s.refill(ctx, job.Trigger, want.History()); err != nil {
		return err
	}
	return mirror.Pack(ctx, want, w)
}

// paths lists the files of a job's commit.
func (s *Service) paths(ctx context.Context, job store.Job) ([]string, error) {
	mirror := s.mirrors.Of(job.RepositoryID)
	if paths, err := mirror.Paths(ctx, job.HeadSHA); err == nil || ctx.Err() != nil {
		return paths, err
	}
	if err := s.refill(ctx, job.Trigger, nil); err != nil {
		return nil, err
	}
	return mirror.Paths(ctx, job.HeadSHA)
}

// refill fetches a trigger's commit by its id, and the whole history of the others.
func (s *Service) refill(ctx context.Context, t store.Trigger, history []string) (err error) {
	mirror := s.mirrors.Of(t.RepositoryID)
	var from source.Remote
	if from.URL, from.Token, err = s.github.Source(ctx, onGitHub(t)); err == nil && history == nil {
		err = mirror.FetchCommit(ctx, from, t.HeadSHA, source.Head)
	} else if err == nil {
		var trunk string
		if trunk, err = mirror.FetchRef(ctx, from, branchPrefix+t.DefaultBranch, source.DefaultBranch); errors.Is(err, source.ErrNoRef) {
			trunk, err = t.HeadSHA, nil
		}
		if err == nil {
			err = mirror.FetchHistory(ctx, from, trunk, history...)
		}
	}
	if errors.Is(err, source.ErrTokenRefused) {
		s.github.Forget(onGitHub(t))
	}
	if err != nil {
		return fmt.Errorf("fetch the commit again: %w", err)
	}
	return nil
}

type begunWriter struct {
	w     io.Writer
	begun bool
}

func (b *begunWriter) Write(p []byte) (int, error) {
	b.begun = true
	return b.w.Write(p)
}
