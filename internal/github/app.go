// Package github is Firebreak's side of a GitHub App: tokens and Checks.
package github

import (
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
	gh "github.com/google/go-github/v60/github"

	"github.com/firebreak-ci/firebreak/internal/config"
)

// tokenMargin is the least life that a token is handed out with. A slow fetch must not outlast it.
const tokenMargin = 30 * time.Minute

// App is a GitHub App.
type App struct {
	id   int64
	key  *rsa.PrivateKey
	web  string
	api  *url.URL
	http http.RoundTripper

	mu     sync.Mutex
	tokens map[tokenKey]*gh.InstallationToken
}

// Repository is one repository of one installation.
type Repository struct {
	Installation, ID int64
	FullName         string
}

type purpose int

const (
	readSource purpose = iota
	writeChecks
)

type tokenKey struct {
	installation, repository int64
	purpose                  purpose
}

// NewApp reads the App's key.
func NewApp(c config.GitHub) (*App, error) {
	pem, err := os.ReadFile(c.PrivateKeyFile)
	if err != nil {
		return nil, fmt.Errorf("github.private_key_file: %w", err)
	}
	app := &App{id: c.AppID, web: c.URL, http: newTransport(), tokens: map[tokenKey]*gh.InstallationToken{}}
	if app.key, err = jwt.ParseRSAPrivateKeyFromPEM(config.TrimSecret(pem)); err != nil {
		return nil, fmt.Errorf("github.private_key_file: %s holds no RSA private key; generate one on the App's settings page", c.PrivateKeyFile)
	}
	app.api, err = url.Parse(c.APIURL + "/")
	return app, err
}

// Source returns where git finds a repository, and a token that can only read that one.
func (a *App) Source(ctx context.Context, r Repository) (cloneURL, token string, err error) {
	token, err = a.token(ctx, r, readSource)
	return a.web + "/" + r.FullName + ".git", token, err
}

// Verify asks GitHub whether it knows this App by this key, and returns the App's name.
func (a *App) Verify(ctx context.Context) (string, error) {
	client, err := a.asApp()
	if err != nil {
		return "", err
	}
	app, _, err := client.Apps.Get(ctx, "")
	return app.GetName(), explainJWT(err)
}

// Forget drops a repository's tokens, after GitHub may have refused one.
func (a *App) Forget(r Repository) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.tokens, tokenKey{r.Installation, r.ID, readSource})
	delete(a.tokens, tokenKey{r.Installation, r.ID, writeChecks})
}

func (a *App) token(ctx context.Context, r Repository, p purpose) (string, error) {
	key := tokenKey{r.Installation, r.ID, p}
	a.mu.Lock()
	token := a.tokens[key]
	a.mu.Unlock()
	if time.Until(token.GetExpiresAt().Time) > tokenMargin {
		return token.GetToken(), nil
	}
	permissions := &gh.InstallationPermissions{Contents: new("read")}
	if p == writeChecks {
		permissions = &gh.InstallationPermissions{Checks: new("write")}
	}
	client, err := a.asApp()
	if err != nil {
		return "", err
	}
	request, err := client.NewRequest(http.MethodPost, fmt.Sprintf("app/installations/%d/access_tokens", r.Installation),
		gh.InstallationTokenOptions{RepositoryIDs: []int64{r.ID}, Permissions: permissions})
	if err != nil {
		return "", err
	}
	// The reply also describes the repository, which go-github cannot always decode.
	var reply struct {
		Token     string       `json:"token"`
		ExpiresAt gh.Timestamp `json:"expires_at"`
	}
	if _, err := client.Do(repeatable(ctx), request, &reply); err != nil {
		return "", fmt.Errorf("get a token for %s (the App needs Contents: read and Checks: write there): %w", r.FullName, explainJWT(err))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tokens[key] = &gh.InstallationToken{Token: &reply.Token, ExpiresAt: &reply.ExpiresAt}
	return reply.Token, nil
}

func (a *App) asApp() (*gh.Client, error) {
	// GitHub allows ten minutes by its own clock, so both ends leave one spare.
	now := time.Now()
	signed, err := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.RegisteredClaims{
		Issuer: strconv.FormatInt(a.id, 10), IssuedAt: jwt.NewNumericDate(now.Add(-time.Minute)), ExpiresAt: jwt.NewNumericDate(now.Add(9 * time.Minute)),
	}).SignedString(a.key)
	return a.client(signed), err
}

// client is made anew for each call, because go-github's remembers a rate limit for up to an hour too long.
func (a *App) client(credential string) *gh.Client {
	client := gh.NewClient(&http.Client{Transport: bearer{a.http, a.api, credential}})
	client.BaseURL, client.UserAgent = a.api, "firebreak"
	return client
}

func explainJWT(err error) error {
	if status(err) == http.StatusUnauthorized {
		return fmt.Errorf("%w; check github.app_id, github.private_key_file and this host's clock", err)
	}
	return err
}

func status(err error) int {
	if refused := new(gh.ErrorResponse); errors.As(err, &refused) && refused.Response != nil {
		return refused.Response.StatusCode
	}
	return 0
}
