package github

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

var labels = []string{"firebreak"}

// pools is an App that may have pools, and one private repository whose name has capitals.
type pools struct {
	*App
	hub    *fakegithub.Server
	stored *fakegithub.Repository
	repo   Repository
	org    Scope
}

func newPools(t *testing.T) pools {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	t.Cleanup(func() {
		hub.Close()
		must.Equal(t, "violations", fmt.Sprint(hub.Violations()), "[]")
	})
	hub.EnableActions()
	stored := hub.AddWithoutGit("Acme/App")
	stored.SetVisibility(fakegithub.Private)
	app := appOf(t, hub)
	return pools{app, hub, stored, Repository{stored.Installation, stored.ID, stored.FullName}, must.Get(app.Scope(t.Context(), "acme"))}
}

// on has every request whose path ends so go wrong.
func (p pools) on(suffix string, fault fakegithub.Fault) {
	p.hub.SetFault(func(r *http.Request) fakegithub.Fault {
		if strings.HasSuffix(r.URL.Path, suffix) {
			return fault
		}
		return fakegithub.Fault{}
	})
}

func (p pools) answer(suffix, body string) {
	p.on(suffix, fakegithub.Fault{Status: http.StatusOK, Body: body})
}

func (p pools) sent(text string) int { return strings.Count(fmt.Sprint(p.hub.Requests()), text) }

func (p pools) start(job fakegithub.Job) fakegithub.Job {
	runner := p.hub.AddRunner(fakegithub.Runner{Name: "one", Scope: p.repo.FullName, Labels: labels, Online: true})
	return must.Get(p.hub.Assign(job.ID, runner.ID))
}

func TestB15ARunnersLifeInBothScopes(t *testing.T) {
	for _, name := range []string{"acme", "acme/app"} {
		p, ctx := newPools(t), t.Context()
		scope := must.Get(p.Scope(ctx, name))
		must.Equal(t, "repositories", fmt.Sprint(must.Get(p.ScopeRepositories(ctx, scope))), fmt.Sprint([]Repository{p.repo}))
		group := must.Get(p.Group(ctx, scope, ""))
		busy, idle := must.Get(p.Register(ctx, scope, "busy", group.ID, labels)), must.Get(p.Register(ctx, scope, "idle", group.ID, labels))
		var files map[string][]byte
		must.Do(t, json.Unmarshal(must.Get(base64.StdEncoding.DecodeString(busy.Encoded)), &files))
		must.Equal(t, "files", fmt.Sprint(slices.Sorted(maps.Keys(files))), "[.credentials .credentials_rsaparams .runner]")

		job := p.stored.Queue(fakegithub.Job{Labels: []string{"FireBreak"}})
		p.hub.SetOnline(busy.RunnerID, true)
		must.Get(p.hub.Assign(job.ID, busy.RunnerID))
		want := []Runner{{busy.RunnerID, "busy", true, true}, {idle.RunnerID, "idle", false, false}}
		must.Equal(t, "runners", fmt.Sprint(must.Get(p.Runners(ctx, scope))), fmt.Sprint(want))
		must.Equal(t, "removing the busy one", p.Deregister(ctx, scope, busy.RunnerID), ErrBusy)
		must.Equal(t, "the busy one", fmt.Sprint(p.Runner(ctx, scope, busy.RunnerID)), fmt.Sprint(want[0], true, nil))
		must.Do(t, p.Deregister(ctx, scope, idle.RunnerID))

		p.hub.Complete(job.ID, "success", "")
		must.Equal(t, "after its job", fmt.Sprint(p.Runner(ctx, scope, busy.RunnerID)), fmt.Sprint(Runner{}, false, nil))
		must.Do(t, p.Deregister(ctx, scope, busy.RunnerID))
		must.Equal(t, "runners left", len(must.Get(p.Runners(ctx, scope))), 0)
	}
}

func TestB15OnlyGitHubsWordShowsARunnerToBeGone(t *testing.T) {
	p, ctx := newPools(t), t.Context()
	// The request for a token is refused with the statuses that otherwise mean "gone" and "busy".
	for _, access := range []fakegithub.Access{fakegithub.Uninstalled, fakegithub.Removed} {
		p.stored.SetAccess(access)
		must.Equal(t, "removing it", errors.Is(p.Deregister(ctx, p.org, 1), ErrNoAccess), true)
		_, _, err := p.Runner(ctx, p.org, 1)
		must.Equal(t, "looking for it", errors.Is(err, ErrNoAccess), true)
	}
	p.stored.SetAccess(fakegithub.Installed)
	p.answer("/runners", "{}")
	_, err := p.Runners(ctx, p.org)
	must.Fail(t, err, "holds no list")
}

