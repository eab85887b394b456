package ui_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/firebreak-ci/firebreak/internal/rig/browser"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestSigningInAndOut(t *testing.T) {
	t.Parallel()
	site := website.Start(t, website.Options{})
	public := site.Add(site.Public, "test", "build").Start().Step(0).Print("open\n").End(0)
	private := site.Add(site.Private, "deploy", "build").Start().Step(0).Print("closed\n").End(0)
	tab := visit(t, site.URL)
	tab.ExpectFailures("401", "403", "404")
	tab.ExpectVisit(site.Config.GitHub.URL)

	tab.Go(pageOf(public))
	seesLine(tab, 2, "open")
	must.Lack(t, tab.Text("body"), "Audit", "Retry")
	openTab(tab, "record")
	tab.Sees("main", "Sign in to see this")

	tab.Go(pageOf(private) + "#L2")
	tab.Sees("main", "This job is not public")
	tab.Click("main a.primary")
	tab.Click(`a[href^="/auth/github"]`)
	tab.Sees("main", "You declined")
	site.GitHub.SetBrowser(fakegithub.Maintainer)
	tab.Click(`a[href^="/auth/github"]`)
	seesLine(tab, 2, "closed")
	tab.Sees(".who", fakegithub.Maintainer.Login)
	tab.Until(`location.hash === '#L2'`)
	tab.Go("/hosts")
	tab.Sees("main", "You do not have access")

	tab.Click(`[aria-label="Sign out"]`)
	tab.Until(`location.pathname === '/signin'`)
	tab.Go("/")
	tab.Sees("main", "Sign in to see this")

	// A link to the sign-in cannot send anyone elsewhere.
	tab.Go("/signin?next=" + url.QueryEscape(strings.TrimPrefix(browser.NewWire(t, site.URL).URL, "http:")+"/"))
	tab.Click("input")
	tab.Press("wrong" + kb.Enter)
	tab.Sees("[role=alert]", "token")
	tab.Run(`document.querySelector('input').value = %s`, " "+site.Token(store.Auditor)+" ")
	tab.Press(kb.Enter)
	tab.Sees("main", "deploy")
	must.Equal(t, "the address", browser.Eval[string](tab, `location.href`), site.URL+"/")
}

func TestCancellingAndApproving(t *testing.T) {
	full(t)
	t.Parallel()
	site := website.Start(t, website.Options{})
	queued := site.Add(site.Public, "test", "build")
	gated := site.AddWith(site.Public, "test", []string{"build"}, gate).Seal()
	logged := func() (verbs string) {
		for _, entry := range must.Get(site.Ledger.Entries(t.Context(), 0, 100)) {
			if entry.Action != nil {
				verbs += fmt.Sprintln(entry.Action.Verb, entry.Action.Target)
			}
		}
		return verbs
	}
	tab := signedIn(t, site, store.Operator, pageOf(queued))
	tab.Click(`[data-key=cancel]`)
	tab.Press(kb.Enter) // the safe answer has the focus
	tab.Until(`!document.querySelector('dialog')`)
	must.Lack(t, logged(), "job.cancel")
	tab.Click(`[data-key=cancel]`)
	tab.Click("dialog .danger")
	tab.Sees(".job-title", "Cancelled")
	tab.Click(`[data-key=retry]`)
	tab.Click("dialog .primary")
	tab.Sees("main", "Asked for")

	tab.Go(pageOf(gated))
	tab.Click(`[data-key=approve]`)
	tab.Sees("dialog", "egress: + api.example.test", "memory: 2GiB -> 8GiB", gated.HeadSHA[:7])
	// What the job asks for changes under the reader, whose approval then does not count.
	tab.ExpectFailures("409")
	alter(t, site, `UPDATE jobs SET plan_json = replace(plan_json, '0123abcd', 'other') WHERE id = ?`, gated.ID)
	tab.Click("dialog .primary")
	tab.Sees("dialog", "something other than what you saw")
	must.Lack(t, logged(), "job.approve")
	tab.Go(pageOf(gated))
	tab.Click(`[data-key=approve]`)
	tab.Click("dialog .primary")
	tab.Sees("main", "Asked for")
	must.Contain(t, logged(), "job.cancel "+queued.ID, "job.retry "+queued.ID, "job.approve "+gated.ID)
}

