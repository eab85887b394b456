package jobs

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// A job's Origin is one of these, and then the id of what made it.
const (
	fromDelivery = "delivery "
	fromCommand  = "command "
)

// account returns who has approved a policy for the commit, or nil.
func (f facts) account(hash string) *event.Account {
	i := slices.IndexFunc(f.approvals, func(a store.Approval) bool { return a.PolicyHash == hash })
	if i < 0 {
		return nil
	}
	return &event.Account{ID: f.approvals[i].UserID, Login: f.approvals[i].Login}
}

// provenance returns the event that opens the record of one of a job's attempts.
func (s *Service) provenance(ctx context.Context, job store.Job, attempt int) (event.Job, error) {
	p := event.Job{
		ID: job.ID, Attempt: attempt, Name: job.Name, Created: job.Created,
		Trigger: string(job.Event), Repository: job.Repository, RepositoryID: job.RepositoryID,
		Commit: job.HeadSHA, BaseCommit: job.BaseSHA, MergedInto: job.Plan.Merge, PullRequest: job.PullRequest, Branch: job.Branch, Tag: job.Tag,
		Author: event.Account{ID: job.Author, Login: job.AuthorLogin}, Trust: string(job.Trust),
		Approver: job.Plan.Approver, Grantor: job.Plan.Grantor, Policy: job.PolicyHash, Rules: allowed(job.Plan.Rights.Network),
		Actions: job.Plan.Actions,
	}
	var err error
	if p.Worker, p.Node, err = s.placeOf(ctx, store.Lease{Job: job.ID, Attempt: attempt}); err != nil {
		return p, fmt.Errorf("look up the attempt's worker: %w", err)
	}
	if id, ok := strings.CutPrefix(job.Origin, fromCommand); ok {
		p.Command = id
	} else if id, ok := strings.CutPrefix(job.Origin, fromDelivery); ok {
		if p.Delivery, p.DeliverySHA256, err = s.store.DeliveryIdentity(ctx, id); err != nil {
			return p, fmt.Errorf("look up the job's delivery: %w", err)
		}
	}
	if attempt <= 1 {
		return p, nil
	}
	attempts, err := s.store.Attempts(ctx, job.ID)
	for _, earlier := range attempts {
		if earlier.Number < attempt && earlier.Seal != "" {
			p.Earlier = append(p.Earlier, earlier.Seal)
		}
	}
	return p, err
}

// placeOf returns who ran an attempt. Only a fleet has nodes to tell apart.
func (s *Service) placeOf(ctx context.Context, l store.Lease) (worker, node string, err error) {
	var p store.Placed
	if a, closed := s.attempt(l); closed == nil {
		p = store.Placed{Worker: a.worker, Node: s.store.Node()}
	} else if l.Attempt > 0 {
		p, err = s.store.PlaceOf(ctx, l)
	}
	if !s.config.Fleet() {
		p.Node = ""
	}
	return p.Worker, p.Node, err
}
