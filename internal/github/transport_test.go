package github

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/annotate"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

func newApp(t *testing.T) (*fakegithub.Server, *App, Repository) {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	t.Cleanup(hub.Close)
	repo := must.Get(hub.AddRepository("acme/app"))
	return hub, appOf(t, hub), Repository{repo.Installation, repo.ID, repo.FullName}
}

func appOf(t *testing.T, hub *fakegithub.Server) *App {
	return must.Get(NewApp(must.Get(config.Load(must.Write(t, t.TempDir()+"/c.yml", hub.Config()))).GitHub, uplink.Route{}))
}

func TestTokensAreReusedAndKeptApart(t *testing.T) {
	hub, app, repo := newApp(t)
	must.Equal(t, "name", must.Get(app.Registration(t.Context())).Name, "Firebreak")
	for range 3 {
		_, _, err := app.Source(t.Context(), repo)
		must.Do(t, err)
		must.Get(app.FindCheck(t.Context(), repo, Check{Name: "a&b", HeadSHA: "abc"}))
	}
	must.Equal(t, "tokens", len(hub.Tokens()), 2)
	must.Equal(t, "violations", fmt.Sprint(hub.Violations()), "[]")

	// The stand-in can object: to the source's token on a Check, and to another App's JWT.
	app.tokens[tokenKey{repo.Installation, repo.ID, callAPI}] = app.tokens[tokenKey{repo.Installation, repo.ID, readSource}]
	_, err := app.FindCheck(t.Context(), repo, Check{HeadSHA: "abc"})
	must.Fail(t, err, "lacks checks")
	app.id++
	_, err = app.Registration(t.Context())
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
	_, err := app.Registration(t.Context())
	must.Fail(t, err, "refusing a redirect")
	must.Equal(t, "reached", reached.Load(), false)
}

func TestOnlyWritesThatCannotDuplicateAreRetried(t *testing.T) {
	hub, app, repo := newApp(t)
	must.Get(app.token(t.Context(), repo, callAPI))
	hub.SetFault(func(*http.Request) fakegithub.Fault { return fakegithub.Fault{Status: http.StatusBadGateway} })
	sent := func(_ Known, err error) int {
		must.Fail(t, err, "502") // the last reply is not thrown away
		return strings.Count(fmt.Sprint(hub.Requests()), "check-runs")
	}
	must.Equal(t, "after a creation", sent(app.CreateCheck(t.Context(), repo, Check{})), 1)
	annotated := Check{Output: &Output{Annotations: make([]annotate.Annotation, 1)}}
	must.Equal(t, "after an update with annotations", sent(app.UpdateCheck(t.Context(), repo, 1, annotated)), 2)
	must.Equal(t, "after a plain update", sent(app.UpdateCheck(t.Context(), repo, 1, Check{})), 5)
}

func TestALimitHoldsItsInstallationAlone(t *testing.T) {
	hub, app, repo := newApp(t)
	there := must.Get(hub.AddRepository("other/app"))
	there.Installation++
	must.Get(app.token(t.Context(), repo, callAPI))
	hub.SetFault(func(*http.Request) fakegithub.Fault { return fakegithub.Fault{Status: http.StatusTooManyRequests} })
	for _, want := range []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute} {
		app.Holds.holds[repo.Installation] = hold{strikes: app.Holds.holds[repo.Installation].strikes} // its time has passed
		before := len(hub.Requests())
		for range 3 {
			_, err := app.PullRequest(t.Context(), repo, 1)
			var limited RateLimited
			errors.As(err, &limited)
			must.Equal(t, "the wait", limited.Wait.Round(time.Minute), want)
		}
		must.Equal(t, "requests", len(hub.Requests())-before, 1)
	}
	hub.SetFault(nil)
	_, err := app.PullRequest(t.Context(), Repository{there.Installation, there.ID, there.FullName}, 1)
	must.Do(t, err)
}

func TestTheLastOfThePrimaryLimitStartsAHold(t *testing.T) {
	hub, app, _ := newApp(t)
	spent := http.Header{"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {fmt.Sprint(time.Now().Add(10 * time.Minute).Unix())}}
	hub.SetFault(func(*http.Request) fakegithub.Fault {
		return fakegithub.Fault{Status: http.StatusOK, Header: spent, Body: "{}"}
	})
	must.Get(app.Registration(t.Context()))
	must.Equal(t, "the hold", app.Holds.Left(theApp).Round(time.Minute), 10*time.Minute)
}

// A wait inside the transport would outlive the JWT, and keep a planner or a sender from all else.
func TestTheTransportNeitherHangsNorSleeps(t *testing.T) {
	hub, app, _ := newApp(t)
	hub.SetFault(func(*http.Request) fakegithub.Fault {
		return fakegithub.Fault{Status: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"3600"}}}
	})
	_, err := app.Registration(t.Context())
	must.Fail(t, err, "503")
	must.Equal(t, "requests", len(hub.Requests()), 1)

	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()
	app.api, app.http = must.Get(url.Parse(silent.URL+"/")), must.Get(newTransport(time.Millisecond, uplink.Route{}))
	_, err = app.Registration(t.Context())
	must.Fail(t, err, "Timeout")
}

func TestAWrongClockIsNamed(t *testing.T) {
	hub, app, _ := newApp(t)
	hub.SetFault(func(*http.Request) fakegithub.Fault {
		return fakegithub.Fault{Status: http.StatusUnauthorized, Header: http.Header{"Date": {time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)}}}
	})
	_, err := app.Registration(t.Context())
	must.Fail(t, err, "this host's clock is")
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
		app.Holds.Restore(theApp, time.Time{})
		_, err := app.Registration(t.Context())
		var limited RateLimited
		errors.As(err, &limited)
		must.Equal(t, name, limited.Wait.Round(time.Minute), c.wait)
	}
}