func TestB13ALostReplyRegistersOnceAndRemovesForCertain(t *testing.T) {
	p, ctx := newPools(t), t.Context()
	p.on("/generate-jitconfig", fakegithub.Fault{LoseReply: true})
	_, err := p.Register(ctx, p.org, "one", 1, labels)
	must.Fail(t, err, "register a runner in acme")
	must.Equal(t, "had no effect", HadNoEffect(err), false)
	must.Equal(t, "requests", p.sent("generate-jitconfig"), 1)

	requests := 0
	p.hub.SetFault(func(*http.Request) fakegithub.Fault {
		requests++
		return fakegithub.Fault{LoseReply: requests == 1}
	})
	must.Do(t, p.Deregister(ctx, p.org, p.hub.Runners()[0].ID))
	must.Equal(t, "removals", p.sent("DELETE"), 2)
}

func TestNoErrorHoldsAConfiguration(t *testing.T) {
	p := newPools(t)
	for status, body := range map[int]string{
		200: `{"encoded_jit_config":"THE-KEY"}`,
		201: `{"runner":{"id":"THE-KEY"},"encoded_jit_config":"THE-KEY"}`,
		202: `{"runner":{"id":1},"encoded_jit_config":"THE-KEY"}`,
		203: `{"runner":{"id":1},"encoded_jit_config":"THE-KEY`,
		500: `{"runner":{"id":1},"encoded_jit_config":"THE-KEY"}`,
	} {
		p.on("/generate-jitconfig", fakegithub.Fault{Status: status, Body: body})
		jit, err := p.Register(t.Context(), p.org, "one", 1, labels)
		must.Fail(t, err, "register a runner")
		must.Lack(t, fmt.Sprintf("%+v %+v", jit, err), "THE-KEY")
	}
}

func TestAScopesErrorsNameTheFix(t *testing.T) {
	p, ctx := newPools(t), t.Context()
	p.hub.AddWithoutGit("pat/app")
	p.hub.SetUserAccount("pat")
	p.hub.AddWithoutGit("asleep/app").SetAccess(fakegithub.Suspended)
	p.hub.AddWithoutGit("acme/left-out").SetAccess(fakegithub.Removed)
	for name, says := range map[string]string{"pat": `"repository: pat/NAME"`, "nobody": "Install App", "acme/left-out": "Install App", "asleep": "unsuspend"} {
		_, err := p.Scope(ctx, name)
		must.Fail(t, err, says)
	}
	own := must.Get(p.Scope(ctx, "pat/app"))
	p.answer("/repos/acme/app", `{"id":5,"full_name":"acme/renamed"}`)
	_, err := p.Scope(ctx, "acme/app")
	must.Fail(t, err, `now calls acme/app "acme/renamed"`)

	p.hub.SetGroup("acme", fakegithub.Group{Name: "Builds"})
	_, err = p.Group(ctx, p.org, "biulds")
	must.Fail(t, err, `one of ["Default" "Builds"]`)

	for _, permission := range []string{"organization_self_hosted_runners", "administration", "actions"} {
		p.hub.Revoke(permission)
	}
	_, err = p.Scope(ctx, "acme")
	must.Fail(t, err, `lacks the permission actions: read, the permission organization_self_hosted_runners: write; change that under "Permissions & events"`)
	_, err = p.Runners(ctx, p.org)
	must.Fail(t, err, "401") // with the token that it had
	_, err = p.Runners(ctx, p.org)
	must.Fail(t, err, "Self-hosted runners: write; add that")
	_, err = p.Runners(ctx, own)
	must.Fail(t, err, "Administration: write; add that")
	_, err = p.OpenJobs(ctx, p.repo)
	must.Fail(t, err, "Actions: read; add that")
	_, _, err = p.Source(ctx, p.repo)
	must.Do(t, err)
}

func TestA23TheStandInObjectsToARegistrationTokenAndToAWrongToken(t *testing.T) {
	hub, app, repo := newApp(t)
	hub.EnableActions()
	org := must.Get(app.Scope(t.Context(), "acme"))
	_, err := app.runners(org).do(t.Context(), http.MethodPost, org.path("runners/registration-token"), nil, nil, nil)
	must.Fail(t, err, "can enrol any number")
	_, err = read[identified](t.Context(), app.actions(repo), org.path("runners"))
	must.Fail(t, err, "lacks organization_self_hosted_runners")
	_, err = read[identified](t.Context(), app.actions(repo), actionsPath(repo, "runners"))
	must.Fail(t, err, "lacks administration")
	must.Equal(t, "violations", len(hub.Violations()), 3)
}

