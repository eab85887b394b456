package github

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

// CanWrite asks whether an account may push to a repository. GitHub is asked by
// login, so the answer counts only if it is about the same numeric id.
func (a *App) CanWrite(ctx context.Context, r Repository, id int64, login string) (bool, error) {
	type level struct {
		Permission string `json:"permission"`
		User       struct {
			ID int64 `json:"id"`
		} `json:"user"`
	}
	if id == 0 || login == "" {
		return false, nil
	}
	reply, err := get[level](ctx, a, r, "collaborators/"+url.PathEscape(login)+"/permission")
	if status(err) == http.StatusNotFound {
		return false, nil
	}
	return err == nil && reply.User.ID == id && (reply.Permission == "admin" || reply.Permission == "write"), err
}

// PullRequest is a pull request as GitHub has it now.
type PullRequest struct {
	State   string    `json:"state"`
	Updated time.Time `json:"updated_at"`
	Head    struct {
		SHA string `json:"sha"`
	} `json:"head"`
	Base struct {
		Ref string `json:"ref"`
	} `json:"base"`
}

// PullRequest looks one up. Its State is empty if GitHub does not have it.
func (a *App) PullRequest(ctx context.Context, r Repository, number int) (PullRequest, error) {
	pr, err := get[PullRequest](ctx, a, r, fmt.Sprint("pulls/", number))
	if status(err) == http.StatusNotFound {
		return PullRequest{}, nil
	}
	return pr, err
}
