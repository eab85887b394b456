package webhook

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/firebreak-ci/firebreak/internal/lazy"
)

// The payload is decoded into these few fields. go-github's full types fail on
// some real repositories, such as those with a multi-select property.
type (
	identified struct {
		ID int64 `json:"id"`
	}
	side struct {
		SHA  string     `json:"sha"`
		Ref  string     `json:"ref"`
		Repo identified `json:"repo"`
	}
	check struct {
		App        identified `json:"app"`
		HeadSHA    string     `json:"head_sha"`
		ExternalID string     `json:"external_id"`
	}
	envelope struct {
		Action       string     `json:"action"`
		Installation identified `json:"installation"`
		Repository   Repository `json:"repository"`
		Sender       User       `json:"sender"`

		PullRequest struct {
			Number  int       `json:"number"`
			Head    side      `json:"head"`
			Base    side      `json:"base"`
			User    User      `json:"user"`
			State   string    `json:"state"`
			Draft   bool      `json:"draft"`
			Merged  bool      `json:"merged"`
			Updated time.Time `json:"updated_at"`
		} `json:"pull_request"`
		Changes struct {
			Base *struct{} `json:"base"`
		} `json:"changes"`

		Ref        string `json:"ref"`
		Before     string `json:"before"`
		After      string `json:"after"`
		HeadCommit struct {
			ID string `json:"id"`
		} `json:"head_commit"`

		MergeGroup      MergeGroup `json:"merge_group"`
		CheckRun        check      `json:"check_run"`
		CheckSuite      check      `json:"check_suite"`
		RequestedAction struct {
			Identifier string `json:"identifier"`
		} `json:"requested_action"`

		WorkflowJob WorkflowJob `json:"workflow_job"`
	}
)

var (
	shaPattern        = lazy.MustCompile(`^[0-9a-f]{40}$`)
	repositoryPattern = lazy.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*/\.*[A-Za-z0-9_-][A-Za-z0-9_.-]*$`)
	noCommit          = strings.Repeat("0", 40)
)

// readers fill in what is particular to an event, and name what its payload lacks.
var readers = map[string]func(*envelope, *Event) (lacks string){
	"pull_request": (*envelope).pullRequest,
	"push":         (*envelope).push,
	"merge_group":  (*envelope).mergeGroup,
	"check_run":    (*envelope).check,
	"check_suite":  (*envelope).check,
	"workflow_job": (*envelope).workflowJob,
}

// Parse reads the payload of the named event. An event that it does not know is no error.
func Parse(name string, payload []byte) (Event, error) {
	var e envelope
	read, known := readers[name]
	// This decoder reads a payload once, where the standard one reads it twice. People's text in it need not be valid.
	err := json.Unmarshal(payload, &e, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	// An unknown event may use one of these field names for something else.
	if mismatch := new(json.SemanticError); err != nil && (known || !errors.As(err, &mismatch) || mismatch.JSONPointer == "") {
		return Event{}, fmt.Errorf("the payload is not the JSON of a %s event: %w", name, err)
	}
	event := Event{Action: e.Action, Installation: e.Installation.ID, Repository: e.Repository, Sender: e.Sender}
	if !known {
		return event, nil
	}
	lacks := read(&e, &event)
	if repo := e.Repository; repo.ID <= 0 || !repositoryPattern().MatchString(repo.FullName) || repo.DefaultBranch == "" {
		lacks = "repository.id, full_name or default_branch"
	}
	if lacks != "" {
		return Event{}, errors.New("the payload lacks a valid " + lacks)
	}
	return event, nil
}

func (e *envelope) pullRequest(to *Event) string {
	pr := e.PullRequest
	if pr.Number <= 0 || !shaPattern().MatchString(pr.Head.SHA) {
		return "pull_request.number or pull_request.head.sha"
	}
	to.PullRequest = &PullRequest{
		Number: pr.Number, HeadSHA: pr.Head.SHA, HeadBranch: pr.Head.Ref, BaseSHA: pr.Base.SHA, BaseBranch: pr.Base.Ref,
		Fork: pr.Head.Repo.ID != e.Repository.ID, Author: pr.User,
		Draft: pr.Draft, Closed: pr.State == "closed", Merged: pr.Merged, BaseChanged: e.Changes.Base != nil, Updated: pr.Updated,
	}
	return ""
}

func (e *envelope) push(to *Event) string {
	to.Push = &Push{Ref: e.Ref}
	commit := cmp.Or(e.HeadCommit.ID, e.After)
	if !strings.HasPrefix(e.Ref, "refs/") || !shaPattern().MatchString(e.Before) || !shaPattern().MatchString(commit) {
		return "ref, before or after"
	}
	if e.Before != noCommit {
		to.Push.Before = e.Before
	}
	if e.After != noCommit {
		to.Push.Commit = commit
	}
	return ""
}

func (e *envelope) mergeGroup(to *Event) string {
	g := e.MergeGroup
	if !shaPattern().MatchString(g.HeadSHA) || !shaPattern().MatchString(g.BaseSHA) || !strings.HasPrefix(g.HeadRef, "refs/heads/") {
		return "merge_group.head_sha, base_sha or head_ref"
	}
	to.MergeGroup = &g
	return ""
}

func (e *envelope) check(to *Event) string {
	c := cmp.Or(e.CheckRun, e.CheckSuite)
	if !shaPattern().MatchString(c.HeadSHA) {
		return "head_sha"
	}
	to.Check = &Check{App: c.App.ID, HeadSHA: c.HeadSHA, ExternalID: c.ExternalID, Button: e.RequestedAction.Identifier}
	return ""
}

func (e *envelope) workflowJob(to *Event) string {
	j := e.WorkflowJob
	if j.ID <= 0 || j.RunID <= 0 || j.RunAttempt < 0 || j.RunnerID < 0 || !shaPattern().MatchString(j.HeadSHA) {
		return "workflow_job.id, run_id, run_attempt, runner_id or head_sha"
	}
	to.WorkflowJob = &j
	return ""
}
