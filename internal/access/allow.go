package access

import (
	"context"
	"maps"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/store"
)

// Need is what a route asks of its caller. Nobody meets the zero Need.
type Need int

// The needs. ViewJob, ReadRepository and WriteRepository are about one job.
const (
	Anyone Need = iota + 1
	SignedIn
	// ViewJob is met for a public job, and otherwise as ReadRepository is.
	ViewJob
	ReadRepository
	WriteRepository
	// Audit is met by auditors and operators.
	Audit
	Operate
)

// AboutJob reports whether Allow looks at a job for this need.
func (n Need) AboutJob() bool { return n == ViewJob || n == ReadRepository || n == WriteRepository }

// Allow returns nil if the caller meets the need, and otherwise a *Refusal or the database's error.
// Pass a nil job for one that does not exist: it gets the same refusal as one that is hidden.
func (g *Gate) Allow(ctx context.Context, c Caller, need Need, job *store.Job, attempt int) error {
	if need == Anyone {
		return nil
	}
	if err := g.confirm(ctx, c); err != nil {
		return err
	}
	switch {
	case need.AboutJob():
		return g.allowJob(ctx, c, need, job, attempt)
	case !c.SignedIn():
		return ErrUnauthenticated
	case need == SignedIn, need == Audit && c.role == store.Auditor, (need == Audit || need == Operate) && c.role == store.Operator:
		return nil
	default:
		return ErrForbidden
	}
}

func (g *Gate) allowJob(ctx context.Context, c Caller, need Need, job *store.Job, attempt int) error {
	if need == ViewJob && !c.readsAll() && !c.tokenNames(job) {
		if public, err := g.isPublic(ctx, job, attempt); public || err != nil {
			return err
		}
	}
	if !c.SignedIn() {
		return ErrUnauthenticated
	}
	// Asked even for a job that does not exist, or an outage would show which do.
	has, err := g.rights(ctx, c)
	if err != nil {
		return err
	} else if job == nil {
		return ErrNotFound
	}
	switch level := has.on(job.RepositoryID); {
	case level == write, level == read && need != WriteRepository:
		return nil
	case level == read:
		return ErrForbidden
	case need == ViewJob:
		return ErrNotFound
	}
	if public, err := g.isPublic(ctx, job, attempt); err != nil {
		return err
	} else if public {
		return ErrForbidden
	}
	return ErrNotFound
}

// isPublic reports whether anyone may view an attempt.
func (g *Gate) isPublic(ctx context.Context, job *store.Job, attempt int) (bool, error) {
	if job == nil || !g.config.Now().Web.Public {
		return false, nil
	}
	if public, err := g.ranPublic(ctx, job, attempt); !public {
		return false, err
	}
	return g.inPublicRepository(ctx, job)
}

func (g *Gate) inPublicRepository(ctx context.Context, job *store.Job) (bool, error) {
	repository, err := g.db.KnownRepository(ctx, job.RepositoryID)
	if err != nil {
		return false, err
	}
	return g.publicNow(ctx, repository)
}

// AwaitsLatest reports whether anyone could view an attempt once control has said that the job's latest is public. If it cannot tell, nobody could.
func (g *Gate) AwaitsLatest(ctx context.Context, job *store.Job, attempt int) bool {
	attempts, err := g.db.Attempts(ctx, job.ID)
	if err != nil || !g.config.Now().Web.Public || attempt > job.Attempt {
		return false
	}
	for _, a := range attempts {
		// Control has had its say before it seals.
		if (a.Number == attempt || a.Number == job.Attempt) && !a.Public && (a.Number < job.Attempt || a.Seal != "") {
			return false
		}
	}
	public, _ := g.inPublicRepository(ctx, job)
	return public
}

// ranPublic asks it of the latest attempt too, since every attempt's page shows how the job ended.
func (g *Gate) ranPublic(ctx context.Context, job *store.Job, number int) (bool, error) {
	attempts, err := g.db.Attempts(ctx, job.ID)
	if err != nil {
		return false, err
	}
	public := func(number int) bool {
		if number == 0 {
			return job.PublicAt != 0 // it has not run, and has no log
		}
		return slices.ContainsFunc(attempts, func(a store.Attempt) bool { return a.Number == number && a.Public })
	}
	latest := job.Attempt
	if len(attempts) > 0 {
		latest = max(latest, attempts[len(attempts)-1].Number)
	}
	return public(number) && public(latest), nil
}

// Repositories returns those of which the caller may read every job. For an anonymous caller there are none.
func (g *Gate) Repositories(ctx context.Context, c Caller) (ids []int64, all bool, err error) {
	if err := g.confirm(ctx, c); err != nil {
		return nil, false, err
	}
	has, err := g.rights(ctx, c)
	if err != nil || has.everywhere != none {
		return nil, err == nil, err
	}
	return slices.Sorted(maps.Keys(has.each)), false, nil
}
