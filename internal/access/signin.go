package access

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
)

// flowLife is how long a visitor may stay on GitHub's pages.
const flowLife = 15 * time.Minute

// failure tells the sign-in page why the browser is back there.
type failure string

const (
	notSetUp    failure = "not_set_up"
	denied      failure = "denied"
	expired     failure = "expired"
	unavailable failure = "unavailable"
)

// ownPage matches the address of one of our pages, with a query and a fragment as a browser encodes them.
var ownPage = regexp.MustCompile(`^/(jobs/[A-Za-z0-9_-]+|audit|hosts)?([?#][!-~]*)?$`)

// returnPath gives "/" for whatever is not one of our pages, or too long for a cookie.
func returnPath(next string) string {
	if len(url.QueryEscape(next)) > 3000 || !ownPage.MatchString(next) {
		return "/"
	}
	return next
}

// redirect leaves the address as it is. http.Redirect would clean a fragment as if it were a path.
func redirect(w http.ResponseWriter, to string) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Location", to)
	w.WriteHeader(http.StatusSeeOther)
}

func fail(w http.ResponseWriter, why failure, next string) {
	redirect(w, "/signin?"+url.Values{"error": {string(why)}, "next": {next}}.Encode())
}

// ServeSignIn answers GET /auth/github?next=PATH. All that it must remember goes into a cookie, so it costs the daemon nothing.
func (g *Gate) ServeSignIn(w http.ResponseWriter, r *http.Request) {
	q := r.URL.Query()
	next := returnPath(q.Get("next"))
	switch {
	case g.signIn == nil:
		fail(w, notSetUp, next)
	case !strings.EqualFold(r.Host, g.site.Host) && !q.Has("moved"):
		// GitHub sends the browser back to public_url, so the cookie must be set there. Behind a proxy the Host may never match.
		redirect(w, g.site.String()+"/auth/github?"+url.Values{"next": {next}, "moved": {"1"}}.Encode())
	default:
		state, verifier := rand.Text(), oauth2.GenerateVerifier()
		g.setCookie(w, r, flowCookie, url.Values{"state": {state}, "verifier": {verifier}, "next": {next}}.Encode(), flowLife)
		redirect(w, g.signIn.ConsentURL(state, verifier))
	}
}

// ServeCallback answers GET /auth/callback, where GitHub sends the browser back.
func (g *Gate) ServeCallback(w http.ResponseWriter, r *http.Request) {
	flow, _ := url.ParseQuery(g.cookie(r, flowCookie))
	next := returnPath(flow.Get("next"))
	if why := g.finishSignIn(w, r, flow); why != "" {
		fail(w, why, next)
	} else {
		redirect(w, next)
	}
}

func (g *Gate) finishSignIn(w http.ResponseWriter, r *http.Request, flow url.Values) failure {
	q, address := r.URL.Query(), g.address(r)
	if g.signIn == nil {
		return notSetUp
	} else if flow.Get("state") == "" || subtle.ConstantTimeCompare([]byte(flow.Get("state")), []byte(q.Get("state"))) != 1 {
		return expired
	}
	g.setCookie(w, r, flowCookie, "", -time.Second)
	if q.Get("code") == "" {
		return denied
	} else if !g.exchanges.take(address, g.Now()) {
		return unavailable
	}
	user, err := g.signIn.Exchange(r.Context(), q.Get("code"), flow.Get("verifier"))
	if errors.Is(err, github.ErrBadCode) {
		return expired
	}
	if err == nil {
		g.exchanges.refund(address)
		c := Caller{account: event.Account{ID: user.ID, Login: user.Login}, role: g.roleOf(user.ID)}
		if !user.Expires.IsZero() {
			c.expires = g.Now().Add(time.Until(user.Expires))
		}
		if c, err = g.begin(w, r, c, user.Token); c.sealed == nil {
			g.revoke(r.Context(), user.Token)
		}
	}
	if err != nil {
		g.log.WithError(err).Warn("a sign-in failed")
		return unavailable
	}
	return ""
}
