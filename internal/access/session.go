package access

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	// sessionLife is as long as GitHub lets a user's token live.
	sessionLife = 8 * time.Hour
	// sessionsEach bounds those of one account or token. The oldest ends first.
	sessionsEach = 16

	sessionCookie = "firebreak_session"
	flowCookie    = "firebreak_signin"
)

// cookieName has, over HTTPS, the prefix that keeps a neighbouring host from setting the cookie.
func (g *Gate) cookieName(name string) string {
	if g.site.Scheme == "https" {
		return "__Host-" + name
	}
	return name
}

func (g *Gate) cookie(r *http.Request, name string) string {
	if cookies := r.CookiesNamed(g.cookieName(name)); len(cookies) == 1 {
		return cookies[0].Value
	}
	return ""
}

// setCookie removes the cookie if life is negative.
func (g *Gate) setCookie(w http.ResponseWriter, r *http.Request, name, value string, life time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: g.cookieName(name), Value: value, Path: "/", MaxAge: int(life.Seconds()),
		HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: g.site.Scheme == "https" || r.TLS != nil,
	})
}

// begin gives the browser a new session as c, in place of any that it has.
func (g *Gate) begin(w http.ResponseWriter, r *http.Request, c Caller, userToken string) (Caller, error) {
	ctx, now := r.Context(), g.Now()
	if c.role == store.Operator || c.role == store.Auditor {
		err := g.ledger.Act(ctx, ledger.Action{Actor: c.Actor(), Verb: "session.start", Detail: fmt.Sprintf("as %s, from %s", c.role, g.address(r))})
		if err != nil {
			return Caller{}, fmt.Errorf("log a sign-in: %w", err)
		}
	}
	if old := g.cookie(r, sessionCookie); old != "" {
		if err := g.db.EndSession(ctx, secret(old).hash()); err != nil {
			return Caller{}, err
		}
	}
	if end := now.Add(sessionLife); c.expires.IsZero() || c.expires.After(end) {
		c.expires = end.UTC().Truncate(time.Second)
	}
	c.cookie = newSecret("")
	c.session = c.cookie.hash()
	// Where the configuration gives the role, GitHub is asked nothing more.
	if c.role == "" {
		c.sealed = c.cookie.seal(userToken)
	}
	s := store.Session{Hash: c.session, UserID: c.account.ID, Login: c.account.Login, Token: c.token.Name, Sealed: c.sealed, Expires: c.expires}
	if err := g.db.AddSession(ctx, s, sessionsEach, now); err != nil {
		return Caller{}, err
	}
	g.setCookie(w, r, sessionCookie, string(c.cookie), max(c.expires.Sub(now), time.Second))
	return c, nil
}

// Me is the caller, as the API describes it.
type Me struct {
	SignedIn bool `json:"signed_in"`
	// Name is the GitHub login or the token's name. ID is the account's, and 0 for a token.
	Name string `json:"name"`
	ID   int64  `json:"id"`
	// Via is "github", "token" or "".
	Via string `json:"via"`
	// Role is "" for an account whose rights are those that GitHub gives it.
	Role      store.Role `json:"role"`
	CanAudit  bool       `json:"can_audit"`
	CSRFToken string     `json:"csrf_token"`
	Expires   time.Time  `json:"expires,omitzero"`
	// GitHubSignIn says that /auth/github is set up, and Public that public jobs need no sign-in.
	GitHubSignIn bool `json:"github_sign_in"`
	Public       bool `json:"public"`
}

func (g *Gate) describe(c Caller) Me {
	me := Me{
		SignedIn: c.SignedIn(), ID: c.account.ID, Role: c.role, CanAudit: c.role == store.Operator || c.role == store.Auditor,
		Expires: c.expires, GitHubSignIn: g.signIn != nil, Public: g.config.Now().Web.Public,
	}
	if c.token.Name != "" {
		me.Name, me.Via = c.token.Name, "token"
	} else if c.SignedIn() {
		me.Name, me.Via = text.Line(c.account.Login), "github"
	}
	if c.session != nil {
		me.CSRFToken = c.cookie.csrfToken()
	}
	return me
}

// The Serve methods identify the caller and check for forgery themselves. Their routes need Anyone.

// ServeMe answers GET /api/v1/me.
func (g *Gate) ServeMe(w http.ResponseWriter, r *http.Request) {
	g.serve(w, r, func(c Caller) (Caller, error) { return c, nil })
}

// ServeToken answers POST /auth/token, which makes a session from the token in the Authorization header.
func (g *Gate) ServeToken(w http.ResponseWriter, r *http.Request) {
	g.serve(w, r, func(c Caller) (Caller, error) {
		// A session that could make another would never end.
		if c.token.Name == "" || c.session != nil {
			return c, ErrBadToken
		}
		return g.begin(w, r, c, "")
	})
}

// ServeSignOut answers POST /auth/signout.
func (g *Gate) ServeSignOut(w http.ResponseWriter, r *http.Request) {
	g.serve(w, r, func(c Caller) (Caller, error) {
		if c.session == nil {
			return c, nil
		}
		if err := g.db.EndSession(r.Context(), c.session); err != nil {
			return c, err
		}
		g.setCookie(w, r, sessionCookie, "", -time.Second)
		if c.sealed != nil {
			g.revoke(r.Context(), c.userToken())
		}
		return Caller{}, nil
	})
}

func (g *Gate) serve(w http.ResponseWriter, r *http.Request, change func(Caller) (Caller, error)) {
	c, err := g.Identify(r)
	if err == nil {
		err = g.CheckForgery(r, c)
	}
	if err == nil {
		c, err = change(c)
	}
	if err != nil {
		g.Refuse(w, err)
		return
	}
	writeJSON(w, http.StatusOK, g.describe(c))
}

// revoke ends a user's token at GitHub. If that fails, Firebreak has forgotten the token all the same.
func (g *Gate) revoke(ctx context.Context, userToken string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	if err := g.signIn.Revoke(ctx, userToken); err != nil {
		g.log.WithError(err).Warn("GitHub did not revoke a user's token")
	}
}
