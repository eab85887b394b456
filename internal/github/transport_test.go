package github

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func newApp(t *testing.T) (*fakegithub.Server, *App, Repository) {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	t.Cleanup(hub.Close)
	repo := must.Get(hub.AddRepository("acme/app"))
	app := must.Get(NewApp(must.Get(config.Load(must.Write(t, t.TempDir()+"/c.yml", hub.Config()))).GitHub))
	return hub, app, Repository{fakegithub.InstallationID, repo.ID, repo.FullName}
}

func TestTokensAreReusedAndKeptApart(t *testing.T) {
	hub, app, repo := newApp(t)
	must.Equal(t, "name", must.Get(app.Verify(t.Context())), "Firebreak")
	for range 3 {
		_, _, err := app.Source(t.Context(), repo)
		must.Do(t, err)
		must.Get(app.FindCheck(t.Context(), repo, Check{Name: "a&b", HeadSHA: "abc"}))
	}
	must.Equal(t, "tokens", len(hub.Tokens()), 2)
	must.Equal(t, "violations", fmt.Sprint(hub.Violations()), "[]")

	// The stand-in can object: to the source's token on a Check, and to another App's JWT.
	app.tokens[tokenKey{repo.Installation, repo.ID, writeChecks}] = app.tokens[tokenKey{repo.Installation, repo.ID, readSource}]
	_, err := app.FindCheck(t.Context(), repo, Check{HeadSHA: "abc"})
	must.Fail(t, err, "lacks checks")
	app.id++
	_, err = app.Verify(t.Context())
	must.Fail(t, err, "check github.app_id")
}

func TestCredentialsDoNotFollowARedirect(t *testing.T) {
	hub, app, _ := newApp(t)
	var reached atomic.Bool
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	defer elsewhere.Close()
	hub.SetFault(func(*http.Request) fakegithub.Fault {
		return fakegithub.Fault{Status: http.StatusTemporaryRedirect, Header: http.Header{"Location": {elsewhere.URL}}}
	})
	_, err := app.Verify(t.Context())
	must.Fail(t, err, "refusing a redirect")
	must.Equal(t, "reached", reached.Load(), false)
}

func TestCreatingACheckIsSentOnce(t *testing.T) {
	hub, app, repo := newApp(t)
	must.Get(app.token(t.Context(), repo, writeChecks))
	hub.SetFault(func(*http.Request) fakegithub.Fault { return fakegithub.Fault{Status: http.StatusBadGateway} })
	_, err := app.CreateCheck(t.Context(), repo, Check{})
	must.Fail(t, err, "502")
	must.Equal(t, "requests", strings.Count(fmt.Sprint(hub.Requests()), "check-runs"), 1)
}

func TestRateLimits(t *testing.T) {
	hub, app, _ := newApp(t)
	reset := fmt.Sprint(time.Now().Add(20*time.Minute + 15*time.Second).Unix())
	for name, c := range map[string]struct {
		fault fakegithub.Fault
		wait  time.Duration
	}{
		"Retry-After":   {fakegithub.Fault{Status: 403, Header: http.Header{"Retry-After": {"120"}}}, 2 * time.Minute},
		"primary":       {fakegithub.Fault{Status: 403, Header: http.Header{"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {reset}}}, 20 * time.Minute},
		"secondary":     {fakegithub.Fault{Status: 403, Body: "You have exceeded a secondary rate limit", Header: http.Header{"X-Ratelimit-Reset": {reset}}}, time.Minute},
		"a bare 429":    {fakegithub.Fault{Status: 429}, time.Minute},
		"no permission": {fakegithub.Fault{Status: 403, Body: "Resource not accessible"}, 0},
	} {
		hub.SetFault(func(*http.Request) fakegithub.Fault { return c.fault })
		_, err := app.Verify(t.Context())
		var limited RateLimited
		errors.As(err, &limited)
		must.Equal(t, name, limited.Wait.Round(time.Minute), c.wait)
	}
}
