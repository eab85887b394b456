package webhook

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
)

// Event is what Firebreak reads of a payload. Fields that the payload lacks are zero.
type Event struct {
	Action       string
	Installation int64
	Repository   Repository
	// PullRequest is set for "pull_request" events alone.
	PullRequest *PullRequest
}

// Repository is the repository that an event is about. For a pull request it is the base.
type Repository struct {
	ID            int64  `json:"id"`
	FullName      string `json:"full_name"`
	DefaultBranch string `json:"default_branch"`
}

// PullRequest describes a pull request. Its author chooses both branch names.
type PullRequest struct {
	Number              int
	HeadSHA, HeadBranch string
	BaseSHA, BaseBranch string
	// Fork is true if the head is in another repository, or in one that has been deleted.
	Fork bool
}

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
	envelope struct {
		Action       string     `json:"action"`
		Installation identified `json:"installation"`
		Repository   Repository `json:"repository"`
		PullRequest  struct {
			Number int  `json:"number"`
			Head   side `json:"head"`
			Base   side `json:"base"`
		} `json:"pull_request"`
	}
)

var (
	shaPattern        = regexp.MustCompile(`^[0-9a-f]{40}$`)
	repositoryPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*/\.*[A-Za-z0-9_-][A-Za-z0-9_.-]*$`)
)

// Parse reads the payload of the named event. An event that it does not know is no error.
func Parse(name string, payload []byte) (Event, error) {
	var e envelope
	err := json.Unmarshal(payload, &e)
	// An unknown event may use one of these field names for something else.
	if mismatch := new(json.UnmarshalTypeError); err != nil && (name == "pull_request" || !errors.As(err, &mismatch) || mismatch.Field == "") {
		return Event{}, fmt.Errorf("the payload is not the JSON of a %s event: %w", name, err)
	}
	event := Event{Action: e.Action, Installation: e.Installation.ID, Repository: e.Repository}
	if name != "pull_request" {
		return event, nil
	}
	pr, repo := e.PullRequest, e.Repository
	if pr.Number <= 0 || !shaPattern.MatchString(pr.Head.SHA) || repo.ID <= 0 || !repositoryPattern.MatchString(repo.FullName) || repo.DefaultBranch == "" {
		return Event{}, errors.New("the payload lacks a valid pull_request.number, pull_request.head.sha, or repository.id, full_name or default_branch")
	}
	event.PullRequest = &PullRequest{
		Number: pr.Number, HeadSHA: pr.Head.SHA, HeadBranch: pr.Head.Ref, BaseSHA: pr.Base.SHA, BaseBranch: pr.Base.Ref,
		Fork: pr.Head.Repo.ID != repo.ID,
	}
	return event, nil
}
