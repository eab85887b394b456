// Package access decides who may see and do what through the pages and the API. It denies by default.
//
// A server calls Identify for each request, CheckForgery, and then Allow with the route's Need.
// Allow reads the caller's session or token and the job's attempts afresh, so a
// stream that calls it before each message ends as soon as either is taken back.
// docs/access.md has the rules.
package access

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

const (
	// fresh is how long an answer from GitHub counts, from when it was asked for.
	fresh = time.Minute
	// retryAfter is how long GitHub is left alone once it has failed to answer.
	retryAfter = 10 * time.Second
	// askTimeout bounds a question to GitHub, which outlives the request that raised it since others may wait for it too.
	askTimeout = 20 * time.Second
)

// Ledger takes note of what people do.
type Ledger interface {
	Act(context.Context, ledger.Action) error
}

// Gate holds the rules.
type Gate struct {
	// Now may be replaced before the first request.
	Now func() time.Time

	config *config.Config
	db     *store.Store
	app    *github.App
	ledger Ledger
	log    logrus.FieldLogger
	// signIn is nil unless it is set up.
	signIn *github.SignIn
	// site is public_url, or empty.
	site    *url.URL
	origins *http.CrossOriginProtection

	visibility visibility
	grants     memo[string, grants]
	exchanges  throttle
}

// New reads the client secret, if there is one. It starts nothing.
func New(c *config.Config, db *store.Store, app *github.App, l Ledger, log logrus.FieldLogger) (*Gate, error) {
	g := &Gate{Now: time.Now, config: c, db: db, app: app, ledger: l, log: log, origins: http.NewCrossOriginProtection()}
	g.visibility.perMinute, g.visibility.turnWait = visibilityBudget(c.GitHub.RequestsPerHour), 5*time.Second
	var err error
	if g.site, err = url.Parse(c.PublicURL); err != nil {
		return nil, err
	}
	if c.PublicURL != "" {
		// A proxy may pass on another Host than the browser's, which leaves out a default port.
		g.site.Host = strings.TrimSuffix(strings.ToLower(g.site.Host), map[string]string{"http": ":80", "https": ":443"}[g.site.Scheme])
		if err := g.origins.AddTrustedOrigin(g.site.Scheme + "://" + g.site.Host); err != nil {
			return nil, err
		}
	}
	if c.GitHub.ClientID != "" {
		if g.signIn, err = app.SignIn(c.GitHub, c.PublicURL); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// Refusal is an error that may be shown to the caller. None says anything of a job.
type Refusal struct {
	Status int
	Body   api.Error
}

func (r *Refusal) Error() string { return r.Body.Message }

func refusal(status int, code api.Code, message string) *Refusal {
	return &Refusal{status, api.Error{Code: code, Message: message}}
}

// The refusals. Any other error is the database's.
var (
	ErrUnauthenticated = refusal(http.StatusUnauthorized, api.Unauthenticated, "sign in to see this, or send an API token")
	ErrBadToken        = refusal(http.StatusUnauthorized, api.Unauthenticated, "the token is wrong, expired or revoked; send a valid one as `Authorization: Bearer TOKEN`")
	ErrForbidden       = refusal(http.StatusForbidden, api.Forbidden, "your role does not allow this")
	ErrForged          = refusal(http.StatusForbidden, api.Forbidden, "the request came from another site, or lacks the session's "+CSRFHeader+"; reload the page")
	ErrNotFound        = refusal(http.StatusNotFound, api.NotFound, "there is no such job, or you may not see it")
	ErrUnavailable     = refusal(http.StatusServiceUnavailable, api.Unavailable, "GitHub did not say what you may see; try again shortly")
)

// Refuse answers a request with an error of the Gate's.
func (g *Gate) Refuse(w http.ResponseWriter, err error) {
	var r *Refusal
	if !errors.As(err, &r) {
		if !errors.Is(err, context.Canceled) {
			g.log.WithError(err).Error("could not decide on a request")
		}
		r = refusal(http.StatusInternalServerError, api.Internal, "the request failed; the daemon's log says why")
	}
	switch r.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="firebreak"`)
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", strconv.Itoa(int(retryAfter.Seconds())))
	}
	writeJSON(w, r.Status, r.Body)
}

func writeJSON[T api.Error | Me](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
