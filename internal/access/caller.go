package access

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// CSRFHeader carries Me.CSRFToken on each request of a session that changes something.
const CSRFHeader = "X-CSRF-Token"

// touchEvery is how exactly a token's last use is known.
const touchEvery = time.Hour

// Caller is who a request is from. The zero Caller is anonymous.
type Caller struct {
	account event.Account
	token   store.Token
	role    store.Role
	expires time.Time
	// session is the hash of cookie. Both are empty for a request that has its token in a header.
	session []byte
	cookie  secret
	sealed  []byte
	address string
}

// SignedIn reports whether the caller has a session or a token.
func (c Caller) SignedIn() bool { return c.account.ID != 0 || c.token.Name != "" }

// Account returns the caller's on GitHub. Its ID is 0 for a token.
func (c Caller) Account() event.Account { return c.account }

// Actor names the caller in the ledger.
func (c Caller) Actor() string {
	switch {
	case c.token.Name != "":
		return "token:" + c.token.Name
	case c.account.ID != 0:
		return fmt.Sprintf("github:%s#%d", c.account.Login, c.account.ID)
	default:
		return "anonymous"
	}
}

// String keeps the cookie out of logs.
func (c Caller) String() string { return c.Actor() }

// Key is what a caller's streams are counted under: the token, the account, or else the address.
func (c Caller) Key() string {
	switch {
	case c.token.Name != "":
		return c.Actor()
	case c.account.ID != 0:
		return fmt.Sprint("github:", c.account.ID)
	default:
		return "address:" + c.address
	}
}

func (c Caller) readsAll() bool {
	return c.role == store.Operator || c.role == store.Auditor || (c.role == store.Reader && len(c.token.Repositories) == 0)
}

// tokenNames reports whether the caller's token is for the job's repository, which takes no question to GitHub.
func (c Caller) tokenNames(job *store.Job) bool {
	for _, r := range c.token.Repositories {
		if job != nil && r.ID == job.RepositoryID {
			return true
		}
	}
	return false
}

func (c Caller) userToken() string { return c.cookie.open(c.sealed) }

// Identify says who a request is from. A token that does not work is an error; a session that has ended is anonymous.
func (g *Gate) Identify(r *http.Request) (c Caller, err error) {
	scheme, credential, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	// Any other scheme is meant for a proxy in front.
	if strings.EqualFold(scheme, "Bearer") || strings.EqualFold(scheme, "token") {
		c, err = g.byToken(r.Context(), secret(strings.TrimSpace(credential)))
	} else if cookie := g.cookie(r, sessionCookie); cookie != "" {
		c, err = g.bySession(r.Context(), secret(cookie))
	}
	c.address = g.address(r)
	return c, err
}

func (g *Gate) byToken(ctx context.Context, s secret) (Caller, error) {
	token, err := g.db.TokenByHash(ctx, s.hash())
	now := g.Now()
	if errors.Is(err, store.ErrNoToken) || (err == nil && !token.Works(now)) {
		return Caller{}, ErrBadToken
	} else if err != nil {
		return Caller{}, err
	}
	if now.Sub(token.Used) > touchEvery {
		if err := g.db.TouchToken(ctx, token.Name, now); err != nil {
			g.log.WithError(err).Warn("could not note that a token was used")
		}
	}
	return Caller{token: token, role: token.Role, expires: token.Expires}, nil
}

func (g *Gate) bySession(ctx context.Context, cookie secret) (Caller, error) {
	s, err := g.db.Session(ctx, cookie.hash(), g.Now())
	if errors.Is(err, store.ErrNoSession) {
		return Caller{}, nil
	} else if err != nil {
		return Caller{}, err
	}
	c := Caller{session: s.Hash, cookie: cookie, sealed: s.Sealed, expires: s.Expires}
	switch {
	case s.Token != "":
		if c.token, err = g.db.TokenNamed(ctx, s.Token); err != nil || !c.token.Works(g.Now()) {
			return Caller{}, err
		}
		c.role = c.token.Role
	case g.signIn == nil, s.Sealed == nil && g.roleOf(s.UserID) == "":
		// The configuration has taken away what the session rested on.
		return Caller{}, nil
	default:
		c.account, c.role = event.Account{ID: s.UserID, Login: s.Login}, g.roleOf(s.UserID)
	}
	return c, nil
}

func (g *Gate) roleOf(account int64) store.Role {
	switch {
	case slices.Contains(g.config.Now().Web.Auditors, account):
		return store.Auditor
	case slices.Contains(g.config.Now().Web.Operators, account):
		return store.Operator
	default:
		return ""
	}
}

// confirm checks that the session or token that Identify found still works.
func (g *Gate) confirm(ctx context.Context, c Caller) error {
	if c.session != nil {
		if _, err := g.db.Session(ctx, c.session, g.Now()); errors.Is(err, store.ErrNoSession) {
			return ErrUnauthenticated
		} else if err != nil {
			return err
		}
	}
	if c.token.Name == "" {
		return nil
	}
	token, err := g.db.TokenNamed(ctx, c.token.Name)
	if err == nil && !token.Works(g.Now()) {
		return ErrBadToken
	}
	return err
}

// CheckForgery refuses a request that changes something, and that a browser may have sent for another site.
func (g *Gate) CheckForgery(r *http.Request, c Caller) error {
	switch {
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		return nil
	case g.origins.Check(r) != nil:
		return ErrForged
	case c.session != nil && subtle.ConstantTimeCompare([]byte(r.Header.Get(CSRFHeader)), []byte(c.cookie.csrfToken())) != 1:
		return ErrForged
	default:
		return nil
	}
}
