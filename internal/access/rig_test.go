package access

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const site = "https://ci.example.test"

var (
	ada      = fakegithub.User{ID: 10, Login: "ada"}
	operator = fakegithub.User{ID: 20, Login: "olga"}
	auditor  = fakegithub.User{ID: 30, Login: "aude"}
)

// rig is a Gate over a real database and ledger, with a clock that only the test moves.
type rig struct {
	*Gate
	t       *testing.T
	dir     string
	hub     *fakegithub.Server
	book    *ledger.Ledger
	logged  *test.Hook
	start   time.Time
	elapsed atomic.Int64
	jobs    int
}

const roles = "web: {operators: ['olga#20'], auditors: [30]}\n"

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, dir: t.TempDir(), hub: must.Get(fakegithub.Start(t.TempDir())), start: time.Now()}
	db := must.Get(store.Create(t.Context(), config.In(r.dir)))
	r.Gate, r.book = &Gate{db: db}, must.Get(ledger.Open(t.Context(), &config.Config{StateDir: r.dir}))
	t.Cleanup(func() {
		r.hub.Close()
		must.Do(t, errors.Join(db.Close(), r.book.Close()))
		must.Equal(t, "what GitHub objects to", strings.Join(r.hub.Violations(), "\n"), "")
	})
	r.restart(r.hub.SignInConfig(site) + roles)
	return r
}

// restart makes a new Gate, with more after the configuration's "github" section.
func (r *rig) restart(more string) {
	c := must.Get(config.Parse("firebreak.yml", r.dir, []byte("public_url: "+site+"\n"+r.hub.Config()+more)))
	log, logged := test.NewNullLogger()
	r.Gate, r.logged = must.Get(New(c, r.db, must.Get(github.NewApp(c.GitHub, c.Egress.Uplink())), r.book, log)), logged
	r.Now = func() time.Time { return r.start.Add(time.Duration(r.elapsed.Load())) }
}

func (r *rig) pass(d time.Duration) { r.elapsed.Add(int64(d)) }

func (r *rig) repository(name string, v fakegithub.Visibility) *fakegithub.Repository {
	repo := r.hub.AddWithoutGit(name)
	repo.SetVisibility(v)
	return repo
}

// queue adds a job as planning would.
func (r *rig) queue(repo *fakegithub.Repository) *store.Job {
	r.jobs++
	job := store.Job{Name: "test", Trigger: store.Trigger{
		Commit: store.Commit{RepositoryID: repo.ID, HeadSHA: fmt.Sprint(r.jobs)}, Installation: repo.Installation, Repository: repo.FullName, Trust: store.Untrusted,
	}}
	if repo.Visibility() == fakegithub.Public {
		job.PublicAt = 1
	}
	return &must.Get(r.db.Revise(r.t.Context(), job.Commit, store.QueueLimits{Repository: 99, Author: 999},
		func([]store.Job) store.Revision { return store.Revision{Add: []store.Job{job}} }))[0]
}

// attempt begins a job's next.
func (r *rig) attempt(job *store.Job, public bool) *store.Job {
	if job.Attempt > 0 {
		must.Get(r.db.ExpireLeases(r.t.Context(), true))
	}
	claimed := must.Get(r.db.Claim(r.t.Context(), job.ID))
	must.Do(r.t, r.db.SetPublic(r.t.Context(), job.ID, claimed.Attempt, public))
	return &claimed
}

func (r *rig) run(repo *fakegithub.Repository) *store.Job {
	job := r.queue(repo)
	return r.attempt(job, job.PublicAt != 0)
}

func (r *rig) expect(what string, c Caller, need Need, job *store.Job, want error) {
	r.t.Helper()
	attempt := 1
	if job != nil {
		attempt = job.Attempt
	}
	must.Equal(r.t, what, r.Allow(r.t.Context(), c, need, job, attempt), want)
}

// asked counts GitHub's requests whose path has this in it.
func (r *rig) asked(part string) int {
	return strings.Count(strings.Join(r.hub.Requests(), "\n"), part)
}

func (r *rig) outage(on bool) {
	r.hub.SetFault(func(*http.Request) fakegithub.Fault {
		if on {
			return fakegithub.Fault{Status: http.StatusNotImplemented} // the one server error that is not retried
		}
		return fakegithub.Fault{}
	})
}

func (r *rig) warnings() (all string) {
	for _, e := range r.logged.AllEntries() {
		all += must.Get(e.String())
	}
	return all
}

func (r *rig) actions() (all string) {
	for _, e := range must.Get(r.book.Entries(r.t.Context(), 0, 1000)) {
		if a := e.Action; a != nil && !strings.HasPrefix(string(a.Verb), "key.") {
			all += fmt.Sprintln(a.Actor, a.Verb, a.Target, a.Detail)
		}
	}
	return all
}

func (r *rig) tokens() Tokens { return Tokens{r.db, r.book, "unix:root"} }

func (r *rig) token(spec TokenSpec) string {
	_, s, err := r.tokens().Create(r.t.Context(), spec)
	must.Do(r.t, err)
	return s
}

// browser keeps cookies for as long as the server says nothing else, so that it is the server that has to expire them.
type browser struct {
	*rig
	cookies map[string]*http.Cookie
}

func (r *rig) browser() browser { return browser{r, map[string]*http.Cookie{}} }

func (b browser) request(method, address string, header ...string) *http.Request {
	if strings.HasPrefix(address, "/") {
		address = site + address
	}
	request := httptest.NewRequestWithContext(b.t.Context(), method, address, nil)
	for _, c := range b.cookies {
		request.AddCookie(c)
	}
	for ; len(header) > 0; header = header[2:] {
		request.Header.Add(header[0], header[1])
	}
	return request
}

func (b browser) send(method, address string, header ...string) *httptest.ResponseRecorder {
	request, w := b.request(method, address, header...), httptest.NewRecorder()
	map[string]http.HandlerFunc{
		"/auth/github": b.ServeSignIn, "/auth/callback": b.ServeCallback, "/auth/token": b.ServeToken, "/auth/signout": b.ServeSignOut, "/api/v1/me": b.ServeMe,
	}[request.URL.Path](w, request)
	for _, line := range w.Header().Values("Set-Cookie") {
		if c := must.Get(http.ParseSetCookie(line)); c.MaxAge < 0 {
			delete(b.cookies, c.Name)
		} else {
			b.cookies[c.Name] = c
		}
	}
	return w
}

func (b browser) follow(address string) string {
	return b.send(http.MethodGet, address).Header().Get("Location")
}

// consent goes to GitHub as u, and returns the address that GitHub sends the browser back to.
func (b browser) consent(u fakegithub.User, query string) string {
	b.hub.SetBrowser(u)
	response, err := http.DefaultTransport.RoundTrip(must.Get(http.NewRequestWithContext(b.t.Context(), http.MethodGet, b.follow("/auth/github"+query), nil)))
	must.Do(b.t, err)
	defer response.Body.Close()
	return response.Header.Get("Location")
}

func (b browser) caller() Caller { return must.Get(b.Identify(b.request(http.MethodGet, "/"))) }

func (b browser) me() (me Me) {
	must.Do(b.t, json.Unmarshal(b.send(http.MethodGet, "/api/v1/me").Body.Bytes(), &me))
	return me
}

func (r *rig) signedIn(u fakegithub.User) browser {
	b := r.browser()
	must.Equal(r.t, "where a sign-in ends", b.follow(b.consent(u, "")), "/")
	return b
}

func (r *rig) bearer(token string) (Caller, error) {
	return r.Identify(r.browser().request(http.MethodGet, "/", "Authorization", "Bearer "+token))
}
