package github

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	gh "github.com/google/go-github/v60/github"
)

// Status is a Check's progress.
type Status string

// The statuses that an App may set.
const (
	Queued     Status = "queued"
	InProgress Status = "in_progress"
	Completed  Status = "completed"
)

// Conclusion is how a Check ended. Those that GitHub counts as passing without success are left out.
type Conclusion string

// The conclusions.
const (
	Success   Conclusion = "success"
	Failure   Conclusion = "failure"
	Cancelled Conclusion = "cancelled"
	TimedOut  Conclusion = "timed_out"
)

// Check is a check run as it is sent. go-github's own type cannot set the start time in an update.
type Check struct {
	Name        string     `json:"name"`
	HeadSHA     string     `json:"head_sha,omitempty"`
	ExternalID  string     `json:"external_id"`
	Status      Status     `json:"status"`
	Conclusion  Conclusion `json:"conclusion,omitempty"`
	StartedAt   time.Time  `json:"started_at,omitzero"`
	CompletedAt time.Time  `json:"completed_at,omitzero"`
	Output      *Output    `json:"output,omitempty"`
}

// Output is what a Check shows.
type Output struct {
	Title       string                   `json:"title"`
	Summary     string                   `json:"summary"`
	Text        string                   `json:"text,omitempty"`
	Annotations []*gh.CheckRunAnnotation `json:"annotations,omitempty"`
}

// Annotate marks a mistake in a file. GitHub adds annotations anew with each request that has them.
func (o *Output) Annotate(path string, line, column int, message string) {
	o.Annotations = append(o.Annotations, &gh.CheckRunAnnotation{
		Path: &path, StartLine: &line, EndLine: &line, StartColumn: &column, EndColumn: &column,
		AnnotationLevel: new("failure"), Message: &message,
	})
}

// Known is a Check that GitHub has.
type Known struct {
	ID         int64  `json:"id"`
	ExternalID string `json:"external_id"`
	Status     Status `json:"status"`
}

// ErrRejected reports that GitHub will not take a Check as it is.
var ErrRejected = errors.New("GitHub rejected the Check")

// CreateCheck is sent once. After an error the Check may exist all the same: ask FindCheck.
func (a *App) CreateCheck(ctx context.Context, r Repository, c Check) (Known, error) {
	return call[Check, Known](ctx, a, r, http.MethodPost, "check-runs", &c)
}

// UpdateCheck replaces a Check's state and output.
func (a *App) UpdateCheck(ctx context.Context, r Repository, id int64, c Check) (Known, error) {
	c.HeadSHA = ""
	return call[Check, Known](repeatable(ctx), a, r, http.MethodPatch, fmt.Sprintf("check-runs/%d", id), &c)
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
		found, err := call[Check, list](repeatable(ctx), a, r, http.MethodGet, "commits/"+c.HeadSHA+"/check-runs?"+query.Encode(), nil)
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

func call[Body, Reply any](ctx context.Context, a *App, r Repository, method, path string, body *Body) (reply Reply, err error) {
	token, err := a.token(ctx, r, writeChecks)
	if err != nil {
		return reply, err
	}
	client, path := a.client(token), "repos/"+r.FullName+"/"+path
	request, err := client.NewRequest(method, path, nil)
	if body != nil {
		request, err = client.NewRequest(method, path, body)
	}
	if err != nil {
		return reply, err
	}
	_, err = client.Do(ctx, request, &reply)
	switch status(err) {
	case http.StatusUnauthorized:
		a.Forget(r)
	case http.StatusUnprocessableEntity:
		err = fmt.Errorf("%w: %w", ErrRejected, err)
	}
	return reply, err
}
