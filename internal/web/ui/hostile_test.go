package ui_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/browser"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// markup would make an element, end an attribute, or add to a query, if it were taken for anything but text.
func markup(of string) string { return `"'><img class=planted src=x onerror=alert(1)>&x=` + of + `#` }

// hostile adds a reversal of direction, and a word too long for any screen.
func hostile(of string) string { return markup(of) + "\u202e" + strings.Repeat("w", 90) }

func TestStrangersTextStaysTextOnEveryPage(t *testing.T) {
	t.Parallel()
	site := website.Start(t, website.Options{})
	name := func(j *store.Job) {
		j.Branch, j.AuthorLogin, j.Plan.Notes, j.Plan.Rights.Image = hostile("branch"), hostile("author"), []string{hostile("note")}, hostile("image")
		j.Plan.Ask = &store.Ask{Hash: "h", Difference: []string{hostile("ask")}}
	}
	job := site.AddWith(site.Public, hostile("job"), []string{hostile("step")}, name).Start().Step(0).
		Print(hostile("log")+"\n<script>alert(1)</script>\n\x1b]8;;javascript:alert(1)\x07a link\x1b]8;;\x07\x1b]0;a title\x07\n\x1b[38;2;16;18;23;48;2;16;18;23mhidden\x1b[0m\n").
		Emit(denial(hostile("host")),
			event.Event{Console: &event.Console{Data: []byte(hostile("console") + "\n")}},
			event.Event{Request: &event.Request{ID: 1, Host: "files.example.test", Port: 443, Method: "PUT", Path: hostile("path"), Verdict: event.Denied, Reason: event.ReasonMethod}},
			event.Event{Package: &event.Package{Preset: "npm", Name: "pad", Version: hostile("version")}},
			denial(hostile("later")),
			// The guest also claims a loop.
			claim(event.Process{ID: 1, Parent: 2, Command: []string{"sh"}}, event.Process{ID: 2, Parent: 1, Command: []string{hostile("process")}})).
		Emit(artifacts(t, markup("artifact")+strings.Repeat("w", 90))...).
		Finish(event.Outcome{Conclusion: event.Failure, Cause: event.CauseExitStatus, ExitCode: 1, Message: hostile("message")}).Seal()
	site.AddWith(site.Public, hostile("running"), []string{"step"}, name).Start()
	must.Do(t, site.Ledger.Act(t.Context(), ledger.Action{Actor: hostile("actor"), Verb: "job.cancel", Target: hostile("target"), Detail: hostile("detail")}))

	tab := signedIn(t, site, store.Operator, "/")
	shows := func(where string, sources ...string) {
		t.Helper()
		for _, source := range sources {
			// A command is shown with its quotes escaped for a shell.
			tab.Until(`document.querySelector('main').textContent.includes(%s)`, markup(source)[2:])
		}
		if planted := browser.Eval[int](tab, `document.querySelectorAll('.planted, main script, main [onerror], .log-text a').length`); planted > 0 {
			t.Errorf("%s: %d elements came from a stranger's text", where, planted)
		}
		must.Lack(t, browser.Eval[string](tab, `document.title + document.body.textContent + [...document.querySelectorAll('[title]')].map((e) => e.title)`), "\u202e", "\x1b")
		for _, link := range browser.Eval[[]string](tab, `[...document.querySelectorAll('main a[href]')].map((a) => a.href)`) {
			u := must.Get(url.Parse(link))
			if ours := strings.HasPrefix(link, site.URL+"/") || strings.HasPrefix(link, site.Config.GitHub.URL+"/"); !ours || u.Query().Has("x") {
				t.Errorf("%s: a stranger's text has changed the link %s", where, link)
			}
		}
		for _, width := range []int64{390, 1440} {
			tab.Resize(width, 900, 1)
			fitsSideways(t, tab, where)
		}
	}
	shows("jobs", "job", "branch", "author")

	tab.Go(pageOf(job))
	shows("log", "job", "branch", "author", "step", "log", "host", "note", "image", "ask", "message")
	tab.Sees(".log", "<script>alert(1)</script>", "a link")
	must.Equal(t, "the title", strings.HasSuffix(browser.Eval[string](tab, `document.title`), "Firebreak"), true)
	must.Equal(t, "what is hard to read", strings.Join(hardToRead(tab, ".log-text"), "\n"), "")
	for name, sources := range map[string][]string{
		"network": {"host", "step", "path", "version"}, "timeline": {"step"}, "console": {"console"}, "artifacts": {"artifact"}, "record": {"process", "author", "host"},
	} {
		openTab(tab, name)
		shows(name, sources...)
	}

	for path, sources := range map[string][]string{
		"/audit?verdict=denied&text=" + url.QueryEscape(markup("log")): {"job", "running", "author", "host", "log"},
		"/audit?view=exposure&package=pad":                             {"job", "version", "later"},
		"/audit?view=findings":                                         {"job", "host"},
		"/audit?view=log":                                              {"actor", "target", "detail"},
		"/hosts":                                                       {"running", "branch"},
		"/?branch=" + url.QueryEscape(hostile("nothing")):              nil,
	} {
		tab.Go(path)
		shows(path, sources...)
	}
}

// This also shows that the watch on every other test's tab can see each kind of thing that it is there for.
func TestThePolicyRefusesWhatAMistakeWouldLetIn(t *testing.T) {
	t.Parallel()
	site := website.Start(t, website.Options{})
	other := browser.NewWire(t, site.URL)
	tab := visit(t, site.URL)
	tab.Go("/signin")
	refused := browser.Eval[[]bool](tab, `Promise.all([
		async () => { document.body.innerHTML = '<b>markup</b>' },
		async () => { document.createElement('script').text = '1' },
		async () => { trustedTypes.createPolicy('default', {}) },
		() => fetch(%s),
	].map((attempt) => attempt().then(() => false, () => true)))`, other.URL+"/api/v1/me")
	for i, was := range refused {
		if !was {
			t.Errorf("attempt %d was let through", i)
		}
	}
	tab.Run(`document.body.setAttribute('style', 'display: none'); console.error('oops'); setTimeout(() => { throw new Error('uncaught') })`)
	tab.Run(`await new Promise((resolve) => setTimeout(resolve)); location.assign(%s)`, other.URL+"/signin")
	var complaints string
	must.Eventually(t, "a complaint of each kind", func() bool {
		complaints += strings.Join(tab.TakeComplaints(), "\n")
		return strings.Contains(complaints, "another origin")
	})
	tab.ExpectVisit(other.URL)
	tab.Until(`location.origin === %s`, other.URL)
	tab.Settle()
	must.Contain(t, complaints+strings.Join(tab.TakeComplaints(), "\n"), "TrustedHTML", "connect-src", "style-src", "console.error", "uncaught")
}
