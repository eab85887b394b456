// Package github is Firebreak's side of a GitHub App: tokens, Checks, permissions and deliveries.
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
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

// tokenMargin is the least life that a token is handed out with. A slow fetch must not outlast it.
// Polling keeps its token for longer, since GitHub's ETags change with the token.
const (
	tokenMargin = 30 * time.Minute
	pollMargin  = 5 * time.Minute
)

// App is a GitHub App.
type App struct {
	Holds *Holds

	id   int64
	key  *rsa.PrivateKey
	web  string
	api  *url.URL
	http http.RoundTripper
	// storage is for where GitHub keeps logs. It adds no credential.
	storage *http.Transport
	replies replies

	mu     sync.Mutex
	tokens map[tokenKey]*gh.InstallationToken
}

// Repository is one repository of one installation.
type Repository struct {
	Installation, ID int64
	FullName         string
}

// ErrNoAccess reports an installation that is suspended or gone, or that lacks the repository or a permission.
// ErrUninstalled is the kind of it that is for good.
var (
	ErrNoAccess    = errors.New("the App has no access")
	ErrUninstalled = fmt.Errorf("%w, because it is no longer installed", ErrNoAccess)
)

// ErrRejected reports a request that GitHub will not take as it is, however often it is sent.
var ErrRejected = errors.New("GitHub rejected the request")

// ErrNotFound reports something that GitHub does not have, or not yet.
var ErrNotFound = errors.New("GitHub does not have it")

// HadNoEffect reports whether an error shows that the request was refused, as against its answer being lost.
func HadNoEffect(err error) bool {
	return errors.As(err, &RateLimited{}) || errors.Is(err, ErrNoAccess) || status(err)/100 == 4
}

type purpose int

const (
	readSource purpose = iota
	callAPI
	// listRepositories may be for a whole installation, as it reads metadata alone.
	listRepositories
	// The rest are for Actions pools alone, so an App that has none need not have their permissions.
	orgRunners
	repositoryRunners
	readActions
	purposes
)

// needs names permissions as the App's settings page does.
func (p purpose) needs() string {
	const fix = `; add that under "Permissions & events" in its settings, and accept the change on the installation`
	switch p {
	case orgRunners:
		return "the organisation permission Self-hosted runners: write" + fix
	case repositoryRunners:
		return "this repository, and the repository permission Administration: write" + fix
	case readActions:
		return "this repository, and the repository permission Actions: read" + fix
	default:
		return "Checks: write, Contents: read and Pull requests: read"
	}
}

type tokenKey struct {
	installation, repository int64
	purpose                  purpose
}

// NewApp reads the App's key.
func NewApp(c config.GitHub, route uplink.Route) (*App, error) {
	pem, err := os.ReadFile(c.PrivateKeyFile)
	if err != nil {
		return nil, fmt.Errorf("github.private_key_file: %w", err)
	}
	transport, err := newTransport(requestTimeout, route)
	if err != nil {
		return nil, err
	}
	app := &App{Holds: &Holds{holds: map[int64]hold{}}, id: c.AppID, web: c.URL, http: transport, tokens: map[tokenKey]*gh.InstallationToken{}}
	if app.storage, err = route.Transport(); err != nil {
		return nil, err
	}
	app.storage.ResponseHeaderTimeout = requestTimeout
	if app.key, err = jwt.ParseRSAPrivateKeyFromPEM(config.TrimSecret(pem)); err != nil {
		return nil, fmt.Errorf("github.private_key_file: %s holds no RSA private key; generate one on the App's settings page", c.PrivateKeyFile)
	}
	app.api, err = url.Parse(c.APIURL + "/")
	return app, err
}

// Source returns where git finds a repository, and a token that can only read that one.
func (a *App) Source(ctx context.Context, r Repository) (cloneURL, token string, err error) {
	token, err = a.token(ctx, r, readSource)
	return a.CloneURL(r), token, err
}

// CloneURL returns a repository's address, without credentials.
func (a *App) CloneURL(r Repository) string { return a.web + "/" + r.FullName + ".git" }

// Forget drops a repository's tokens, after GitHub may have refused one.
func (a *App) Forget(r Repository) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for p := range purposes {
		delete(a.tokens, tokenKey{r.Installation, r.ID, p})
	}
}

