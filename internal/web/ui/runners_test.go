package ui_test

import (
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/browser"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestThePageOfAnActionsJob(t *testing.T) {
	full(t)
	t.Parallel()
	site := website.Start(t, website.Options{})
	job := site.StartActions(site.Public, markup("workflow")).Emit(denial("evil.example.test"))
	tab := signedIn(t, site, store.Operator, pageOf(job))
	tab.Sees("main", "The log comes when the job ends")
	tab.Sees(".job-side", "linux-1", markup("workflow")+".yml", "contributor, run again by maintainer", "Yes, stranger/fork")
	must.Equal(t, "the link", browser.Eval[string](tab, `document.querySelector('[data-key=actions]').href`), site.Config.GitHub.URL+"/acme/widgets/actions/runs/70/job/71")
	job.LoseVM()
	tab.Sees("main", "GitHub has yet to give")
	job.Print("from GitHub\n").Emit(event.Event{Fetched: &event.Fetched{Size: 12, Error: "it broke off"}}).Finish(event.Outcome{Conclusion: event.Success}).Seal()
	seesLine(tab, 1, "from GitHub")
	tab.Sees("main", "Only the start of the job's log", "To run it again, use GitHub.")
	tab.Until(`!document.querySelector('.planted, [data-key=retry]')`)
	openTab(tab, "network")
	tab.Sees("main", "the pool linux, under actions.pools")
	must.Lack(t, tab.Text("main"), ".firebreak.yml")

	tab.Go(pageOf(site.StartActions(nil, "").LoseVM().Finish(event.Fault(event.CauseUnreported, "never named")).Seal()))
	tab.Sees(".job-meta", "unknown")
	must.Equal(t, "the title", tab.Text("h1"), "unknown job")
}
