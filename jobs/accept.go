package jobs

import (
	"context"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/webhook"
)

// plannedActions lists, by event, those that can change a job. "check_suite.requested" is not
// among them: it repeats a push, says nothing of forks, and a commit can switch it off.
// Nor is "workflow_job", so none is asked for again: they are many, and the pools poll for what they have missed.
var plannedActions = map[string][]string{
	"pull_request":              {"opened", "reopened", "synchronize", "ready_for_review", "edited", "closed"},
	"push":                      {""},
	"merge_group":               {"checks_requested", "destroyed"},
	"check_run":                 {"rerequested", "requested_action"},
	"check_suite":               {"rerequested"},
	"installation":              {"deleted", "suspend", "unsuspend", "new_permissions_accepted"},
	"installation_repositories": {"added", "removed"},
}

// Accept stores a delivery, along with the task of planning it if it can change a job.
func (s *Service) Accept(ctx context.Context, d webhook.Delivery) error {
	handling, why := s.triage(d.Name, d.Event)
	isNew, err := s.store.AddDelivery(ctx, store.Delivery{GUID: d.GUID, Event: d.Name, Payload: d.Payload}, handling)
	log := s.log.WithFields(logrus.Fields{"delivery": d.GUID, "event": d.Name, "action": d.Event.Action, "repository": d.Event.Repository.FullName})
	if err == nil && isNew {
		s.notice(d.Event)
	}
	switch {
	case err != nil:
		log.WithError(err).Error("delivery not stored")
	case !isNew:
		log.Info("delivery repeated")
	case d.Event.WorkflowJob != nil && handling == store.Keep && d.Event.Installation != 0 && len(s.config.Actions.Pools) > 0:
		log.Info("delivery is for the pools")
	case handling != store.Plan:
		log.Info("delivery starts no job: " + why)
	default:
		log.Info("delivery accepted")
	}
	return err
}

func (s *Service) triage(name string, e webhook.Event) (handling store.Handling, why string) {
	switch {
	case e.Repository.FullName != "" && !s.config.Now().Repositories.Match(e.Repository.FullName):
		return store.Note, "its repository is not among those served"
	case !slices.Contains(plannedActions[name], e.Action):
		return store.Keep, "it changes no job"
	case e.Installation == 0:
		return store.Keep, "it is from a repository's own webhook, not from the App's"
	case e.PullRequest != nil && e.Action == "edited" && !e.PullRequest.BaseChanged:
		return store.Keep, "the base is the same"
	case e.Check != nil && e.Check.App != s.config.GitHub.AppID:
		return store.Keep, "the Check is another App's"
	default:
		return store.Plan, ""
	}
}