func TestA24AGroupIsPublicUnlessGitHubSaysOtherwise(t *testing.T) {
	p, ctx := newPools(t), t.Context()
	site := p.hub.AddWithoutGit("Acme/site")
	p.hub.SetGroup("acme", fakegithub.Group{Name: "Builds", AllowsPublic: true, Selected: []*fakegithub.Repository{p.stored, site}})
	describe := func(scope Scope, name string) string {
		g := must.Get(p.Group(ctx, scope, name))
		text := fmt.Sprintf("%d allows=%t selected=%t", g.ID, g.AllowsPublic, g.Selected)
		for _, l := range g.Repositories {
			text += fmt.Sprintf(" %s:%t", l.FullName, l.Public())
		}
		return text
	}
	must.Equal(t, "the default", describe(p.org, ""), "1 allows=false selected=false")
	must.Equal(t, "by name", describe(p.org, "builds"), "2 allows=true selected=true Acme/App:false Acme/site:true")
	must.Equal(t, "a repository's", describe(must.Get(p.Scope(ctx, "acme/site")), ""), "1 allows=true selected=true Acme/site:true")

	p.answer("/repositories", `{"total_count":3,"repositories":[{"id":1,"full_name":"a"},{"id":2,"full_name":"b","private":true,"visibility":"new"},
		{"id":3,"full_name":"c","private":true,"visibility":"internal"}]}`)
	must.Equal(t, "unclear", describe(p.org, "builds"), "2 allows=true selected=true a:true b:true c:false")
	p.answer("/repositories", `{"total_count":2,"repositories":[{"id":1,"private":true}]}`)
	must.Equal(t, "partly listed", describe(p.org, "builds"), "2 allows=true selected=false")
	p.answer("/runner-groups", `{"total_count":2,"runner_groups":[{"id":9,"name":"Default","default":true,"inherited":true},{"id":1,"name":"Default","default":true}]}`)
	must.Equal(t, "unsaid", describe(p.org, ""), "1 allows=true selected=false")
}

func TestListsArePagedWithinABound(t *testing.T) {
	p, ctx := newPools(t), t.Context()
	p.hub.AddWithoutGit("other/app")
	for i := range PageSize + 1 {
		p.hub.AddRunner(fakegithub.Runner{Name: fmt.Sprint(i), Scope: "acme"})
		p.hub.SetGroup("acme", fakegithub.Group{Name: fmt.Sprint(i)})
		p.stored.Queue(fakegithub.Job{RunID: 1})
	}
	must.Equal(t, "runners", len(must.Get(p.Runners(ctx, p.org))), PageSize+1)
	must.Equal(t, "the last group", must.Get(p.Group(ctx, p.org, fmt.Sprint(PageSize))).ID, PageSize+2)
	must.Equal(t, "jobs", len(must.Get(p.OpenJobs(ctx, p.repo))), PageSize+1)
	must.Equal(t, "the organisation's repositories", len(must.Get(p.ScopeRepositories(ctx, p.org))), 1)

	full := `"runners":[` + strings.Repeat(`{"id":1},`, PageSize-1) + `{"id":2}]}`
	p.answer("/runners", `{"total_count":200,`+full)
	must.Equal(t, "runners that come twice", len(must.Get(p.Runners(ctx, p.org))), 2)
	p.answer("/runners", `{"total_count":20000,`+full)
	_, err := p.Runners(ctx, p.org)
	must.Fail(t, err, "over 10000 items")
}

func TestARateLimitHoldsPoolsToo(t *testing.T) {
	p, ctx := newPools(t), t.Context()
	must.Get(p.OpenJobs(ctx, p.repo))
	p.on("/runners", fakegithub.Fault{Status: http.StatusForbidden, Header: http.Header{"Retry-After": {"120"}}})
	_, listing := p.Runners(ctx, p.org)
	before := len(p.hub.Requests())
	_, registering := p.Register(ctx, p.org, "one", 1, labels)
	_, polling := p.OpenJobs(ctx, p.repo)
	_, logging := p.JobLog(ctx, p.repo, 1)
	for _, err := range []error{listing, registering, polling, logging, p.Deregister(ctx, p.org, 1)} {
		must.Equal(t, fmt.Sprint(err), errors.As(err, &RateLimited{}), true)
	}
	must.Equal(t, "requests during the hold", len(p.hub.Requests()), before)
}

