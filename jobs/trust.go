package jobs

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/webhook"
)

// A trigger starts out untrusted, and gated if it can be. Only numeric ids and GitHub's
// permission API change that: never a name, a commit's author, or "author_association".

func (s *Service) mayWait(pr *webhook.PullRequest) bool {
	return pr.Fork && s.config.Now().Approval != config.ApproveNever
}

func (s *Service) canWrite(ctx context.Context, t store.Trigger, u webhook.User) (bool, error) {
	return s.github.CanWrite(ctx, onGitHub(t), u.ID, u.Login)
}

func (s *Service) trustWriter(ctx context.Context, t *store.Trigger, u webhook.User) error {
	writer, err := s.canWrite(ctx, *t, u)
	if writer {
		t.Trust = store.Trusted
	}
	return err
}

// judgePush trusts the default branch whoever moved it, since that is where rights come from.
// Elsewhere a bot that pushes, say, a new version of a dependency is not trusted.
func (s *Service) judgePush(ctx context.Context, t *store.Trigger, sender webhook.User) error {
	if t.Branch == t.DefaultBranch {
		t.Trust = store.Trusted
		return nil
	}
	return s.trustWriter(ctx, t, sender)
}

// judgePullRequest never trusts a fork, whoever wrote it or sent the event.
func (s *Service) judgePullRequest(ctx context.Context, t *store.Trigger, e webhook.Event) error {
	pr := e.PullRequest
	if !pr.Fork && !strings.HasPrefix(pr.HeadBranch, queuePrefix) {
		return s.trustWriter(ctx, t, pr.Author)
	}
	if !t.Gated {
		return nil
	}
	// The sender too, because others than the author may be able to push to the fork.
	for _, u := range slices.Compact([]webhook.User{pr.Author, e.Sender}) {
		if known, err := s.needsNoApproval(ctx, *t, u); !known {
			return err
		}
	}
	t.Gated = false
	return nil
}

func (s *Service) needsNoApproval(ctx context.Context, t store.Trigger, u webhook.User) (bool, error) {
	if s.config.Now().Approval == config.ApproveFirstTime && u.ID != 0 {
		if known, err := s.store.IsContributor(ctx, t.RepositoryID, u.ID); known || err != nil {
			return known, inDatabase(err)
		}
	}
	return s.canWrite(ctx, t, u)
}

// welcome makes the author of a merged pull request a contributor, if it was approved as it was merged. GitHub
// also calls a pull request merged when its commit arrives by another way, and anyone can open one at another's commit.
func (s *Service) welcome(ctx context.Context, t store.Trigger) error {
	gate, err := s.store.CurrentJob(ctx, t.Commit, gateName, store.Untrusted)
	if errors.Is(err, store.ErrNoJob) || (err == nil && gate.PullRequest != t.PullRequest) {
		return nil
	} else if err != nil {
		return err
	}
	approvals, err := s.store.Approvals(ctx, t.Commit)
	if !slices.ContainsFunc(approvals, func(a store.Approval) bool { return a.PolicyHash == gate.PolicyHash }) {
		return err
	}
	return s.store.AddContributor(ctx, t.RepositoryID, t.Author)
}
