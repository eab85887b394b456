package web_test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// These tables say who may do what. They are written from docs/access.md, and take nothing from the routes' Needs.
// "ok" is the route's own answer.

// The kinds of job:
//
//	public    ran while its repository was public, which it still is
//	unrun     waits for approval in a public repository, and has not run
//	second    a public attempt after one that was not
//	first     the earlier attempt of that job
//	cred      of a public repository, and used a credential
//	wasPriv   ran while its repository was private, which is public now
//	nowPriv   ran while its repository was public, which is private now
//	private   of a private repository; internal likewise
//	missing   does not exist
//
// "read" and "triage" have that role on every repository, and "elsewhere" is the admin of one that has none of these jobs.
// The auditor is an admin of all on GitHub, and the operator of none. "token-these" is kept to these repositories, and "token-other" to another.
const (
	mayView = `
		.                public unrun second first cred wasPriv nowPriv private internal missing
		anonymous        ok     ok    ok     401   401  401     401     401     401      401
		stranger         ok     ok    ok     404   404  404     404     404     404      404
		elsewhere        ok     ok    ok     404   404  404     404     404     404      404
		read             ok     ok    ok     404   404  404     ok      ok      ok       404
		triage           ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		write            ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		auditor          ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		operator         ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		token-other      ok     ok    ok     404   404  404     404     404     404      404
		token-these      ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		token-reader     ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		token-auditor    ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		token-operator   ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		session-other    ok     ok    ok     404   404  404     404     404     404      404
		session-operator ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		token-revoked    401    401   401    401   401  401     401     401     401      401
		token-expired    401    401   401    401   401  401     401     401     401      401
		session-revoked  ok     ok    ok     401   401  401     401     401     401      401
		session-expired  ok     ok    ok     401   401  401     401     401     401      401`
	mayInspect = `
		.                public unrun second first cred wasPriv nowPriv private internal missing
		anonymous        401    401   401    401   401  401     401     401     401      401
		stranger         403    403   403    404   404  404     404     404     404      404
		elsewhere        403    403   403    404   404  404     404     404     404      404
		read             403    403   403    404   404  404     ok      ok      ok       404
		triage           ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		write            ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		auditor          ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		operator         ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		token-other      403    403   403    404   404  404     404     404     404      404
		token-these      ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		token-reader     ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		token-auditor    ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		token-operator   ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		session-other    403    403   403    404   404  404     404     404     404      404
		session-operator ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		token-revoked    401    401   401    401   401  401     401     401     401      401
		token-expired    401    401   401    401   401  401     401     401     401      401
		session-revoked  401    401   401    401   401  401     401     401     401      401
		session-expired  401    401   401    401   401  401     401     401     401      401`
	mayChange = `
		.                public unrun second first cred wasPriv nowPriv private internal missing
		anonymous        401    401   401    401   401  401     401     401     401      401
		stranger         403    403   403    404   404  404     404     404     404      404
		elsewhere        403    403   403    404   404  404     404     404     404      404
		read             403    403   403    404   404  404     403     403     403      404
		triage           403    403   403    403   403  403     403     403     403      404
		write            ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		auditor          403    403   403    403   403  403     403     403     403      404
		operator         ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		token-other      403    403   403    404   404  404     404     404     404      404
		token-these      403    403   403    403   403  403     403     403     403      404
		token-reader     403    403   403    403   403  403     403     403     403      404
		token-auditor    403    403   403    403   403  403     403     403     403      404
		token-operator   ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		session-other    403    403   403    404   404  404     404     404     404      404
		session-operator ok     ok    ok     ok    ok   ok      ok      ok      ok       404
		token-revoked    401    401   401    401   401  401     401     401     401      401
		token-expired    401    401   401    401   401  401     401     401     401      401
		session-revoked  401    401   401    401   401  401     401     401     401      401
		session-expired  401    401   401    401   401  401     401     401     401      401`
	// The routes that name no job. The column "listed" says which jobs the list shows.
	mayOtherwise = `
		.                open  list  audit exchange listed
		anonymous        ok    401   401   401      none
		stranger         ok    ok    403   401      none
		elsewhere        ok    ok    403   401      none
		read             ok    ok    403   401      nowPriv,private,internal
		triage           ok    ok    403   401      all
		write            ok    ok    403   401      all
		auditor          ok    ok    ok    401      all
		operator         ok    ok    ok    401      all
		token-other      ok    ok    403   ok       none
		token-these      ok    ok    403   ok       all
		token-reader     ok    ok    403   ok       all
		token-auditor    ok    ok    ok    ok       all
		token-operator   ok    ok    ok    ok       all
		session-other    ok    ok    403   401      none
		session-operator ok    ok    ok    401      all
		token-revoked    401   401   401   401      none
		token-expired    401   401   401   401      none
		session-revoked  ok    401   401   401      none
		session-expired  ok    401   401   401      none`
)

