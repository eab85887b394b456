package github

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/firebreak-ci/firebreak/internal/annotate"
)

// Status is a Check's progress.
type Status string

// The statuses that an App may set.
const (
	Queued     Status = "queued"
	InProgress Status = "in_progress"
	Completed  Status = "completed"
)

// Conclusion is how a Check ended.
type Conclusion string

// The conclusions. GitHub counts Skipped as a pass.
const (
	Success        Conclusion = "success"
	Failure        Conclusion = "failure"
	Cancelled      Conclusion = "cancelled"
	TimedOut       Conclusion = "timed_out"
	Skipped        Conclusion = "skipped"
	ActionRequired Conclusion = "action_required"
)

// Check is a check run as it is sent. go-github's own type cannot set the start time in an update.
type Check struct {
	Name        string     `json:"name"`
	HeadSHA     string     `json:"head_sha,omitempty"`
	ExternalID  string     `json:"external_id"`
	DetailsURL  string     `json:"details_url,omitempty"`
	Status      Status     `json:"status"`
	Conclusion  Conclusion `json:"conclusion,omitempty"`
	StartedAt   time.Time  `json:"started_at,omitzero"`
	CompletedAt time.Time  `json:"completed_at,omitzero"`
	Output      *Output    `json:"output,omitempty"`
	// Buttons show on a completed Check. An empty list that is not nil takes them away.
	Buttons []Button `json:"actions,omitzero"`
}

// Button is an action on a Check. The fields hold at most 20, 40 and 20 characters.
type Button struct {
	Label       string `json:"label"`
	Description string `json:"description"`
	Identifier  string `json:"identifier"`
}

// MaxAnnotations is how many one request may have. GitHub appends them to those that the Check has.
const MaxAnnotations = 50

// Output is what a Check shows.
type Output struct {
	Title       string                `json:"title"`
	Summary     string                `json:"summary"`
	Text        string                `json:"text,omitempty"`
	Annotations []annotate.Annotation `json:"annotations,omitempty"`
}

// Known is a Check that GitHub has.
type Known struct {
	ID         int64  `json:"id"`
	ExternalID string `json:"external_id"`
	Status     Status `json:"status"`
	Output     struct {
		Annotations int `json:"annotations_count"`
	} `json:"output"`
}

// CreateCheck is sent once. After an error the Check may exist all the same: ask FindCheck.
func (a *App) CreateCheck(ctx context.Context, r Repository, c Check) (Known, error) {
	return call[Known](ctx, a, r, http.MethodPost, "check-runs", &c)
}

// UpdateCheck replaces a Check's state and output. One with annotations is sent once: after an error, ask GetCheck.
func (a *App) UpdateCheck(ctx context.Context, r Repository, id int64, c Check) (Known, error) {
	if c.HeadSHA = ""; c.Output == nil || len(c.Output.Annotations) == 0 {
		ctx = repeatable(ctx)
	}
	return call[Known](ctx, a, r, http.MethodPatch, fmt.Sprint("check-runs/", id), &c)
}

// GetCheck returns what GitHub has of a Check.
func (a *App) GetCheck(ctx context.Context, r Repository, id int64) (Known, error) {
	return get[Known](ctx, a, r, fmt.Sprint("check-runs/", id))
}

// FindCheck looks for the Check with c's commit, name and external id. Its ID is 0 if there is none.
func (a *App) FindCheck(ctx context.Context, r Repository, c Check) (Known, error) {
	const perPage = 100
	type list struct {
		Runs []Known `json:"check_runs"`
	}
	query := url.Values{"check_name": {c.Name}, "app_id": {strconv.FormatInt(a.id, 10)}, "filter": {"all"}, "per_page": {strconv.Itoa(perPage)}}
	for page := 1; ; page++ {
		query.Set("page", strconv.Itoa(page))
		found, err := get[list](ctx, a, r, "commits/"+c.HeadSHA+"/check-runs?"+query.Encode())
		for _, run := range found.Runs {
			if run.ExternalID == c.ExternalID {
				return run, nil
			}
		}
		if err != nil || len(found.Runs) < perPage {
			return Known{}, err
		}
	}
}
