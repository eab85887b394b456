package web_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

func TestAnActionsJobIsShownAndLeftToGitHub(t *testing.T) {
	site := start(t, website.Options{})
	v, auditor, job := site.SignIn(fakegithub.Maintainer), site.SignIn(website.Auditor), site.StartActions(site.Public, "ci")
	// A native job of the same commit and name does not stand for it.
	site.AddWith(site.Public, job.Name, nil, func(j *store.Job) { j.Commit, j.Outcome = job.Commit, &event.Outcome{Conclusion: event.Success} })
	slots := func() int64 { return website.Get[api.Hosts](auditor, "/api/v1/hosts").Hosts[0].Slots.Used }
	shown := website.Get[api.Job](v, job.Path(""))
	must.Equal(t, "the job", fmt.Sprintln(shown.Actions.Pool, shown.Actions.Fork, shown.ReplacedBy, shown.May, slots()), "linux true  {true true false false} 1\n")
	must.Equal(t, "its link", shown.Links.Actions, site.Config.GitHub.URL+"/acme/widgets/actions/runs/70/job/71")
	must.Equal(t, "anyone's status", site.Anonymous().Do(http.MethodGet, job.Path(""), "").Status, http.StatusUnauthorized)

	job.LoseVM()
	must.Equal(t, "once its VM is gone", fmt.Sprint(website.Get[api.Job](v, job.Path("")).May.Cancel, slots()), "false 0")
	job.Emit(event.Event{Fetched: &event.Fetched{Error: "GitHub had none"}}).Finish(event.Outcome{Conclusion: event.Success}).Seal()
	shown = website.Get[api.Job](v, job.Path(""))
	must.Equal(t, "what may be done with it", shown.May, api.May{Inspect: true})
	phases := shown.Shown.Phases
	must.Equal(t, "its phases", fmt.Sprintln(len(phases), phases[1].Name, phases[1].DurationMS), "2 steps 60000\n")
	must.Contain(t, shown.Shown.LogLack, "could not be had from GitHub: GitHub had none")
	must.Contain(t, fmt.Sprint(website.Get[api.Record](v, job.Path("/record")).Verdict.Warnings), shown.Shown.LogLack)
	gaps := must.Get(site.Index.Search(t.Context(), audit.Query{Text: "anything"})).Coverage.Gaps
	must.Contain(t, fmt.Sprint(gaps), job.ID, string(audit.GapLogMissing))

	for _, verb := range []string{"/retry", "/approve"} {
		refused(t, v.Do(post, job.Path(verb), `{"policy_hash":"seen"}`), http.StatusConflict, "only GitHub can")
	}
	must.Equal(t, "what was done", actions(t, site)+commands(t, site), "")
}

func TestARecordWithNoRepositoryIsForThoseWhoReadAll(t *testing.T) {
	site := start(t, website.Options{})
	site.Add(site.Public, "test")
	job := site.StartActions(nil, "").LoseVM().Finish(event.Fault(event.CauseUnreported, "never named")).Seal()
	must.Equal(t, "its links", website.Get[api.Job](site.Bearer(site.Token(store.Operator)), job.Path("")).Links, api.Links{})
	for _, v := range []*website.Visitor{site.SignIn(fakegithub.Maintainer), site.Bearer(site.Token(store.Reader, site.Public.FullName))} {
		must.Equal(t, "the status", v.Do(http.MethodGet, job.Path(""), "").Status, http.StatusNotFound)
		must.Lack(t, v.Do(http.MethodGet, "/api/v1/jobs", "").Body, job.ID)
	}
	must.Equal(t, "known repositories", len(must.Get(site.DB.KnownRepositories(t.Context()))), 1)
}