// Every job has outerMark in its name, log and hosts, and innerMark in its console, processes and artifacts.
const outerMark, innerMark = "outermark", "innermark"

type roleRow struct {
	// rule is a table about jobs, or a column of mayOtherwise.
	rule  string
	query string
	// ok is 200 unless it is set. shows is what that answer holds, for a job that has run.
	ok    int
	shows string
}

const aJob = " /api/v1/jobs/{id}"

var roleRows = map[string]roleRow{
	"GET /{$}":                 {rule: "open"},
	"GET /jobs/{id}":           {rule: "open"},
	"GET /audit":               {rule: "open"},
	"GET /hosts":               {rule: "open"},
	"GET /signin":              {rule: "open"},
	"GET /static/{file...}":    {rule: "open"},
	"GET /auth/github":         {rule: "open", ok: http.StatusSeeOther},
	"GET /auth/callback":       {rule: "open", ok: http.StatusSeeOther},
	"POST /auth/token":         {rule: "exchange"},
	"POST /auth/signout":       {rule: "open"},
	"GET /api/v1/me":           {rule: "open"},
	"GET /api/v1/openapi.json": {rule: "open"},
	"GET /api/v1/jobs":         {rule: "list"},

	"GET" + aJob:                   {rule: mayView, shows: outerMark},
	"GET" + aJob + "/stream":       {rule: mayView},
	"GET" + aJob + "/lines":        {rule: mayView, shows: outerMark},
	"GET" + aJob + "/lines/search": {rule: mayView, query: "q=mark"},
	"GET" + aJob + "/log":          {rule: mayView, shows: outerMark},
	"GET" + aJob + "/network":      {rule: mayView, shows: outerMark},

	"GET" + aJob + "/console":        {rule: mayInspect, shows: innerMark},
	"GET" + aJob + "/console.txt":    {rule: mayInspect, shows: innerMark},
	"GET" + aJob + "/events":         {rule: mayInspect, shows: innerMark},
	"GET" + aJob + "/processes":      {rule: mayInspect, shows: innerMark},
	"GET" + aJob + "/record":         {rule: mayInspect},
	"GET" + aJob + "/record.tar.gz":  {rule: mayInspect},
	"GET" + aJob + "/findings":       {rule: mayInspect, shows: outerMark},
	"GET" + aJob + "/artifacts":      {rule: mayInspect, shows: innerMark},
	"GET" + aJob + "/artifacts/file": {rule: mayInspect, query: "index=0", shows: innerMark},
	"GET" + aJob + "/artifacts.tar":  {rule: mayInspect, shows: innerMark},

	// These jobs have ended. TestNothingChangesForAnotherSite cancels one that has not.
	"POST" + aJob + "/cancel":  {rule: mayChange, ok: http.StatusConflict},
	"POST" + aJob + "/retry":   {rule: mayChange},
	"POST" + aJob + "/approve": {rule: mayChange},

	"GET /api/v1/audit/search":   {rule: "audit", query: "verdict=denied", shows: outerMark},
	"GET /api/v1/audit/exposure": {rule: "audit", query: "package=left-pad@1.0.0"},
	"GET /api/v1/audit/findings": {rule: "audit", shows: outerMark},
	"GET /api/v1/audit/log":      {rule: "audit"},
	"GET /api/v1/audit/key":      {rule: "audit"},
	"GET /api/v1/hosts":          {rule: "audit"},
}

