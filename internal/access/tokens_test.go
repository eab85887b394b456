package access

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestATokenEndsWithAllThatCameOfIt(t *testing.T) {
	r := newRig(t)
	job := r.run(r.repository("acme/app", fakegithub.Public))
	for name, end := range map[string]func(){
		"revoked": func() {
			_, _, err := r.tokens().Revoke(t.Context(), "REVOKED")
			must.Do(t, err)
		},
		"expired": func() { r.pass(time.Hour) },
	} {
		token := r.token(TokenSpec{Name: name, Role: store.Operator, Expires: r.Now().Add(time.Hour)})
		b := r.browser()
		must.Contain(t, b.send(http.MethodPost, "/auth/token", "Authorization", "bearer "+token).Body.String(), `"via":"token"`, `"role":"operator"`)
		streams := []Caller{must.Get(r.bearer(token)), b.caller()}
		for _, c := range streams {
			r.expect("before it is "+name, c, Operate, nil, nil)
		}
		must.Equal(t, "last used", must.Get(r.db.TokenNamed(t.Context(), name)).Used.Unix(), r.Now().Unix())
		must.Lack(t, r.stored(), strings.TrimPrefix(token, TokenPrefix))
		must.Contain(t, r.actions(), "unix:root token.create "+name+" operator of every repository, until 2", "token:"+name+" session.start")

		end()
		_, err := r.bearer(token)
		must.Equal(t, name, err, error(ErrBadToken))
		must.Equal(t, "its session", b.me().SignedIn, false)
		for _, c := range streams {
			must.Equal(t, "an open stream goes on", r.Allow(t.Context(), c, ViewJob, job, 1) == nil, false)
			_, all, _ := r.Repositories(t.Context(), c)
			must.Equal(t, "a list goes on", all, false)
		}
	}
}

func TestATokenCountsOnlyInItsHeader(t *testing.T) {
	r := newRig(t)
	token := r.token(TokenSpec{Name: "ops", Role: store.Operator})
	b := r.browser()
	for what, header := range map[string][]string{"a query": nil, "a cookie": {"Cookie", cookieOverHTTPS + "=" + token}} {
		must.Equal(t, what, b.send(http.MethodPost, "/auth/token?token="+token+"&access_token="+token, header...).Code, http.StatusUnauthorized)
	}
	must.Equal(t, "from another site", b.send(http.MethodPost, "/auth/token", "Authorization", "Bearer "+token, "Sec-Fetch-Site", "cross-site").Code, http.StatusForbidden)
	must.Equal(t, "sessions", r.sessions(), 0)

	b.send(http.MethodPost, "/auth/token", "Authorization", "Bearer "+token)
	must.Equal(t, "a session renewing itself", b.send(http.MethodPost, "/auth/token", CSRFHeader, b.me().CSRFToken).Code, http.StatusUnauthorized)
	_, err := r.bearer(b.cookies[cookieOverHTTPS].Value)
	must.Equal(t, "a cookie as a token", err, error(ErrBadToken))
}

func TestTokensThatCannotBeMade(t *testing.T) {
	r := newRig(t)
	old := r.repository("acme/app", fakegithub.Private)
	r.queue(old)
	old.Rename("acme/old")
	r.queue(r.repository("acme/app", fakegithub.Private))
	r.token(TokenSpec{Name: "taken", Role: store.Auditor})
	before := r.actions()
	for want, spec := range map[string]TokenSpec{
		"a token's name":                           {Name: "a\nb", Role: store.Reader},
		"choose another":                           {Name: "Taken", Role: store.Reader},
		"use operator, auditor or reader":          {Name: "a"},
		"give it the role reader":                  {Name: "a", Role: store.Auditor, Repositories: []string{"1"}},
		"gh api repos/OWNER/NAME":                  {Name: "a", Role: store.Reader, Repositories: []string{"acme/*"}},
		"acme/app#5000000000, acme/app#5000000001": {Name: "a", Role: store.Reader, Repositories: []string{"acme/app"}},
	} {
		_, _, err := r.tokens().Create(t.Context(), spec)
		must.Fail(t, err, want)
	}
	must.Equal(t, "ledger", r.actions(), before)
	_, _, err := r.tokens().Revoke(t.Context(), "fbk_mistyped")
	must.Fail(t, err, "token list")
	must.Lack(t, err.Error(), "mistyped")
}
