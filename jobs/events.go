package jobs

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/webhook"
)

// Deliveries come late, twice and in any order. So an event counts only
// once GitHub has confirmed that nothing has happened to its subject since.

const (
	branchPrefix = "refs/heads/"
	tagPrefix    = "refs/tags/"
	// queuePrefix starts the branches of the merge queue, which hold the code of pull requests.
	queuePrefix = "gh-readonly-queue/"
)

func (p *planning) triggerOf(e webhook.Event, name jobfile.Event, commit string) store.Trigger {
	t := store.Trigger{
		Commit: store.Commit{RepositoryID: e.Repository.ID, HeadSHA: commit}, Event: name, Author: e.Sender.ID, AuthorLogin: e.Sender.Login, Trust: store.Untrusted,
		Installation: e.Installation, Repository: e.Repository.FullName, DefaultBranch: e.Repository.DefaultBranch,
	}
	if e.Repository.Visibility == webhook.Public {
		t.PublicAt = p.received.UnixMilli()
	}
	return t
}

// locate takes from a newer trigger what can change about a repository.
func locate(t *store.Trigger, newer store.Trigger) {
	t.Installation, t.Repository, t.DefaultBranch, t.PublicAt = newer.Installation, newer.Repository, newer.DefaultBranch, newer.PublicAt
}

func (p *planning) pullRequest(ctx context.Context, e webhook.Event) error {
	pr := e.PullRequest
	t := p.triggerOf(e, jobfile.PullRequest, pr.HeadSHA)
	t.PullRequest, t.Draft, t.Author, t.AuthorLogin = pr.Number, pr.Draft, pr.Author.ID, pr.Author.Login
	t.Branch, t.BaseSHA, t.BaseBranch = pr.HeadBranch, pr.BaseSHA, pr.BaseBranch
	t.Gated = p.mayWait(pr)
	r := request{Trigger: t, subject: fmt.Sprint("pull/", pr.Number)}
	if pr.Merged {
		if err := p.welcome(ctx, t); err != nil {
			return inDatabase(err)
		}
	}

	if !pr.Closed {
		// A commit is fetched before anyone has approved it in any case, so that need not wait for the answers either.
		r.fetching = p.beginFetch(ctx, r)
		defer r.fetching.end()
	}
	now, err := p.github.PullRequest(ctx, onGitHub(t), pr.Number)
	differs := err == nil && ((now.State == "closed") != pr.Closed || now.Head.SHA != pr.HeadSHA || now.Base.Ref != pr.BaseBranch)
	switch {
	case differs && now.Updated.After(pr.Updated):
		return p.overtaken()
	case differs && now.Updated.Equal(pr.Updated):
		// Within one second there is no telling which came first, so the commit runs and cancels nothing.
		r.subject = ""
	}
	// Otherwise the event is the latest, or the API has not caught up with it.
	if pr.Closed {
		if err != nil {
			return err
		}
		return p.release(ctx, r, "the pull request was closed")
	}
	if err == nil {
		err = p.judgePullRequest(ctx, &r.Trigger, e)
	}
	return p.plan(ctx, r, err)
}

func (p *planning) push(ctx context.Context, e webhook.Event) (err error) {
	r := request{Trigger: p.triggerOf(e, jobfile.Push, e.Push.Commit), subject: e.Push.Ref, ref: e.Push.Ref}
	r.BaseSHA = e.Push.Before
	switch {
	case strings.HasPrefix(r.ref, branchPrefix+queuePrefix):
		p.log.Info("delivery starts no job: the merge queue's own event does")
		return nil
	case strings.HasPrefix(r.ref, branchPrefix):
		r.Branch = strings.TrimPrefix(r.ref, branchPrefix)
	case strings.HasPrefix(r.ref, tagPrefix):
		r.Tag = strings.TrimPrefix(r.ref, tagPrefix)
	default:
		p.log.Info("delivery starts no job: its ref is neither a branch nor a tag")
		return nil
	}
	if r.HeadSHA != "" {
		r.fetching = p.beginFetch(ctx, r)
		defer r.fetching.end()
		err := p.judgePush(ctx, &r.Trigger, e.Sender)
		return p.plan(ctx, r, err)
	}
	code, err := p.openSource(ctx, r.Trigger)
	if err == nil {
		code.listed = code.Tips(ctx, code.remote, r.ref)
		err = code.confirm(ctx, r.ref, "", source.Head)
	}
	if errors.Is(err, errOvertaken) {
		return p.overtaken()
	} else if err != nil {
		return err
	}
	return p.release(ctx, r, "the branch or tag was deleted")
}

func (p *planning) mergeGroup(ctx context.Context, e webhook.Event) error {
	g := e.MergeGroup
	r := request{Trigger: p.triggerOf(e, jobfile.MergeGroup, g.HeadSHA), subject: g.HeadRef, ref: g.HeadRef}
	r.Branch, r.BaseSHA, r.BaseBranch = strings.TrimPrefix(g.HeadRef, branchPrefix), g.BaseSHA, strings.TrimPrefix(g.BaseRef, branchPrefix)
	if e.Action == "destroyed" {
		// A group that is made again has the same ref, and another commit.
		return inDatabase(p.store.DropHead(ctx, r.subject, r.Commit, "the merge queue no longer needs this commit"))
	}
	return p.plan(ctx, r, nil)
}

// installationChanged believes what GitHub now answers, not what the event says: a suspension may have been lifted since.
func (p *planning) installationChanged(ctx context.Context, installation int64) error {
	busy, err := p.store.Busy(ctx, installation)
	if err != nil {
		return inDatabase(err)
	}
	for _, t := range busy {
		p.github.Forget(onGitHub(t))
		_, _, err := p.github.Source(ctx, onGitHub(t))
		if errors.Is(err, github.ErrNoAccess) {
			p.log.WithField("repository", t.Repository).Warn("the App has lost access, so the repository's jobs are cancelled")
			err = inDatabase(p.store.CancelRepository(ctx, t.RepositoryID, "the App lost its access to the repository"))
		}
		if err != nil {
			return err
		}
	}
	return inDatabase(p.store.Hurry(ctx, installation))
}

func (p *planning) overtaken() error {
	p.log.Info("delivery starts no job: a later event has overtaken it")
	return nil
}

// release says that a request's subject wants no commit's jobs any more.
func (p *planning) release(ctx context.Context, r request, why string) error {
	if r.subject == "" {
		return nil
	}
	r.HeadSHA = ""
	return inDatabase(p.store.MoveHead(ctx, r.subject, r.Trigger, why))
}