const approvalBody = `{"policy_hash":"asked"}`

// roleTable maps a role and a column to a cell.
func roleTable(text string) map[string]map[string]string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	table := map[string]map[string]string{}
	for _, line := range lines[1:] {
		cells := strings.Fields(line)
		table[cells[0]] = map[string]string{}
		for i, column := range strings.Fields(lines[0])[1:] {
			table[cells[0]][column] = cells[i+1]
		}
	}
	return table
}

type jobKind struct {
	id string
	// attempt is "" for the latest.
	attempt string
}

type roleWorld struct {
	*website.Site
	t       *testing.T
	kinds   map[string]jobKind
	callers map[string]*website.Visitor
	// marks are in no refusal.
	marks []string
}

func (w *roleWorld) addMarked(repository *fakegithub.Repository, ended *event.Outcome) *website.Job {
	job := w.AddWith(repository, outerMark, []string{outerMark}, func(j *store.Job) {
		j.Outcome, j.Plan.Ask, j.Plan.Work.Artifacts = ended, &store.Ask{Hash: "asked"}, []string{"*"}
	})
	w.marks = append(w.marks, job.ID, job.HeadSHA, job.Repository)
	return job
}

func (w *roleWorld) runMarked(job *website.Job) *website.Job {
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	must.Do(w.t, files.WriteHeader(&tar.Header{Name: innerMark, Size: int64(len(innerMark)), Mode: 0o644}))
	must.Get(files.Write([]byte(innerMark)))
	must.Do(w.t, files.Close())
	return job.Start().Step(0).Print(outerMark+"\n").Emit(
		event.Event{Lookup: &event.Lookup{Host: outerMark + ".example.test", Type: "A", Verdict: event.Denied, Reason: event.ReasonNoRule}},
		event.Event{Console: &event.Console{Data: []byte(innerMark + "\n")}},
		event.Event{GuestClaim: &event.GuestClaim{Processes: []event.Process{{ID: 1, Command: []string{innerMark}}}}},
		event.Event{Blob: &event.Blob{Kind: event.Artifacts, Data: archive.Bytes()}},
		event.Event{Collected: &event.Collected{Kind: event.Artifacts, Size: int64(archive.Len()), SHA256: fmt.Sprintf("%x", sha256.Sum256(archive.Bytes())), Files: 1}},
	)
}

func (w *roleWorld) addJobs() (repositories []*fakegithub.Repository) {
	opened, closed, internal := w.GitHub.AddWithoutGit("acme/opened"), w.GitHub.AddWithoutGit("acme/closed"), w.GitHub.AddWithoutGit("acme/internal")
	opened.SetVisibility(fakegithub.Private)
	internal.SetVisibility(fakegithub.Internal)
	ran := func(r *fakegithub.Repository) *website.Job { return w.runMarked(w.addMarked(r, nil)) }
	twice := ran(w.Public).SetPublic(false).Finish(event.Outcome{Conclusion: event.Error}).Seal()
	w.kinds = map[string]jobKind{
		"public":   {id: ran(w.Public).End(0).ID},
		"unrun":    {id: w.addMarked(w.Public, &event.Outcome{Conclusion: event.ActionRequired}).Seal().ID},
		"second":   {id: w.runMarked(twice).End(0).ID},
		"first":    {id: twice.ID, attempt: "1"},
		"cred":     {id: ran(w.Public).SetPublic(false).End(0).ID},
		"wasPriv":  {id: ran(opened).End(0).ID},
		"nowPriv":  {id: ran(closed).End(0).ID},
		"private":  {id: ran(w.Private).End(0).ID},
		"internal": {id: ran(internal).End(0).ID},
		"missing":  {id: strings.Repeat("a", len(twice.ID))},
	}
	website.Get[api.Job](w.Anonymous(), "/api/v1/jobs/"+w.kinds["nowPriv"].id)
	opened.SetVisibility(fakegithub.Public)
	closed.SetVisibility(fakegithub.Private)
	return []*fakegithub.Repository{w.Public, w.Private, opened, closed, internal}
}

