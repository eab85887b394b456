package github

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	gh "github.com/google/go-github/v60/github"
	"golang.org/x/oauth2"
	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// CallbackPath is where GitHub sends a browser back to.
const CallbackPath = "/auth/callback"

const (
	// maxPages bounds a list, at 10,000 entries.
	maxPages = 100
	// pagesAtOnce keeps a long list quick, and far below GitHub's limit on concurrent requests.
	pagesAtOnce = 4
)

// ErrSignedOut reports a user's token that has expired or been revoked.
var ErrSignedOut = errors.New("GitHub no longer accepts the user's token")

// ErrBadCode reports a code that is wrong, spent, expired or another browser's.
var ErrBadCode = errors.New("GitHub does not accept the code")

// SignIn is the App's OAuth client. What it asks counts against each user's rate limit, never an installation's.
type SignIn struct {
	app    *App
	config oauth2.Config
}

// SignIn reads the client secret.
func (a *App) SignIn(c config.GitHub, publicURL string) (*SignIn, error) {
	secret, err := c.ClientSecret()
	if err != nil {
		return nil, err
	}
	return &SignIn{a, oauth2.Config{
		ClientID: c.ClientID, ClientSecret: secret, RedirectURL: publicURL + CallbackPath,
		// Left to guess the style, the library would send a code twice.
		Endpoint: oauth2.Endpoint{AuthURL: a.web + "/login/oauth/authorize", TokenURL: a.web + "/login/oauth/access_token", AuthStyle: oauth2.AuthStyleInParams},
	}}, nil
}

// ConsentURL returns the page that asks a user to sign in. Only whoever knows the verifier can use the code that it gives.
func (s *SignIn) ConsentURL(state, verifier string) string {
	return s.config.AuthCodeURL(state, oauth2.S256ChallengeOption(verifier))
}

// User is someone who has signed in.
type User struct {
	ID    int64  `json:"id"`
	Login string `json:"login"`
	Token string `json:"-"`
	// Expires is zero if the App's tokens do not.
	Expires time.Time `json:"-"`
}

// Exchange finds out whose code it is. The refresh token, which would last for months, is dropped.
func (s *SignIn) Exchange(ctx context.Context, code, verifier string) (User, error) {
	client := &http.Client{Transport: s.app.http, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	token, err := s.config.Exchange(context.WithValue(ctx, oauth2.HTTPClient, client), code, oauth2.VerifierOption(verifier))
	if refused := new(oauth2.RetrieveError); errors.As(err, &refused) {
		switch refused.ErrorCode {
		case "bad_verification_code", "invalid_grant":
			return User{}, ErrBadCode
		case "incorrect_client_credentials":
			return User{}, errors.New("GitHub refuses the App's client secret; check github.client_id and github.client_secret_file")
		case "redirect_uri_mismatch":
			return User{}, fmt.Errorf("the App lacks the callback URL %s; add it in the App's settings", s.config.RedirectURL)
		}
		return User{}, fmt.Errorf("GitHub answered %s %s", refused.Response.Status, text.Head(refused.ErrorCode, 100))
	} else if err != nil {
		return User{}, err
	}
	user, err := fetch[User](ctx, s.as(token.AccessToken), "user")
	if err == nil && user.ID <= 0 {
		err = errors.New("GitHub's answer lacks the user's id")
	}
	user.Token, user.Expires = token.AccessToken, token.Expiry
	return user, err
}

func (s *SignIn) as(token string) *gh.Client {
	return s.app.clientOver(bearer{next: s.app.http, api: s.app.api, credential: token, holds: &Holds{holds: map[int64]hold{}}})
}

// Granted returns the repositories on which a user has been given a role, in the installations that are wanted.
func (s *SignIn) Granted(ctx context.Context, token string, wanted func(installation int64) bool) ([]Listed, error) {
	granted, err := s.granted(ctx, token, wanted)
	if status(err) == http.StatusUnauthorized {
		return nil, ErrSignedOut
	}
	return granted, err
}

func (s *SignIn) granted(ctx context.Context, token string, wanted func(int64) bool) (granted []Listed, err error) {
	type installations struct {
		Total int `json:"total_count"`
		List  []struct {
			ID int64 `json:"id"`
		} `json:"installations"`
	}
	pages, err := allPages(ctx, s.as(token), "user/installations", func(p installations) int { return p.Total })
	if err != nil {
		return nil, err
	}
	for _, page := range pages {
		for _, installation := range page.List {
			if !wanted(installation.ID) {
				continue
			}
			lists, err := allPages(ctx, s.as(token), fmt.Sprintf("user/installations/%d/repositories", installation.ID), func(p Page) int { return p.Total })
			// One that is suspended, or that wants single sign-on, grants nothing and must not hide the others.
			if code := status(err); err != nil && code != http.StatusForbidden && code != http.StatusNotFound {
				return nil, err
			}
			for _, list := range lists {
				granted = append(granted, list.Repositories...)
			}
		}
	}
	return granted, nil
}

func allPages[P any](ctx context.Context, client *gh.Client, path string, total func(P) int) ([]P, error) {
	first, err := fetch[P](ctx, client, paged(path, 1))
	if err != nil {
		return nil, err
	}
	pages := make([]P, min(max(total(first)-1, 0)/PageSize+1, maxPages))
	pages[0] = first
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(pagesAtOnce)
	for i := 1; i < len(pages); i++ {
		group.Go(func() (err error) {
			pages[i], err = fetch[P](ctx, client, paged(path, i+1))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return pages, nil
}

// Revoke ends a user's token.
func (s *SignIn) Revoke(ctx context.Context, token string) error {
	client := s.app.clientOver(s.app.http)
	request, err := client.NewRequest(http.MethodDelete, "applications/"+url.PathEscape(s.config.ClientID)+"/token", map[string]string{"access_token": token})
	if err != nil {
		return err
	}
	request.SetBasicAuth(s.config.ClientID, s.config.ClientSecret)
	_, err = client.Do(repeatable(ctx), request, nil)
	return err
}