func TestTheListFiltersPagesAndRefreshes(t *testing.T) {
	full(t)
	t.Parallel()
	site := website.Start(t, website.Options{})
	tab := signedIn(t, site, store.Auditor, "/")
	tab.Sees("main", "No jobs yet")
	site.Add(site.Private, "oldest", "build").Start().Step(0).End(1)
	for range 50 {
		site.Add(site.Public, "filler", "build")
	}
	tab.Until(`document.querySelectorAll('.job-row').length === 50`)
	waiting := website.Get[struct{ Jobs []struct{ Waiting string } }](site.Bearer(site.Token(store.Auditor)), "/api/v1/jobs").Jobs[0].Waiting
	must.Equal(t, "that there is a reason to show", waiting != "", true)
	tab.Sees(".job-row", waiting)
	must.Lack(t, tab.Text(".jobs"), "oldest")
	tab.Click(`[data-key=Older]`)
	tab.Sees(".jobs", "oldest")

	tab.Go("/?status=failure&repository=acme/vault")
	must.Equal(t, "the jobs", tab.Text(".job-name strong"), "oldest")
	tab.Click("[name=author]")
	tab.Press("nobody" + kb.Enter)
	tab.Sees("main", "No job fits these filters")
	must.Contain(t, browser.Eval[string](tab, `location.search`), "author=nobody", "status=failure", "repository=acme%2Fvault")
	tab.Run(`history.back()`)
	tab.Sees(".jobs", "oldest")
	tab.Until(`document.querySelector('[name=author]').value === ''`)
}

func TestAnAuditNeverGivesABareNo(t *testing.T) {
	full(t)
	t.Parallel()
	s := newSceneWith(t, website.Options{Config: destinations})
	tab := signedIn(t, s.Site, store.Auditor, "/audit")
	tab.Click("[name=package]")
	tab.Press("left-out" + kb.Enter)
	tab.Sees("main", "Nothing found", "not a certain no")
	tab.Sees(".coverage", "could not see into", "acme/widgets / test")

	tab.ExpectFailures("400")
	tab.Go("/audit?since=whenever")
	tab.Sees("[role=alert]", "whenever")

	tab.Go("/audit?host=collect.example.test&verdict=denied")
	auditor := s.Bearer(s.Token(store.Auditor))
	links := browser.Eval[[]string](tab, `[...document.querySelectorAll('a[download]')].map((a) => a.pathname + a.search)`)
	must.Equal(t, "the downloads", len(links), 2)
	for _, link := range links {
		reply := auditor.Do(http.MethodGet, link, "")
		must.Contain(t, reply.Header.Get("Content-Disposition"), "attachment")
		must.Contain(t, reply.Body, s.story.ID)
		must.Lack(t, reply.Body, s.gated.ID)
	}

	fetcher, cacheID := s.spread(t)
	for _, view := range []struct {
		name, path, part string
		says             []string
	}{
		{"siem", "/hosts", `[aria-label="Delivery to a SIEM"]`, []string{"Failing", "unknown authority", "Never", "Lines missing", "firebreak audit resend archive", "Up to date", "Sending"}},
		{"credentials", pageOf(fetcher) + "?tab=network", `[aria-label="Credentials"]`, []string{"registry-token", "deploy-key"}},
		{"caches", "/audit?view=exposure&package=tiny-hue@1.4.2", "main", []string{cacheID, "firebreak cache remove", "Restored a cache", "registry-token in 1 request to api.example.test"}},
		{"doubt", "/audit?view=exposure&package=Tiny-Hue@1.4.2", "main", []string{"may be another package"}},
	} {
		tab.Go(view.path)
		tab.Sees(view.part, view.says...)
		must.Lack(t, tab.Text("main"), "undefined", "NaN", "[object")
		for _, width := range []int64{390, 1440} {
			tab.Resize(width, 900, 1)
			fitsSideways(t, tab, view.name)
		}
		must.Equal(t, view.name+": what is hard to read", strings.Join(hardToRead(tab, "main"), "\n"), "")
		photograph(t, tab, view.name)
	}
}