// session returns a browser that has signed in with a token.
func (w *roleWorld) session(token string) *website.Visitor {
	v := w.Anonymous()
	v.Do(http.MethodPost, "/auth/token", "", "Authorization", "Bearer "+token)
	me := website.Get[access.Me](v, "/api/v1/me")
	must.Equal(w.t, "a session from a token", me.Via, "token")
	v.Header.Set(access.CSRFHeader, me.CSRFToken)
	return v
}

func (w *roleWorld) addCallers(repositories []*fakegithub.Repository) {
	other, elsewhere := w.GitHub.AddWithoutGit("acme/other"), fakegithub.User{ID: 600, Login: "elsewhere"}
	other.Grant(elsewhere, "admin")
	var these []string
	for _, r := range repositories {
		these = append(these, r.FullName)
		r.Grant(website.Auditor, "admin")
	}
	tokens := access.Tokens{DB: w.DB, Ledger: w.Ledger, Actor: "unix:root"}
	_, expiring, err := tokens.Create(w.t.Context(), access.TokenSpec{Name: "expiring", Role: store.Operator, Expires: time.Now().Add(time.Hour)})
	must.Do(w.t, err)
	w.callers = map[string]*website.Visitor{"token-expired": w.Bearer(expiring), "session-expired": w.SignIn(website.Operator)}
	w.Later(9 * time.Hour)

	revoked, operator, narrow := w.Token(store.Operator), w.Token(store.Operator), w.Token(store.Reader, fmt.Sprint(other.ID))
	maps.Copy(w.callers, map[string]*website.Visitor{
		"anonymous": w.Anonymous(), "stranger": w.SignIn(fakegithub.Stranger), "elsewhere": w.SignIn(elsewhere),
		"auditor": w.SignIn(website.Auditor), "operator": w.SignIn(website.Operator),
		"token-other": w.Bearer(narrow), "token-these": w.Bearer(w.Token(store.Reader, these...)), "token-reader": w.Bearer(w.Token(store.Reader)),
		"token-auditor": w.Bearer(w.Token(store.Auditor)), "token-operator": w.Bearer(operator), "token-revoked": w.Bearer(revoked),
		"session-other": w.session(narrow), "session-operator": w.session(operator), "session-revoked": w.session(revoked),
	})
	_, _, err = tokens.Revoke(w.t.Context(), revoked)
	must.Do(w.t, err)
	for i, role := range []string{"read", "triage", "write"} {
		user := fakegithub.User{ID: int64(601 + i), Login: role}
		for _, r := range repositories {
			r.Grant(user, role)
		}
		w.callers[role] = w.SignIn(user)
	}
	for _, v := range w.callers {
		v.Client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
}

func (w *roleWorld) ledgerSize() int64 { return must.Get(w.Ledger.Size(w.t.Context())) }

// try makes one request, and holds its answer to a cell of a table.
func (w *roleWorld) try(role, route, kind, cell string) website.Reply {
	w.t.Helper()
	row, job, what := roleRows[route], w.kinds[kind], fmt.Sprintf("%s as %s, job %s", route, role, kind)
	method, path, _ := strings.Cut(route, " ")
	path = strings.NewReplacer("{$}", "", "{id}", job.id, "{file...}", "main.js").Replace(path) + "?" + row.query
	if job.attempt != "" {
		path += "&attempt=" + job.attempt
	}
	body := ""
	if strings.HasSuffix(route, "/approve") {
		body = approvalBody
	}
	if method != http.MethodGet && cell != "ok" {
		defer func(before int64) { must.Equal(w.t, what+": new entries in the ledger", w.ledgerSize()-before, 0) }(w.ledgerSize())
	}
	reply := w.callers[role].Do(method, path, body)
	seen := reply.Body + fmt.Sprint(reply.Header)
	switch {
	case cell != "ok":
		must.Equal(w.t, what, strconv.Itoa(reply.Status), cell)
		must.Lack(w.t, seen, w.marks...)
	case kind == "unrun" && strings.Contains(route, "/artifacts"):
		must.Equal(w.t, what+": "+reply.Body, strings.Contains(reply.Body, "has no artifacts"), true)
	default:
		must.Equal(w.t, what, reply.Status, cmp.Or(row.ok, http.StatusOK))
		must.Equal(w.t, what+" shows "+row.shows, kind == "unrun" || strings.Contains(seen, row.shows), true)
	}
	return reply
}

func (w *roleWorld) tryJobs(role, route string) {
	cells, replies := roleTable(roleRows[route].rule)[role], map[string]website.Reply{}
	kinds := slices.Collect(maps.Keys(w.kinds))
	// A short run still has every route and every role, but every kind of job only for one route of each table.
	if testing.Short() && !slices.Contains([]string{"log", "console.txt", "cancel"}, route[strings.LastIndex(route, "/")+1:]) {
		kinds = []string{"public", "private", "missing"}
	}
	for _, kind := range kinds {
		replies[kind] = w.try(role, route, kind, cells[kind])
		replies[kind].Header.Del("Date")
	}
	views, inspects := roleTable(mayView)[role], roleTable(mayInspect)[role]
	for kind, reply := range replies {
		what := fmt.Sprintf("%s as %s, job %s", route, role, kind)
		if views[kind] != "ok" {
			must.Equal(w.t, what+", beside one that does not exist", fmt.Sprint(reply), fmt.Sprint(replies["missing"]))
		}
		if inspects[kind] != "ok" {
			must.Equal(w.t, what+" shows more than the page", strings.Contains(reply.Body, innerMark), false)
		}
	}
}

func (w *roleWorld) tryOther(role, route string) {
	rule, cells := roleRows[route].rule, roleTable(mayOtherwise)[role]
	reply := w.try(role, route, "private", cells[rule])
	switch rule {
	case "open":
		must.Lack(w.t, reply.Body, w.marks...)
	case "list":
		for kind, job := range w.kinds {
			listed := kind != "missing" && (cells["listed"] == "all" || slices.Contains(strings.Split(cells["listed"], ","), kind))
			must.Equal(w.t, fmt.Sprintf("the list of %s has %s", role, kind), strings.Contains(reply.Body, job.id), listed)
			if listed {
				must.Equal(w.t, fmt.Sprintf("what the list of %s has, it may view", role), roleTable(mayView)[role][kind], "ok")
			}
		}
	}
}

func newRoleWorld(t *testing.T) *roleWorld {
	t.Parallel()
	return &roleWorld{Site: website.Start(t, website.Options{}), t: t, marks: []string{outerMark, innerMark}}
}

func TestEveryRouteForEveryRole(t *testing.T) {
	w := newRoleWorld(t)
	w.addCallers(w.addJobs())
	var routes []string
	for _, r := range web.Routes() {
		routes = append(routes, r.Method+" "+r.Path)
	}
	if slices.Sort(routes); !slices.Equal(routes, slices.Sorted(maps.Keys(roleRows))) {
		t.Fatalf("each route needs a row in roleRows that says who may use it, and each row a route. The routes are:\n%s", strings.Join(routes, "\n"))
	}
	for _, table := range []string{mayView, mayInspect, mayChange, mayOtherwise} {
		must.Equal(t, "a table's roles", fmt.Sprint(slices.Sorted(maps.Keys(roleTable(table)))), fmt.Sprint(slices.Sorted(maps.Keys(w.callers))))
	}
	const signOut = "POST /auth/signout"
	for _, route := range append(slices.DeleteFunc(routes, func(route string) bool { return route == signOut }), signOut) {
		for role := range w.callers {
			if strings.Contains(route, aJob) {
				w.tryJobs(role, route)
			} else {
				w.tryOther(role, route)
			}
		}
	}
	must.Equal(t, "what GitHub objects to", strings.Join(w.GitHub.Violations(), "\n"), "")
}

func TestNothingChangesForAnotherSite(t *testing.T) {
	w := newRoleWorld(t)
	token := w.Token(store.Operator)
	for _, route := range web.Routes() {
		if route.Method == http.MethodGet {
			continue
		}
		job := w.addMarked(w.Public, &event.Outcome{Conclusion: event.ActionRequired})
		if strings.HasSuffix(route.Path, "/cancel") {
			job = w.addMarked(w.Public, nil)
		}
		path, v := strings.Replace(route.Path, "{id}", job.ID, 1), w.SignIn(fakegithub.Maintainer)
		own, others := v.Header.Get(access.CSRFHeader), w.SignIn(fakegithub.Maintainer).Header.Get(access.CSRFHeader)
		forgeries := [][]string{
			{access.CSRFHeader, own, "Sec-Fetch-Site", "cross-site"},
			{access.CSRFHeader, own, "Sec-Fetch-Site", "same-site"},
			{access.CSRFHeader, own, "Origin", "https://evil.example.test"},
			{access.CSRFHeader, own, "Origin", "null"},
		}
		if v.Header.Del(access.CSRFHeader); route.Path == "/auth/token" {
			v.Header.Set("Authorization", "Bearer "+token)
		} else {
			forgeries = append(forgeries, []string{"Sec-Fetch-Site", "same-origin"}, []string{access.CSRFHeader, others})
		}
		state := func() string {
			return fmt.Sprint(w.ledgerSize(), job.Reload().State, v.Client.Jar.Cookies(must.Get(url.Parse(w.URL))))
		}
		before := state()
		for _, header := range forgeries {
			must.Equal(t, fmt.Sprint(route.Path, header), v.Do(route.Method, path, approvalBody, header...).Status, http.StatusForbidden)
		}
		must.Equal(t, route.Path+" as a link", v.Do(http.MethodGet, path, "").Status, http.StatusMethodNotAllowed)
		must.Equal(t, "after forged requests to "+route.Path, state(), before)
		must.Equal(t, route.Path+" from the page", v.Do(route.Method, path, approvalBody, access.CSRFHeader, own, "Origin", w.URL).Status, http.StatusOK)
		must.Equal(t, route.Path+" from the page changes something", state() != before, true)
	}
}

func TestAStreamEndsWithItsCallersRight(t *testing.T) {
	t.Parallel()
	w := &roleWorld{t: t, Site: website.Start(t, website.Options{Pages: func(o *web.Options) { o.Heartbeat, o.Publishing = 10*time.Millisecond, 1 }})}
	token, writer, leaver := w.Token(store.Reader), w.SignIn(fakegithub.Maintainer), w.SignIn(website.Auditor)
	private, public := w.Add(w.Private, "test", "make").Start(), w.Add(w.Public, "test", "make").Start()
	var streams []*http.Response
	for _, v := range []*website.Visitor{w.Bearer(token), w.session(token), writer, leaver} {
		streams = append(streams, v.Open(http.MethodGet, private.Path("/stream"), "")) //nolint:bodyclose // Open does
	}
	streams = append(streams, w.Anonymous().Open(http.MethodGet, public.Path("/stream"), "")) //nolint:bodyclose // Open does

	_, _, err := access.Tokens{DB: w.DB, Ledger: w.Ledger, Actor: "unix:root"}.Revoke(t.Context(), token)
	must.Do(t, err)
	leaver.Do(http.MethodPost, "/auth/signout", "")
	w.Private.Grant(fakegithub.Maintainer, "none")
	w.Public.SetVisibility(fakegithub.Private)
	w.Later(time.Minute)
	// Its limit catches a hang, and measures nothing.
	defer time.AfterFunc(30*time.Second, w.DropConnections).Stop()
	for i, stream := range streams {
		sent, _ := io.ReadAll(stream.Body)
		must.Equal(t, fmt.Sprint("stream ", i, " began, and then was denied"), stream.StatusCode == http.StatusOK && bytes.Contains(sent, []byte(api.EndDenied)), true)
	}
}
