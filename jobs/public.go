package jobs

import (
	"context"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// publicFresh is how long a delivery's word that a repository is public holds for a job that starts.
	publicFresh = time.Minute
	// publicWait bounds the question to GitHub after that.
	publicWait = 10 * time.Second
)

// publish opens an attempt's page to anyone, if its repository is public as it starts. The job does not wait for this.
func (s *Service) publish(ctx context.Context, a *attempt, credentials bool) {
	if credentials || !s.isPublic(ctx, a.job) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.private {
		return
	}
	a.public = true
	if err := s.store.SetPublic(ctx, a.job.ID, a.job.Attempt, true); err != nil {
		s.log.WithField("job", a.job.ID).WithError(err).Warn("the job's page will need a sign-in")
	}
}

func (s *Service) isPublic(ctx context.Context, job store.Job) bool {
	if job.PublicAt == 0 {
		return false
	} else if time.Since(time.UnixMilli(job.PublicAt)).Abs() < publicFresh {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, publicWait)
	defer cancel()
	public, err := s.github.IsPublic(ctx, onGitHub(job.Trigger))
	if err != nil {
		s.log.WithField("job", job.ID).WithError(err).Warn("the job's page will need a sign-in, as GitHub did not say whether its repository is still public")
	}
	return public && err == nil
}

// conceal closes the page before an event is recorded after which the log can hold something private. It runs under the attempt's lock.
func (s *Service) conceal(ctx context.Context, a *attempt, e event.Event) error {
	if a.private || !s.bringsPrivate(e) {
		return nil
	}
	return s.closePage(ctx, a)
}

// closePage runs under the attempt's lock.
func (s *Service) closePage(ctx context.Context, a *attempt) error {
	if a.public {
		if err := s.store.SetPublic(ctx, a.job.ID, a.job.Attempt, false); err != nil {
			return err
		}
	}
	a.public, a.private = false, true
	return nil
}

func (s *Service) bringsPrivate(e event.Event) bool {
	switch {
	case e.Access != nil:
		return slices.ContainsFunc(e.Access.Registries, func(r event.Registry) bool { return r.Mirror })
	case e.Cache != nil:
		return e.Cache.Private
	default:
		return leadsInside(s.config.Egress, e)
	}
}