func (a *App) token(ctx context.Context, r Repository, p purpose) (string, error) {
	key := tokenKey{r.Installation, r.ID, p}
	a.mu.Lock()
	token := a.tokens[key]
	a.mu.Unlock()
	if left := time.Until(token.GetExpiresAt().Time); left > tokenMargin || (p == readActions && left > pollMargin) {
		return token.GetToken(), nil
	}
	options := gh.InstallationTokenOptions{RepositoryIDs: []int64{r.ID}}
	switch p {
	case readSource:
		options.Permissions = &gh.InstallationPermissions{Contents: new("read")}
	case callAPI:
		options.Permissions = &gh.InstallationPermissions{Checks: new("write"), PullRequests: new("read"), Metadata: new("read")}
	case listRepositories:
		options.Permissions = &gh.InstallationPermissions{Metadata: new("read")}
	case orgRunners:
		options.Permissions = &gh.InstallationPermissions{OrganizationSelfHostedRunners: new("write")}
	case repositoryRunners:
		options.Permissions = &gh.InstallationPermissions{Administration: new("write")}
	case readActions:
		options.Permissions = &gh.InstallationPermissions{Actions: new("read")}
	}
	if r.ID == everyRepository && (p == listRepositories || p == orgRunners) {
		options.RepositoryIDs = nil
	}
	client, err := a.asApp()
	if err != nil {
		return "", err
	}
	request, err := client.NewRequest(http.MethodPost, fmt.Sprintf("app/installations/%d/access_tokens", r.Installation), options)
	if err != nil {
		return "", err
	}
	// The reply also describes the repository, which go-github cannot always decode.
	var reply struct {
		Token     string       `json:"token"`
		ExpiresAt gh.Timestamp `json:"expires_at"`
	}
	_, err = client.Do(repeatable(ctx), request, &reply)
	switch code := status(err); {
	case code == http.StatusNotFound:
		return "", fmt.Errorf("%s: %w", r.FullName, ErrUninstalled)
	case code == http.StatusForbidden || code == http.StatusUnprocessableEntity:
		// Not wrapped, so that no caller takes this status for that of its own request.
		return "", fmt.Errorf("%s: %w (it needs %s): %s", r.FullName, ErrNoAccess, p.needs(), err.Error())
	case err != nil:
		return "", fmt.Errorf("get a token for %s: %w", r.FullName, explainJWT(err))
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
	return a.client(signed, theApp), err
}

// client is made anew for each call, because go-github's remembers a rate limit for up to an hour too long.
func (a *App) client(credential string, installation int64) *gh.Client {
	return a.clientOver(bearer{a.http, a.api, credential, a.Holds, installation})
}

func (a *App) clientOver(transport http.RoundTripper) *gh.Client {
	client := gh.NewClient(&http.Client{Transport: transport})
	client.BaseURL, client.UserAgent = a.api, "firebreak"
	return client
}

func get[Reply any](ctx context.Context, a *App, r Repository, path string) (Reply, error) {
	return call[Reply](repeatable(ctx), a, r, http.MethodGet, path, nil)
}

// call makes a request about a repository. Replies go into small types of our own, since go-github's fail on some real ones.
func call[Reply any](ctx context.Context, a *App, r Repository, method, path string, body *Check) (reply Reply, err error) {
	token, err := a.token(ctx, r, callAPI)
	if err != nil {
		return reply, err
	}
	client, path := a.client(token, r.Installation), "repos/"+r.FullName+"/"+path
	request, err := client.NewRequest(method, path, nil)
	if body != nil {
		request, err = client.NewRequest(method, path, body)
	}
	if err != nil {
		return reply, err
	}
	_, err = client.Do(ctx, request, &reply)
	switch status(err) {
	case http.StatusUnauthorized, http.StatusForbidden:
		a.Forget(r) // asking for a new token shows whether the App still has access
	case http.StatusUnprocessableEntity:
		err = fmt.Errorf("%w: %w", ErrRejected, err)
	}
	return reply, err
}

func explainJWT(err error) error {
	refused := new(gh.ErrorResponse)
	if status(err) != http.StatusUnauthorized || !errors.As(err, &refused) {
		return err
	}
	if theirs, badDate := http.ParseTime(refused.Response.Header.Get("Date")); badDate == nil && time.Since(theirs).Abs() > time.Minute {
		return fmt.Errorf("%w; this host's clock is %s away from GitHub's: set it right", err, time.Since(theirs).Abs().Round(time.Second))
	}
	return fmt.Errorf("%w; check github.app_id and github.private_key_file", err)
}

func status(err error) int {
	if refused := new(gh.ErrorResponse); errors.As(err, &refused) && refused.Response != nil {
		return refused.Response.StatusCode
	}
	return 0
}