func TestPollingLeavesTheLastFifthOfTheRateLimit(t *testing.T) {
	for left, polls := range map[string]bool{"1000": true, "999": false} {
		p, ctx := newPools(t), t.Context()
		p.on("/jobs/1", fakegithub.Fault{Status: http.StatusNotFound, Header: http.Header{
			"X-Ratelimit-Limit": {"5000"}, "X-Ratelimit-Remaining": {left}, "X-Ratelimit-Reset": {fmt.Sprint(time.Now().Add(time.Hour).Unix())},
		}})
		_, _ = p.WorkflowJob(ctx, p.repo, 1)
		_, err := p.OpenJobs(ctx, p.repo)
		must.Equal(t, "polling waits with "+left+" left", errors.As(err, &RateLimited{}), !polls)
		must.Get(p.Register(ctx, p.org, "one", 1, labels))
	}
}

func TestB16TheRunnersReleaseAndItsEnd(t *testing.T) {
	p, ctx := newPools(t), t.Context()
	_, err := p.RunnerDownload(ctx, p.org)
	must.Fail(t, err, "offers no runner")
	sum := strings.Repeat("ab", 32)
	for _, scope := range []Scope{p.org, must.Get(p.Scope(ctx, "acme/app"))} {
		p.hub.SetRelease(fakegithub.Release{Version: "2.330.1", SHA256: strings.ToUpper(sum), Token: "t"})
		d := must.Get(p.RunnerDownload(ctx, scope))
		must.Equal(t, "download", d, Download{"2.330.1", d.URL, sum, "t"})
		must.Contain(t, d.URL, "-linux-", "64-2.330.1")

		end := time.Date(2031, 1, 15, 0, 0, 0, 0, time.UTC)
		p.hub.SetDeprecation("2.330.1", fakegithub.Deprecation{Runtime: end})
		for range 2 { // the second is not modified
			must.Equal(t, "known", must.Get(p.RunnerDeprecation(ctx, scope, "2.330.1")), Deprecation{Runtime: end})
		}
		must.Equal(t, "unknown", must.Get(p.RunnerDeprecation(ctx, scope, "2.1.0")), Deprecation{})
	}
	p.hub.SetRelease(fakegithub.Release{Version: "2.330.1", NoChecksum: true})
	must.Equal(t, "no checksum", must.Get(p.RunnerDownload(ctx, p.org)).SHA256, "")
	for _, odd := range []fakegithub.Release{{Version: "../2.330.1"}, {Version: "2.330.1", SHA256: "abc"}} {
		p.hub.SetRelease(odd)
		_, err = p.RunnerDownload(ctx, p.org)
		must.Fail(t, err, "firebreak runner import")
	}
}

func TestActionsDomains(t *testing.T) {
	p := newPools(t)
	must.Equal(t, "none", fmt.Sprint(must.Get(p.ActionsDomains(t.Context(), p.org))), "{[] []}")
	p.hub.SetDomains(fakegithub.Domains{Actions: []string{"a.example.test"}, Inbound: []string{"*.example.test", "b.example.test"}})
	must.Equal(t, "some", fmt.Sprint(must.Get(p.ActionsDomains(t.Context(), p.org))), "{[a.example.test] [b.example.test *.example.test]}")
}

func TestTheStandInHandsOutJobsAsGitHubDoes(t *testing.T) {
	p := newPools(t)
	site, lib := p.hub.AddWithoutGit("acme/site"), p.hub.AddWithoutGit("acme/lib")
	lib.SetVisibility(fakegithub.Private)
	group := p.hub.SetGroup("acme", fakegithub.Group{Name: "some", Selected: []*fakegithub.Repository{p.stored, site}})
	runner := p.hub.AddRunner(fakegithub.Runner{Scope: "acme", Group: group, Labels: labels}).ID
	refused := func(repo *fakegithub.Repository, why string, more ...string) fakegithub.Job {
		job, err := p.hub.Assign(repo.Queue(fakegithub.Job{Labels: append(more, labels...)}).ID, runner)
		must.Fail(t, err, why)
		return job
	}
	first := refused(p.stored, "offline")
	p.hub.SetOnline(runner, true)
	refused(p.stored, "lacks a label", "linux")
	refused(p.hub.AddWithoutGit("other/app"), "scope")
	refused(lib, "group is not for")
	refused(site, "no public repository")
	taken, _ := p.hub.Take(runner)
	must.Equal(t, "the job taken", taken.ID, first.ID)
	refused(p.stored, "has a job")
	p.hub.Cancel(first.ID)
	refused(p.stored, "not registered")
}
