package access

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// level is what a caller may do with a repository's jobs.
type level int

const (
	none level = iota
	read
	write
)

// grants has no entry for a repository where the level is none.
type grants map[int64]level

type rights struct {
	everywhere level
	each       grants
}

func (r rights) on(repository int64) level { return max(r.everywhere, r.each[repository]) }

func (g *Gate) rights(ctx context.Context, c Caller) (has rights, err error) {
	switch {
	case c.role == store.Operator:
		has.everywhere = write
	case c.readsAll():
		// An auditor changes nothing, whatever GitHub lets the account do.
		has.everywhere = read
	case c.role == store.Reader:
		has.each = grants{}
		for _, r := range c.token.Repositories {
			has.each[r.ID] = read
		}
	case c.account.ID != 0:
		has.each, err = g.grants.get(ctx, string(c.session), g.Now, func(ctx context.Context) (grants, time.Duration, error) { return g.askGrants(ctx, c) })
	}
	return has, err
}

func (g *Gate) askGrants(ctx context.Context, c Caller) (grants, time.Duration, error) {
	known, err := g.db.KnownRepositories(ctx)
	if err != nil {
		return nil, 0, err
	}
	served := map[int64]bool{}
	for _, r := range known {
		served[r.Installation] = true
	}
	listed, err := g.signIn.Granted(ctx, c.userToken(), func(installation int64) bool { return served[installation] })
	if errors.Is(err, github.ErrSignedOut) {
		return nil, fresh, cmp.Or(g.db.EndSession(ctx, c.session), error(ErrUnauthenticated))
	} else if err != nil {
		g.log.WithError(err).WithField("user", c.Actor()).Warn("GitHub did not say which repositories a user may see")
		var limited github.RateLimited
		errors.As(err, &limited)
		return nil, max(retryAfter, limited.Wait), ErrUnavailable
	}
	granted := grants{}
	for _, r := range listed {
		if l := levelOn(r); l != none {
			granted[r.ID] = l
		}
	}
	return granted, fresh, nil
}

// levelOn takes GitHub's "read" for nothing on a public repository, where everybody has it.
func levelOn(r github.Listed) level {
	switch p := r.Permissions; {
	case p.Push || p.Admin:
		return write
	case p.Triage, p.Pull && r.Private:
		return read
	default:
		return none
	}
}
