package access

import (
	"database/sql"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const cookieOverHTTPS = "__Host-firebreak_session"

// stored returns every byte of the database and the ledger.
func (r *rig) stored() (all string) {
	for _, file := range append(must.Get(filepath.Glob(r.dir+"/*.db*")), must.Get(filepath.Glob(r.dir+"/audit/*.db*"))...) {
		if !strings.HasSuffix(file, "-shm") {
			all += string(must.Get(os.ReadFile(file)))
		}
	}
	return all
}

func (r *rig) sessions() (n int) {
	db := must.Get(sql.Open("sqlite", r.dir+"/firebreak.db"))
	defer db.Close()
	must.Do(r.t, db.QueryRowContext(r.t.Context(), "SELECT count(*) FROM sessions").Scan(&n))
	return n
}

func TestSigningInAndOut(t *testing.T) {
	r := newRig(t)
	b := r.browser()
	must.Equal(t, "before", b.me(), Me{GitHubSignIn: true, Public: true})
	const next = "/jobs/abc?attempt=2&q=a%20b/../c#L10"
	must.Equal(t, "the way back", b.follow(b.consent(ada, "?next="+url.QueryEscape(next))), next)
	me, cookie, c := b.me(), b.cookies[cookieOverHTTPS], b.caller()
	must.Equal(t, "me", fmt.Sprintln(me.SignedIn, me.Name, me.ID, me.Via, me.CanAudit, c.Actor()), "true ada 10 github false github:ada#10\n")
	must.Equal(t, "cookies", len(b.cookies), 1)
	must.Contain(t, cookie.Raw, "Path=/", "HttpOnly", "Secure", "SameSite=Lax")

	userToken := r.hub.UserTokens()[0]
	must.Contain(t, r.stored(), "ada")
	must.Lack(t, r.stored()+fmt.Sprint(c), cookie.Value, userToken, "ghr_", me.CSRFToken)
	must.Equal(t, "what the stored hash opens", secret(c.session).open(c.sealed), "")
	must.Equal(t, "ledger", r.actions(), "")

	r.restart(r.hub.SignInConfig(site))
	must.Equal(t, "after a restart", b.me(), me)
	thief := browser{r, maps.Clone(b.cookies)}
	must.Equal(t, "sign-out", b.send(http.MethodPost, "/auth/signout", CSRFHeader, me.CSRFToken).Code, http.StatusOK)
	must.Equal(t, "cookies and GitHub's tokens", len(b.cookies)+len(r.hub.UserTokens()), 0)
	must.Equal(t, "a copy of the cookie", thief.me().SignedIn, false)
	r.expect("an open stream", c, SignedIn, nil, ErrUnauthenticated)
}

func TestOperatorsAndAuditorsAreLoggedAndLeaveNoToken(t *testing.T) {
	r := newRig(t)
	must.Equal(t, "role", r.signedIn(operator).me().Role, store.Operator)
	must.Equal(t, "role", r.signedIn(auditor).me().Role, store.Auditor)
	must.Equal(t, "ledger", r.actions(), "github:olga#20 session.start  as operator, from 192.0.2.1\ngithub:aude#30 session.start  as auditor, from 192.0.2.1\n")
	must.Equal(t, "tokens that still work", len(r.hub.UserTokens()), 0)

	must.Do(t, r.book.Close())
	b := r.browser()
	must.Contain(t, b.follow(b.consent(operator, "")), "error=unavailable")
	must.Equal(t, "signed in unlogged", b.me().SignedIn, false)
}

func TestASignInBelongsToTheBrowserThatBeganIt(t *testing.T) {
	r := newRig(t)
	other, b := r.browser(), r.browser()
	others := other.consent(operator, "")
	refused := func(what, address, why string) {
		t.Helper()
		must.Equal(t, what, strings.HasPrefix(b.follow(address), "/signin?error="+why), true)
		must.Equal(t, what+" signs in", b.me().SignedIn, false)
	}
	state := regexp.MustCompile(`state=\w+`)
	refused("another's link", others, "expired")
	refused("another's link with no state", state.ReplaceAllString(others, ""), "expired")
	own := b.consent(ada, "")
	refused("another's link during a sign-in", others, "expired")
	must.Equal(t, "codes sent to GitHub", r.asked("/access_token"), 0)
	refused("another's code with this state", state.ReplaceAllString(others, state.FindString(own)), "expired")
	refused("a finished sign-in", own, "expired")
	refused("declining", b.consent(fakegithub.User{}, ""), "denied")

	must.Write(t, r.dir+"/wrong", "not the secret")
	r.restart("  client_id: " + fakegithub.ClientID + "\n  client_secret_file: wrong\n")
	refused("a wrong secret", b.consent(ada, ""), "unavailable")
	must.Contain(t, r.warnings(), "check github.client_id and github.client_secret_file")
	must.Lack(t, r.warnings(), "not the secret")
}

func TestWithoutAClientOnlyTokensSignIn(t *testing.T) {
	r := newRig(t)
	b := r.signedIn(operator)
	r.restart(roles)
	must.Equal(t, "an earlier session", b.me(), Me{Public: true})
	must.Equal(t, "sign-in", b.follow("/auth/github?next=/audit"), "/signin?error=not_set_up&next=%2Faudit")
	must.Contain(t, b.follow("/auth/callback?code=a&state=b"), "not_set_up")
}

func TestASignInBeginsAtThePublicAddress(t *testing.T) {
	b := newRig(t).browser()
	moved := b.follow("http://127.0.0.1:8080/auth/github?next=/hosts")
	must.Equal(t, "from another", moved, site+"/auth/github?moved=1&next=%2Fhosts")
	must.Contain(t, b.follow(strings.Replace(moved, site, "http://behind-a-proxy", 1)), "/login/oauth/authorize")
}

func FuzzReturnPath(f *testing.F) {
	for _, next := range []string{
		"", "/", "//evil.test", `/\evil.test`, "https://evil.test", "/\t/evil.test", "/jobs/a/../../auth/github", "/auth/signout", "javascript:x",
		"/?a\r\nSet-Cookie: b", "/audit\n", "/jobs/a#L1", "/audit?host=a", "/?" + strings.Repeat("%", 2000),
	} {
		f.Add(next)
	}
	page := regexp.MustCompile(`^https://ci\.example\.test/(audit|hosts|jobs/[^/.]+)?$`)
	f.Fuzz(func(t *testing.T, next string) {
		got := returnPath(next)
		before, _, _ := strings.Cut(strings.ReplaceAll(got, "#", "?"), "?")
		// Browsers take a backslash for a slash.
		to := must.Get(must.Get(url.Parse(site)).Parse(strings.ReplaceAll(before, `\`, "/")))
		if !page.MatchString(to.String()) || strings.ContainsAny(got, "\r\n\t ") || len(url.QueryEscape(got)) > 3800 {
			t.Fatalf("%q leads to %q", next, got)
		}
	})
}

func TestTheWayBackIsCheckedAgain(t *testing.T) {
	b := newRig(t).browser()
	back := b.consent(ada, "?next=//evil.test")
	flow := b.cookies["__Host-"+flowCookie]
	flow.Value = strings.Replace(flow.Value, "next=%2F&", "next=%2F%2Fevil.test&", 1)
	must.Contain(t, flow.Value, "evil")
	must.Equal(t, "with a planted cookie", b.follow(back), "/")
}

func TestStrangersGrowNothing(t *testing.T) {
	r := newRig(t)
	before := r.stored()
	b := r.browser()
	for i := range 40 {
		b.follow("/auth/callback?code=made-up&state=" + must.Get(url.Parse(b.follow("/auth/github"))).Query().Get("state"))
		b.send(http.MethodPost, "/auth/token", "Authorization", fmt.Sprint("Bearer fbk_", i))
		b.send(http.MethodPost, "/auth/signout", "Cookie", fmt.Sprint(cookieOverHTTPS, "=", i))
	}
	must.Equal(t, "the database and the ledger are as they were", r.stored() == before, true)
	must.Equal(t, "codes sent to GitHub", r.asked("/access_token"), 30)
	r.pass(time.Minute)
	r.signedIn(ada)
}

func TestSessionsEndAndArePruned(t *testing.T) {
	r := newRig(t)
	other, oldest := r.signedIn(auditor), r.signedIn(ada)
	for range exchangesPerAddress {
		r.signedIn(ada)
	}
	must.Equal(t, "sessions", r.sessions(), 17)
	must.Equal(t, "the account's oldest", oldest.me().SignedIn, false)

	before := other.caller()
	other.follow(other.consent(auditor, ""))
	r.expect("the session that a sign-in replaces", before, Audit, nil, ErrUnauthenticated)
	c := other.caller()
	r.pass(8*time.Hour - time.Minute)
	r.expect("in its last minute", c, Audit, nil, nil)
	r.pass(time.Minute)
	r.expect("after it", c, Audit, nil, ErrUnauthenticated)
	r.signedIn(operator)
	must.Equal(t, "sessions", r.sessions(), 1)
}

func TestForgery(t *testing.T) {
	r := newRig(t)
	b := r.signedIn(operator)
	own, others := b.me().CSRFToken, r.signedIn(operator).me().CSRFToken
	for _, row := range []struct {
		header []string
		want   error
	}{
		{[]string{CSRFHeader, own}, nil},
		{[]string{CSRFHeader, own, "Sec-Fetch-Site", "same-origin"}, nil},
		{[]string{CSRFHeader, own, "Origin", site}, nil},
		{nil, ErrForged},
		{[]string{CSRFHeader, others}, ErrForged},
		{[]string{"Authorization", "Basic YTpi"}, ErrForged},
		{[]string{CSRFHeader, own, "Sec-Fetch-Site", "same-site"}, ErrForged},
		{[]string{CSRFHeader, own, "Origin", "https://evil.test"}, ErrForged},
	} {
		request := b.request(http.MethodPost, "http://behind-a-proxy/", row.header...)
		must.Equal(t, fmt.Sprint(row.header), r.CheckForgery(request, must.Get(r.Identify(request))), row.want)
	}
}

func TestAddresses(t *testing.T) {
	r := newRig(t)
	r.restart("web: {trusted_proxies: [127.0.0.1, 10.0.0.0/8]}")
	for _, row := range [][3]string{
		{"192.0.2.1:1", "198.51.100.1", "192.0.2.1"},
		{"127.0.0.1:1", "", "127.0.0.1"},
		{"[::ffff:127.0.0.1]:1", "203.0.113.9, 198.51.100.1:4000, 10.0.0.2", "198.51.100.1"},
		{"127.0.0.1:1", "198.51.100.1, unknown", "127.0.0.1"},
		{"127.0.0.1:1", "2001:db8::1:2", "2001:db8::/64"},
	} {
		request := r.browser().request(http.MethodGet, "/")
		request.RemoteAddr, request.Header["X-Forwarded-For"] = row[0], strings.SplitN(row[1], ",", 2)
		must.Equal(t, row[0]+" for "+row[1], must.Get(r.Identify(request)).Key(), "address:"+row[2])
	}
}
